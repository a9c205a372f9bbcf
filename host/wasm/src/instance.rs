//! A compiled component, and its instances.

use std::mem;
use std::sync::Arc;

use anyhow::anyhow;
use parking_lot::Mutex;
use penstock_core::function::{
    Call, Component, Effects, FunctionInfo, Instance, Launch, Level, Limits, StateAccess, Trap,
};
use wasmtime::Store;

use crate::bindings::penstock::function::types;
use crate::bindings::{Functions, FunctionsPre};
use crate::describe;
use crate::effects::effects;
use crate::sandbox::Sandbox;

pub struct Compiled {
    linked: FunctionsPre<Sandbox>,
    functions: Vec<FunctionInfo>,
    digest: String,
}

struct Running {
    store: Store<Sandbox>,
    exports: Functions,
}

impl Compiled {
    pub fn new(linked: FunctionsPre<Sandbox>, digest: String) -> anyhow::Result<Compiled> {
        let described = Running::new(&linked, Limits::default())
            .and_then(|mut running| running.call(|exports, store| exports.call_describe(store)));
        let described = described.map_err(|cause| anyhow!("it failed to describe itself: {cause}"))?;
        Ok(Compiled { functions: describe::functions(described)?, linked, digest })
    }
}

impl Component for Compiled {
    fn functions(&self) -> &[FunctionInfo] {
        &self.functions
    }

    fn digest(&self) -> &str {
        &self.digest
    }

    fn launch(&self, launch: Launch<'_>) -> Result<Box<dyn Instance>, String> {
        let mut running = Running::new(&self.linked, launch.limits)?;
        let subtask = types::Subtask { index: launch.subtask as u32, count: launch.subtasks as u32 };
        running.call(|exports, store| exports.call_open(store, launch.function, launch.params, subtask))??;
        Ok(Box::new(running))
    }
}

impl Running {
    fn new(linked: &FunctionsPre<Sandbox>, limits: Limits) -> Result<Running, String> {
        let mut store = Sandbox::store(linked.engine(), limits);
        let exports = linked.instantiate(&mut store).map_err(|error| store.data_mut().explain(&error))?;
        Ok(Running { store, exports })
    }

    fn call<T>(
        &mut self,
        act: impl FnOnce(&Functions, &mut Store<Sandbox>) -> wasmtime::Result<T>,
    ) -> Result<T, String> {
        Sandbox::begin_call(&mut self.store);
        act(&self.exports, &mut self.store).map_err(|error| self.store.data_mut().explain(&error))
    }
}

impl Instance for Running {
    fn attach(&mut self, state: Arc<Mutex<dyn StateAccess>>) {
        self.store.data_mut().state = Some(state);
    }

    fn process(&mut self, call: &mut Call) -> Result<Effects, Trap> {
        let (slots, events) = (mem::take(&mut call.slots), mem::take(&mut call.events));
        let batch = types::Batch { now: call.now, input_ended: call.input_ended, slots, events };
        let outcome = self.call(|exports, store| {
            let effects = exports.call_process(&mut *store, &batch)?;
            let records: usize = effects.outputs.iter().map(Vec::len).sum();
            let messages: usize = effects.failures.iter().map(|failure| failure.message.len()).sum();
            store
                .data_mut()
                .spend(records + messages + effects.writes.len() + size_of_val(effects.timers.as_slice()))?;
            Ok(effects)
        });
        (call.slots, call.events) = (batch.slots, batch.events);
        Ok(effects(outcome.map_err(Trap)?, self.store.data().strain()))
    }

    fn migrate(&mut self, state: usize, migration: usize, value: &[u8]) -> Result<Vec<u8>, String> {
        self.store.data_mut().logs.clear();
        self.call(|exports, store| exports.call_migrate(store, state as u32, migration as u32, value))?
    }

    fn take_logs(&mut self) -> Vec<(Level, String)> {
        mem::take(&mut self.store.data_mut().logs)
    }
}
