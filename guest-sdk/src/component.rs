//! The exports of a component, for any set of functions.

use std::cell::RefCell;
use std::marker::PhantomData;

use penstock_row::Type;

use crate::bindings::Guest;
use crate::bindings::penstock::function::host;
use crate::bindings::penstock::function::types::{self, Batch, Effects, Failure};
use crate::call::Call;
use crate::declare::{Declared, flattened};
use crate::functions::Kind;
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

type Process = Box<dyn FnMut(Batch) -> Result<Effects, Failure>>;

/// One function, whatever its kind.
pub struct Entry {
    name: &'static str,
    describe: fn() -> types::Function,
    open: fn(&[u8], Subtask) -> Result<Process>,
}

impl Entry {
    pub fn of<F: Kind<M>, M>() -> Entry {
        Entry { name: F::NAME, describe: describe::<F, M>, open: open::<F, M> }
    }
}

fn describe<F: Kind<M>, M>() -> types::Function {
    let mut declared = Declared::default();
    F::declare_own(&mut declared);
    F::declare(&mut declared);
    let ports = F::ports();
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

fn open<F: Kind<M>, M>(params: &[u8], subtask: Subtask) -> Result<Process> {
    let mut declared = Declared::default();
    F::declare_own(&mut declared);
    let mut function = F::create(&mut declared, &mut Row::new(params));
    function.start(subtask)?;
    let outputs = describe::<F, M>().outputs.len();
    let mut call = Call::new(subtask, outputs, declared.value_states(), declared.counters.len());
    Ok(Box::new(move |batch| call.run(batch, |event, call| function.handle(event, call))))
}

pub trait Functions {
    fn entries() -> Vec<Entry>;
}

pub struct Component<T>(PhantomData<T>);

thread_local!(static OPENED: RefCell<Option<Process>> = const { RefCell::new(None) });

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

    fn process(batch: Batch) -> Result<Effects, Failure> {
        OPENED.with_borrow_mut(|process| process.as_mut().expect("the host opens a function first")(batch))
    }
}
