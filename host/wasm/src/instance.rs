//! A compiled component, and its instances.

use std::mem;

use anyhow::anyhow;
use penstock_core::function::{
    Call, Component, Effects, Fault, FunctionInfo, Instance, Launch, Level, Limits, TimerChange,
};
use wasmtime::Store;

use crate::bindings::penstock::function::types;
use crate::bindings::{Functions, FunctionsPre};
use crate::describe;
use crate::sandbox::Sandbox;

pub struct Compiled {
    linked: FunctionsPre<Sandbox>,
    functions: Vec<FunctionInfo>,
}

struct Running {
    store: Store<Sandbox>,
    exports: Functions,
}

impl Compiled {
    pub fn new(linked: FunctionsPre<Sandbox>) -> anyhow::Result<Compiled> {
        let described = Running::new(&linked, Limits::default())
            .and_then(|mut running| running.call(|exports, store| exports.call_describe(store)));
        let described = described.map_err(|cause| anyhow!("it failed to describe itself: {cause}"))?;
        Ok(Compiled { functions: describe::functions(described)?, linked })
    }
}

impl Component for Compiled {
    fn functions(&self) -> &[FunctionInfo] {
        &self.functions
    }

    fn launch(&self, launch: Launch<'_>) -> Result<Box<dyn Instance>, String> {
        let mut running = Running::new(&self.linked, launch.limits)?;
        let subtask = types::Subtask { index: launch.subtask as u32, count: launch.subtasks as u32 };
        running.call(|exports, store| exports.call_open(store, launch.function, launch.params, subtask))??;
        running.store.data_mut().state = launch.state;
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
    fn process(&mut self, call: &mut Call) -> Result<Effects, Fault> {
        let (slots, events) = (mem::take(&mut call.slots), mem::take(&mut call.events));
        let batch = types::Batch { now: call.now, input_ended: call.input_ended, slots, events };
        let outcome = self.call(|exports, store| {
            let outcome = exports.call_process(&mut *store, &batch)?;
            if let Ok(types::Effects { outputs, writes, timers, .. }) = &outcome {
                let records: usize = outputs.iter().map(Vec::len).sum();
                store.data_mut().spend(records + writes.len() + size_of_val(timers.as_slice()))?;
            }
            Ok(outcome)
        });
        (call.slots, call.events) = (batch.slots, batch.events);
        let effects = outcome.map_err(Fault::Trapped)?;
        let effects = effects.map_err(|it| Fault::Returned { event: it.event as usize, message: it.message })?;
        let timer = |types::Timer { event, time, processing_time, delete }| TimerChange {
            event: event as usize,
            time,
            processing_time,
            delete,
        };
        Ok(Effects {
            handled: effects.handled as usize,
            outputs: effects.outputs,
            writes: effects.writes,
            timers: effects.timers.into_iter().map(timer).collect(),
            counts: effects.counts,
            visit: effects.visit,
            strain: self.store.data().strain(),
        })
    }

    fn take_logs(&mut self) -> Vec<(Level, String)> {
        mem::take(&mut self.store.data_mut().logs)
    }
}
