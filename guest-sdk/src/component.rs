//! The exports of a component, for any set of functions.

use std::cell::RefCell;
use std::marker::PhantomData;

use penstock_row::Type;

use crate::bindings::Guest;
use crate::bindings::penstock::function::types::{self, Batch, Effects};
use crate::call::Call;
use crate::declare::{Declared, Migration, flattened};
use crate::functions::Kind;
use crate::host;
use crate::record::Row;
use crate::{Result, Subtask};

/// Makes the functions of a component known to the host: `export!(Parse, Sum, Bill)`.
#[macro_export]
macro_rules! export {
    ($($function:ty),+ $(,)?) => {
        #[doc(hidden)]
        pub struct __PenstockFunctions;

        impl $crate::__private::Functions for __PenstockFunctions {
            fn entries() -> Vec<$crate::__private::Entry> {
                vec![$($crate::__private::Entry::of::<$function, _>()),+]
            }
        }

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            #[global_allocator]
            static ALLOCATOR: $crate::__private::Allocator = $crate::__private::Allocator::empty();

            type Component = $crate::__private::Component<__PenstockFunctions>;
            $crate::__private::bindings::export_world!(Component with_types_in $crate::__private::bindings);
        };
    };
}

pub struct Opened {
    pub process: Box<dyn FnMut(Batch) -> Effects>,
    migrations: Vec<Vec<Migration>>,
}

impl Opened {
    pub fn migrate(&self, state: usize, migration: usize, value: &[u8]) -> Result<Vec<u8>, String> {
        self.migrations[state][migration](value).map_err(|error| format!("{error:#}"))
    }
}

/// One function, whatever its kind.
pub struct Entry {
    name: &'static str,
    pub describe: fn() -> types::Function,
    pub open: fn(&[u8], Subtask) -> Result<Opened>,
}

impl Entry {
    pub fn of<F: Kind<M>, M>() -> Entry {
        Entry { name: F::NAME, describe: describe::<F, M>, open: open::<F, M> }
    }
}

fn declared<F: Kind<M>, M>() -> Declared {
    let mut declared = Declared::default();
    F::declare_own(&mut declared);
    F::declare(&mut declared);
    declared
}

fn describe<F: Kind<M>, M>() -> types::Function {
    let (declared, ports) = (declared::<F, M>(), F::ports());
    types::Function {
        name: F::NAME.to_owned(),
        role: ports.role,
        input: ports.input,
        second_input: ports.second_input,
        broadcast_input: ports.broadcast_input,
        key: ports.key,
        params: flattened(Type::Record(declared.params)),
        outputs: [ports.output].into_iter().chain(declared.side_outputs).chain(ports.queries).collect(),
        states: declared.states,
        counters: declared.counters,
    }
}

fn open<F: Kind<M>, M>(params: &[u8], subtask: Subtask) -> Result<Opened> {
    let migrations = declared::<F, M>().migrations;
    let mut declared = Declared::default();
    F::declare_own(&mut declared);
    let mut function = F::create(&mut declared, &mut Row::new(params));
    function.start(subtask)?;
    let outputs = describe::<F, M>().outputs.len();
    let mut call = Call::new(subtask, outputs, declared.value_states(), declared.counters.len());
    Ok(Opened {
        process: Box::new(move |batch| call.run(batch, |event, call| function.handle(event, call))),
        migrations,
    })
}

pub trait Functions {
    fn entries() -> Vec<Entry>;
}

pub struct Component<T>(PhantomData<T>);

thread_local!(static OPENED: RefCell<Option<Opened>> = const { RefCell::new(None) });

fn with_opened<T>(act: impl FnOnce(&mut Opened) -> T) -> T {
    OPENED.with_borrow_mut(|opened| act(opened.as_mut().expect("the host opens a function first")))
}

fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|place| format!(" (at {place})")).unwrap_or_default();
        host::report_panic(&format!("{}{place}", panic.payload_as_str().unwrap_or("no message")));
    }));
}

impl<T: Functions> Guest for Component<T> {
    fn describe() -> Vec<types::Function> {
        report_panics();
        T::entries().iter().map(|entry| (entry.describe)()).collect()
    }

    fn open(name: String, params: Vec<u8>, subtask: types::Subtask) -> Result<(), String> {
        report_panics();
        let entry = T::entries().into_iter().find(|entry| entry.name == name).ok_or("no such function")?;
        let subtask = Subtask { index: subtask.index, count: subtask.count };
        OPENED.set(Some((entry.open)(&params, subtask).map_err(|error| format!("{error:#}"))?));
        Ok(())
    }

    fn process(batch: Batch) -> Effects {
        with_opened(|opened| (opened.process)(batch))
    }

    fn migrate(state: u32, migration: u32, value: Vec<u8>) -> Result<Vec<u8>, String> {
        with_opened(|opened| opened.migrate(state as usize, migration as usize, &value))
    }
}
