//! A function that is compiled into the test, as a component for the host to run.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use penstock_core::function::{
    Call, Component, Effects, FunctionInfo, Instance, Launch, Level, StateAccess, StateRef, Trap,
};
use penstock_sdk::__private::{Entry, HOST, Host, Opened};
use penstock_sdk::Subtask;
use send_wrapper::SendWrapper;

use crate::bindings::penstock::function::types::Batch;
use crate::describe;
use crate::effects::effects;

pub struct Native {
    entry: Entry,
    functions: Vec<FunctionInfo>,
}

struct Running {
    opened: SendWrapper<Opened>,
    state: Option<Attached>,
}

#[derive(Clone)]
struct Attached(Arc<Mutex<dyn StateAccess>>);

/// A panic is to a test what a trap is to a job.
fn guarded<T>(act: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(act)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("it panicked: {}", message.unwrap_or("no message"))
    })
}

impl Native {
    pub fn new(entry: Entry) -> Result<Native> {
        Ok(Native { functions: describe::functions(vec![(entry.describe)()])?, entry })
    }
}

impl Component for Native {
    fn functions(&self) -> &[FunctionInfo] {
        &self.functions
    }

    fn digest(&self) -> &str {
        "native"
    }

    fn launch(&self, launch: Launch<'_>) -> Result<Box<dyn Instance>, String> {
        let subtask = Subtask { index: launch.subtask as u32, count: launch.subtasks as u32 };
        let opened = guarded(|| (self.entry.open)(launch.params, subtask))?.map_err(|error| format!("{error:#}"))?;
        Ok(Box::new(Running { opened: SendWrapper::new(opened), state: None }))
    }
}

impl Instance for Running {
    fn attach(&mut self, state: Arc<Mutex<dyn StateAccess>>) {
        self.state = Some(Attached(state));
    }

    fn process(&mut self, Call { now, input_ended, slots, events }: &mut Call) -> Result<Effects, Trap> {
        let batch = Batch { now: *now, input_ended: *input_ended, slots: slots.clone(), events: events.clone() };
        HOST.set(self.state.clone().map(|state| Rc::new(state) as Rc<dyn Host>));
        let outcome = guarded(|| (self.opened.process)(batch));
        HOST.set(None);
        Ok(effects(outcome.map_err(Trap)?, 0.0))
    }

    fn migrate(&mut self, state: usize, migration: usize, value: &[u8]) -> Result<Vec<u8>, String> {
        guarded(|| self.opened.migrate(state, migration, value))?
    }

    fn take_logs(&mut self) -> Vec<(Level, String)> {
        Vec::new()
    }
}

impl Attached {
    fn with<T>(&self, act: impl FnOnce(&mut dyn StateAccess) -> Result<T, String>) -> T {
        act(&mut *self.0.lock()).unwrap_or_else(|breach| panic!("{breach}"))
    }
}

impl Host for Attached {
    fn list_append(&self, state: u32, slot: u32, item: &[u8]) {
        self.with(|it| it.list_append(StateRef { state, slot }, item))
    }

    fn list_length(&self, state: u32, slot: u32) -> u32 {
        self.with(|it| it.list_length(StateRef { state, slot }))
    }

    fn list_items(&self, state: u32, slot: u32) -> Vec<u8> {
        self.with(|it| it.list_items(StateRef { state, slot }))
    }

    fn map_get(&self, state: u32, slot: u32, key: &[u8]) -> Option<Vec<u8>> {
        self.with(|it| it.map_get(StateRef { state, slot }, key))
    }

    fn map_put(&self, state: u32, slot: u32, key: &[u8], value: &[u8]) {
        self.with(|it| it.map_set(StateRef { state, slot }, key, Some(value)))
    }

    fn map_remove(&self, state: u32, slot: u32, key: &[u8]) {
        self.with(|it| it.map_set(StateRef { state, slot }, key, None))
    }

    fn map_length(&self, state: u32, slot: u32) -> u32 {
        self.with(|it| it.map_length(StateRef { state, slot }))
    }

    fn map_entries(&self, state: u32, slot: u32) -> Vec<u8> {
        self.with(|it| it.map_entries(StateRef { state, slot }))
    }

    fn clear(&self, state: u32, slot: u32) {
        self.with(|it| it.clear(StateRef { state, slot }))
    }

    fn undo(&self, writes: u32) {
        self.with(|it| it.undo(writes as usize))
    }
}
