//! A component whose instances last for one event each, so that whatever a function keeps in its own memory is lost.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::function::{
    Call, Component, Effects, FunctionInfo, Instance, Launch, Level, Limits, StateAccess, Trap,
};
use penstock_row::Reader;
use penstock_row::wire::Event;

pub struct Forgetful(pub Arc<dyn Component>);

struct Relaunched {
    component: Arc<dyn Component>,
    function: String,
    params: Vec<u8>,
    limits: Limits,
    state: Option<Arc<Mutex<dyn StateAccess>>>,
}

impl Component for Forgetful {
    fn functions(&self) -> &[FunctionInfo] {
        self.0.functions()
    }

    fn digest(&self) -> &str {
        self.0.digest()
    }

    fn launch(&self, Launch { function, params, limits, .. }: Launch<'_>) -> Result<Box<dyn Instance>, String> {
        let (component, function, params) = (self.0.clone(), function.to_owned(), params.to_owned());
        Ok(Box::new(Relaunched { component, function, params, limits, state: None }))
    }
}

impl Relaunched {
    fn launch(&self) -> Result<Box<dyn Instance>, String> {
        let Relaunched { component, function, params, limits, state } = self;
        let mut instance = component.launch(Launch { function, params, limits: *limits, subtask: 0, subtasks: 1 })?;
        state.iter().for_each(|state| instance.attach(state.clone()));
        Ok(instance)
    }
}

impl Instance for Relaunched {
    fn attach(&mut self, state: Arc<Mutex<dyn StateAccess>>) {
        self.state = Some(state);
    }

    /// The host sends the other events again.
    fn process(&mut self, call: &mut Call) -> Result<Effects, Trap> {
        let mut rest = Reader(&call.events);
        Event::read(&mut rest).map_err(|cause| Trap(cause.to_string()))?;
        call.events.truncate(call.events.len() - rest.0.len());
        self.launch().map_err(Trap)?.process(call)
    }

    fn migrate(&mut self, state: usize, migration: usize, value: &[u8]) -> Result<Vec<u8>, String> {
        self.launch()?.migrate(state, migration, value)
    }

    fn take_logs(&mut self) -> Vec<(Level, String)> {
        Vec::new()
    }
}
