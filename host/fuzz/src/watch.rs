//! Notices what does not unwind: a hang, and the growth of the test thread's memory.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{process, thread};

const HANG: Duration = Duration::from_secs(20);
/// Beyond this the system might end the process before the input is shown.
const RUNAWAY_BYTES: isize = 1 << 30;

thread_local! {
    static WATCH: Cell<Option<&'static Watch>> = const { Cell::new(None) };
    /// The bytes held since the input began, and the most that they have been.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

pub struct Watch {
    name: String,
    input: Mutex<Vec<u8>>,
    since: Mutex<Option<Instant>>,
}

/// Unlike `eprintln!`, it is not captured, and so is seen after a pass or an abort.
pub fn say(line: &str) {
    _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

impl Watch {
    pub fn start(name: &str) -> &'static Watch {
        let watch =
            &*Box::leak(Box::new(Watch { name: name.into(), input: Mutex::default(), since: Mutex::default() }));
        thread::spawn(move || {
            while watch.since.lock().unwrap().is_none_or(|since| since.elapsed() < HANG) {
                thread::sleep(Duration::from_secs(1));
            }
            watch.abort("it hangs")
        });
        watch
    }

    /// Also returns the most bytes that `work` held at once.
    pub fn run<T>(&'static self, input: &[u8], work: impl FnOnce() -> T) -> (T, usize) {
        input.clone_into(&mut self.input.lock().unwrap());
        *self.since.lock().unwrap() = Some(Instant::now());
        HELD.set((0, 0));
        WATCH.set(Some(self));
        let outcome = work();
        WATCH.set(None);
        *self.since.lock().unwrap() = None;
        (outcome, HELD.get().1.cast_unsigned())
    }

    pub fn describe(&self, fault: &str) -> String {
        let hex: String = self.input.lock().unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{}: {fault}, on the input {hex}", self.name)
    }

    fn abort(&self, fault: &str) -> ! {
        WATCH.set(None);
        say(&self.describe(fault));
        process::abort()
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    let Some(watch) = WATCH.get() else { return };
    let (held, peak) = HELD.get();
    let held = held.saturating_add(change);
    HELD.set((held, peak.max(held)));
    if held > RUNAWAY_BYTES {
        watch.abort("it allocates over a gigabyte");
    }
}

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        // SAFETY: as the caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(start, layout) }
    }
}
