//! Plans a job with stand-ins for its connectors, so that no file or server is touched.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;
use penstock_core::connector::{BadSetting, LookupInfo, LookupSpec, SinkInfo, SinkSpec, SourceInfo, SourceSpec, Url};
use penstock_core::fence::Fence;
use penstock_core::function::Component;
use penstock_core::plan::Plan;
use penstock_core::secrets::Secrets;
use penstock_job::{Definition, Invalid, Resources, unchecked};

type Load<'a> = &'a dyn Fn(&Url) -> Result<Arc<dyn Component>>;

#[derive(Clone)]
pub struct Planned {
    pub plan: Arc<Plan>,
    /// What the job file says of each of the plan's sources.
    pub sources: Vec<SourceSpec>,
    pub lookups: Vec<LookupSpec>,
}

struct Standins<'a> {
    load: Load<'a>,
    secrets: Secrets,
    sources: RefCell<Vec<SourceSpec>>,
    lookups: RefCell<Vec<LookupSpec>>,
}

impl Resources for Standins<'_> {
    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    fn fence(&self) -> Option<Arc<Fence>> {
        None
    }

    fn component(&self, url: &Url) -> Result<Arc<dyn Component>> {
        (self.load)(url)
    }

    fn source(&self, spec: SourceSpec) -> Result<SourceInfo, BadSetting> {
        self.sources.borrow_mut().push(spec);
        Ok(SourceInfo { format: None, query: None, ..unchecked::source() })
    }

    fn sink(&self, _: SinkSpec) -> Result<SinkInfo, BadSetting> {
        Ok(unchecked::sink())
    }

    fn lookup(&self, spec: LookupSpec) -> Result<LookupInfo, BadSetting> {
        self.lookups.borrow_mut().push(spec);
        Ok(unchecked::lookup())
    }
}

/// A secret that is not `known` stands for its own name.
pub fn plan(definition: &Definition, known: &Secrets, load: Load<'_>) -> Result<Planned, Invalid> {
    let mut secrets = Secrets(definition.secret_names().map(|name| (name.to_owned(), name.to_owned())).collect());
    secrets.0.extend(known.0.clone());
    let standins = Standins { load, secrets, sources: RefCell::default(), lookups: RefCell::default() };
    let plan = penstock_job::plan(&Definition { parallelism: Some(1), ..definition.clone() }, &standins);
    let plan = plan.map_err(|invalid| Invalid(known.mask(&invalid.0)))?;
    Ok(Planned { plan: Arc::new(plan), sources: standins.sources.take(), lookups: standins.lookups.take() })
}
