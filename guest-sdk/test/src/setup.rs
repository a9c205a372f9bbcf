//! What the job file would say of the function's operator.

use std::sync::Arc;

use anyhow::Result;
use penstock_core::function::{Component, FunctionInfo, Role};
use penstock_job::Definition;
use penstock_rig::Planned;
use penstock_sdk::__private::{Entry, Kind};
use serde_json::{Value, json};

use crate::harness::{BROADCAST, FIRST, OPERATOR, SECOND};
use crate::input::passed;
use crate::native::Native;
use crate::{Harness, Input};

/// Gives every function a `test` method. `Marker` is inferred.
pub trait Testable<Marker> {
    /// Begins to set a test up.
    fn test() -> Setup;
}

impl<F: Kind<M>, M> Testable<M> for F {
    #[track_caller]
    fn test() -> Setup {
        let component = Arc::new(passed(Native::new(Entry::of::<F, M>())));
        Setup { component, operator: json!({}), source: json!({ "url": "input" }) }
    }
}

/// The settings of a test. They are checked as a job file's are.
#[derive(Clone)]
#[must_use = "call `start` or `in_every_order`"]
pub struct Setup {
    component: Arc<Native>,
    operator: Value,
    /// For both data inputs.
    source: Value,
}

impl Setup {
    /// Keys the input by a field.
    pub fn key_by(self, field: &str) -> Setup {
        self.set("key_by", field)
    }

    /// Sets a `#[param]`.
    pub fn param<M>(mut self, name: &str, value: impl Input<M>) -> Setup {
        self.operator["params"][name] = value.into_json();
        self
    }

    /// Takes event time from a field. The watermark moves only when the test moves it, unless there is a `disorder`.
    pub fn event_time(mut self, field: &str) -> Setup {
        self.source["event_time"] = field.into();
        self
    }

    /// Has the watermark follow the elements, this far behind, as in `"5s"`.
    pub fn disorder(mut self, length: &str) -> Setup {
        self.source["disorder"] = length.into();
        self
    }

    /// Sets an aggregate's windows, as in `json!({"tumbling": "1m"})`.
    pub fn window(self, window: Value) -> Setup {
        self.set("window", window)
    }

    /// Sends failed records to the side output `errors`. Without this, one fails the test.
    pub fn dead_letters(self) -> Setup {
        self.set("on_error", "dead-letter")
    }

    /// Sets any key that an operator has in a job file, such as `second_key_by` or `ttl`.
    pub fn set<M>(mut self, key: &str, value: impl Input<M>) -> Setup {
        self.operator[key] = value.into_json();
        self
    }

    /// Opens the function, with no state and with the clock at 0.
    #[track_caller]
    pub fn start(&self) -> Harness {
        passed(self.plan().and_then(|planned| self.start_planned(planned)))
    }

    pub(crate) fn start_planned(&self, planned: Planned) -> Result<Harness> {
        Harness::new(planned, self.source.get("disorder").is_none())
    }

    pub(crate) fn function(&self) -> &FunctionInfo {
        &self.component.functions()[0]
    }

    pub(crate) fn plan(&self) -> Result<Planned> {
        let (function, mut operator) = (self.function(), self.operator.clone());
        let mut job = json!({ "source": { FIRST: self.source } });
        (operator["component"], operator["input"]) = (function.name.clone().into(), FIRST.into());
        if function.second_input.is_some() {
            (job["source"][SECOND], operator[SECOND]) = (self.source.clone(), SECOND.into());
        }
        if function.broadcast_input.is_some() {
            (job["source"][BROADCAST], operator[BROADCAST]) = (json!({ "url": BROADCAST }), BROADCAST.into());
        }
        if matches!(function.role, Role::Lookup { .. }) {
            (job["lookup"]["lookup"]["url"], operator["lookup"]) = ("lookup".into(), "lookup".into());
        }
        let has_late = operator.get("window").is_some_and(|window| window["time"] != "processing");
        let own = [("late", has_late), ("errors", operator["on_error"].as_str() == Some("dead-letter"))];
        let sides = function.outputs[1..].iter().map(|output| output.name.as_str());
        let sides = sides.chain(own.into_iter().filter_map(|(name, is_there)| is_there.then_some(name)));
        let outputs: Vec<_> = sides.map(|name| format!("{OPERATOR}.{name}")).chain([OPERATOR.to_owned()]).collect();
        job["sink"]["all"] = json!({ "input": outputs, "url": "-" });
        operator.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
        job["operator"][OPERATOR] = operator;
        let definition =
            Definition { label: "the test's job".to_owned(), text: toml::to_string(&job)?, ..Definition::default() };
        Ok(penstock_rig::plan(&definition, &Default::default(), &|_| Ok(self.component.clone()))?)
    }
}
