//! Starts a process's timely workers, joined to those of the job's other processes.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, Thread};

use anyhow::{Result, anyhow};
use crossbeam_channel::{Sender, unbounded};
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::allocator::{AllocatorBuilder, ProcessBuilder};
use timely::communication::networking::MessageHeader;
use timely::communication::{Hooks, WorkerGuards};

use crate::control::Control;
use crate::crew::{Crew, lost};
use crate::stage::Seat;
use crate::tick::Tick;
use crate::worker::{self, Finished};

/// Gets ticks, and is woken for each. Hanging up tells it that none will follow.
pub type Listener = (Sender<Arc<Tick>>, Thread);

/// timely panics when a connection fails, and so poisons its workers. This one ends the attempt instead, and never
/// returns. It stays open until its process ends, so its end is always a loss.
#[derive(Clone)]
struct Peer {
    socket: Arc<UnixStream>,
    name: String,
    control: Arc<Control>,
    /// timely flushes only between messages.
    is_flushed: bool,
}

impl Peer {
    fn for_ever(&self, mut call: impl FnMut(&UnixStream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match call(&self.socket) {
                Ok(bytes @ 1..) => return Ok(bytes),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => break self.control.abort(lost(&self.name)),
            }
        }
        loop {
            thread::park();
        }
    }
}

impl Read for Peer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.for_ever(|mut socket| socket.read(buffer))
    }
}

impl Write for Peer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Whoever reads timely's goodbye holds back the messages before it until the connection ends.
        let is_goodbye =
            std::mem::take(&mut self.is_flushed) && MessageHeader::try_read(bytes).is_some_and(|it| it.length == 0);
        if is_goodbye { Ok(bytes.len()) } else { self.for_ever(|mut socket| socket.write(bytes)) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.is_flushed = true;
        Ok(())
    }
}

impl Stream for Peer {
    fn try_clone(&self) -> io::Result<Peer> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, is_nonblocking: bool) -> io::Result<()> {
        self.socket.set_nonblocking(is_nonblocking)
    }

    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }
}

fn allocators(seat: &Seat, crew: Option<&Crew>) -> Result<Vec<AllocatorBuilder>> {
    let (threads, hooks) = (seat.seating.threads(), Hooks::default());
    let local = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), None);
    let Some(Crew { own, names, peers, .. }) = crew else {
        return Ok(local.into_iter().map(AllocatorBuilder::Process).collect());
    };
    let mut sockets = Vec::new();
    for (socket, (_, name)) in peers.iter().zip(names.iter().enumerate().filter(|(process, _)| process != own)) {
        sockets.push(Some(Peer {
            socket: socket.try_clone()?.into(),
            name: name.clone(),
            control: seat.control.clone(),
            is_flushed: true,
        }));
    }
    sockets.insert(*own, None);
    let (builders, network) = initialize_networking_from_sockets(local, sockets, *own, threads, hooks)?;
    // Its threads end with the process.
    std::mem::forget(network);
    Ok(builders.into_iter().map(AllocatorBuilder::Tcp).collect())
}

pub fn start_workers(
    seat: Seat,
    crew: Option<&Crew>,
    deliver: impl Fn(Finished) + Send + Sync + 'static,
) -> Result<(Vec<Listener>, WorkerGuards<()>)> {
    let (seating, allocators) = (seat.seating, allocators(&seat, crew)?);
    let (senders, ticks): (Vec<_>, Vec<_>) = (0..seating.threads()).map(|_| unbounded()).unzip();
    let guards = timely::execute::execute_from(allocators, Box::new(()), Default::default(), move |timely| {
        let thread = timely.index() % seating.threads();
        let seat = Seat { worker: seating.local().start + thread, ..seat.clone() };
        seat.control.enlist(thread::current());
        if catch_unwind(AssertUnwindSafe(|| worker::run(timely, &seat, &ticks[thread], &deliver))).is_err() {
            seat.control.abort(anyhow!("a worker panicked, which is a fault in Penstock"));
        }
        timely.installed_dataflows().into_iter().for_each(|dataflow| timely.drop_dataflow(dataflow));
    });
    let guards = guards.map_err(|cause| anyhow!("cannot start the workers: {cause}"))?;
    let mut listeners: Vec<_> = senders.into_iter().zip(guards.guards().iter().map(|it| it.thread().clone())).collect();
    hang_up(listeners.split_off(seating.local().len()));
    Ok((listeners, guards))
}

pub fn announce(listeners: &[Listener], tick: &Arc<Tick>) {
    for (ticks, thread) in listeners {
        // One that has gone has reported why.
        _ = ticks.send(tick.clone());
        thread.unpark();
    }
}

pub fn hang_up(listeners: Vec<Listener>) {
    for (ticks, thread) in listeners {
        drop(ticks);
        thread.unpark();
    }
}
