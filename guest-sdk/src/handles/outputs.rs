use std::marker::PhantomData;

use crate::bindings::penstock::function::types::Output;
use crate::declare::{Declared, Handle};
use crate::{Emit, Scope};

/// A named output beside the main one. A job file refers to it as `OPERATOR.FIELD`.
pub struct SideOutput<T>(usize, PhantomData<T>);

impl<T: Emit> SideOutput<T> {
    /// Sends a record to this output.
    #[inline]
    pub fn emit(&self, cx: &mut impl Scope, record: T) {
        cx.call_mut().emit(self.0, &record);
    }
}

impl<T: Emit> Handle for SideOutput<T> {
    fn declare(declared: &mut Declared, name: &str, _ttl_ms: Option<u64>) -> Self {
        declared.side_outputs.push(Output { name: name.to_owned(), ..T::describe() });
        SideOutput(declared.side_outputs.len(), PhantomData)
    }
}

/// A number that the host adds up over all subtasks, and shows in the job's summary.
pub struct Counter(usize);

impl Counter {
    /// Adds `amount`.
    #[inline]
    pub fn add(&self, cx: &mut impl Scope, amount: u64) {
        cx.call_mut().count(self.0, amount);
    }

    /// Adds one.
    #[inline]
    pub fn increment(&self, cx: &mut impl Scope) {
        self.add(cx, 1);
    }
}

impl Handle for Counter {
    fn declare(declared: &mut Declared, name: &str, _ttl_ms: Option<u64>) -> Self {
        declared.counters.push(name.to_owned());
        Counter(declared.counters.len() - 1)
    }
}
