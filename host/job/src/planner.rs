//! Goes through a job from its sources to its sinks. An error hides only the checks that depend on what is wrong.

use std::thread;

use penstock_core::connector::{LookupInfo, Url};
use penstock_core::limits::PARALLELISM;
use penstock_core::plan::Plan;
use penstock_core::text::suggestion;

use crate::document::Document;
use crate::functions::{self, Function};
use crate::gates::Gates;
use crate::graph::{ERRORS, Graph, Node, Wire};
use crate::report::{Invalid, Report};
use crate::spec::JobSpec;
use crate::stream::Stream;
use crate::table::Table;
use crate::{Definition, Resources};

pub struct Planner<'a> {
    pub job: &'a JobSpec<'a>,
    pub graph: &'a Graph,
    pub gates: &'a Gates,
    pub report: &'a Report,
    pub resources: &'a dyn Resources,
    /// These two are indexed as in the job file.
    pub functions: &'a [Option<Function>],
    pub lookups: &'a [Option<LookupInfo>],
    /// The named streams of each node that has been planned.
    pub outputs: Vec<(Node, Vec<(String, Stream)>)>,
    /// Its indexes hold only if there is no error.
    pub plan: Plan,
}

impl Planner<'_> {
    pub fn stream(&self, wire: &Wire) -> Option<&Stream> {
        let (_, outputs) = self.outputs.iter().find(|(node, _)| Some(*node) == wire.from)?;
        outputs.iter().find(|(name, _)| *name == wire.output).map(|(_, stream)| stream).or_else(|| {
            let hint = match wire.output.as_str() {
                ERRORS => "it needs `on_error = \"dead-letter\"`".to_owned(),
                output => suggestion(output, outputs[1..].iter().map(|(name, _)| name.as_str())),
            };
            self.report.refuse(wire.name.place, format!("there is no side output `{}`; {hint}", wire.name.value))
        })
    }

    pub fn check_errors_are_read(&self, node: Node, table: &Table<'_>) {
        if !self.graph.may_be_read(node, ERRORS) {
            let name = table.name;
            table.error("on_error", format!("`{name}.{ERRORS}` leads nowhere; make it the `input` of a sink"));
        }
    }
}

/// The components that a job names, each with its operator.
pub fn components(definition: &Definition) -> Result<Vec<(String, Url)>, Invalid> {
    let document = Document::parse(definition)?;
    let operators = JobSpec::read(&document).operators.into_iter();
    let urls = operators.filter_map(|operator| Some((operator.table.name.to_owned(), operator.component?))).collect();
    if document.report.is_clean() { Ok(urls) } else { Err(document.report.invalid()) }
}

/// None if the job leaves it to the machine.
pub fn parallelism(definition: &Definition) -> Option<usize> {
    definition.parallelism.or_else(|| JobSpec::read(&Document::parse(definition).ok()?).parallelism)
}

/// Nothing is written, and no stream is read. An error may hold a secret.
pub fn plan(definition: &Definition, resources: &dyn Resources) -> Result<Plan, Invalid> {
    let mut document = Document { fence: resources.fence(), ..Document::parse(definition)? };
    document.fill_secrets(resources.secrets());
    let (job, report) = (&JobSpec::read(&document), &document.report);
    let graph = &Graph::new(job, report);
    let functions: Vec<_> = job.operators.iter().map(|operator| functions::load(operator, resources)).collect();
    let lookups = job.lookups.iter().map(|lookup| {
        if job.operators.iter().all(|operator| !operator.table.may_have("lookup")) {
            lookup.table.error("", format!("no operator has `lookup = \"{}\"`", lookup.table.name));
        }
        lookup.table.accept(resources.lookup(lookup.connector.clone()?))
    });
    let cores = || thread::available_parallelism().map_or(1, usize::from).min(PARALLELISM as usize);
    let plan = Plan {
        name: job.name.clone().unwrap_or_else(|| definition.label.clone()),
        revision: 0,
        is_trial: false,
        checkpoint_every: job.checkpoint_every,
        recipe: Vec::new(),
        parallelism: definition.parallelism.or(job.parallelism).unwrap_or_else(cores),
        state_memory: job.state_memory,
        sources: Vec::new(),
        operators: Vec::new(),
        sinks: Vec::new(),
        edges: Vec::new(),
    };
    let (gates, functions, lookups) = (&Gates::new(job, graph), &functions, &lookups.collect::<Vec<_>>());
    let mut planner = Planner { job, graph, gates, report, resources, functions, lookups, outputs: Vec::new(), plan };
    planner.add_sources();
    graph.order.iter().for_each(|operator| _ = planner.add_operator(*operator));
    (0..job.sinks.len()).for_each(|sink| _ = planner.add_sink(sink));
    if report.is_clean() { Ok(planner.plan) } else { Err(report.invalid()) }
}
