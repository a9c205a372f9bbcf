//! Reads a job file, checks all of it, and makes its plan.

mod definition;
mod document;
mod ends;
mod functions;
mod gates;
mod graph;
mod inlets;
mod operators;
mod planner;
mod report;
mod sinks;
mod sources;
mod spec;
mod stream;
mod table;
pub mod unchecked;
mod views;

use std::sync::Arc;

use penstock_core::connector::{BadSetting, LookupInfo, LookupSpec, SinkInfo, SinkSpec, SourceInfo, SourceSpec, Url};
use penstock_core::fence::Fence;
use penstock_core::function::Component;
use penstock_core::secrets::Secrets;

pub use definition::Definition;
pub use planner::{components, parallelism, plan};
pub use report::Invalid;

/// What a job file's URLs and components stand for.
pub trait Resources {
    fn secrets(&self) -> &Secrets;
    /// Present on a server.
    fn fence(&self) -> Option<Arc<Fence>>;
    fn component(&self, url: &Url) -> anyhow::Result<Arc<dyn Component>>;
    fn source(&self, spec: SourceSpec) -> Result<SourceInfo, BadSetting>;
    fn sink(&self, spec: SinkSpec) -> Result<SinkInfo, BadSetting>;
    fn lookup(&self, spec: LookupSpec) -> Result<LookupInfo, BadSetting>;
}
