//! The two sides of a shadow run. The live version runs again beside the candidate, each on its own fork of state, so
//! that whatever differs comes of their code.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, bounded};
use penstock_core::batch::{Batch, Meta};
use penstock_core::cells::Cell;
use penstock_core::credit::Credit;
use penstock_core::keys::{KeyGroupTable, key_group};
use penstock_core::memory::StateMemory;
use penstock_core::order::Order;
use penstock_core::plan::{Plan, Port};
use penstock_core::schema::Schema;
use penstock_formats::format_time;
use penstock_state::Mark;
use penstock_state::shown::show_key;
use serde_json::{Value, json};

use crate::fork::Copied;
use crate::reread::reread;
use crate::taps::as_json;
use crate::{Element, Fork, JobContext, Moment, Operator, Parcel, Surroundings};

/// For one tick's records. A version that fails slowly, as by looping, ends the run.
const PATIENCE: Duration = Duration::from_secs(10);
const EXAMPLES: usize = 10;
const RECORDS_SHOWN: usize = 20;

/// Counts records, timers and windows.
#[derive(Clone, Default)]
pub struct Comparison {
    pub equal: u64,
    pub different: u64,
    pub failed: u64,
    pub examples: Vec<Example>,
}

#[derive(Clone)]
pub struct Example {
    pub input: Value,
    pub key: Option<Value>,
    /// Of the live version and then the candidate: each record as `{"output", "record"}`, and any error.
    pub outcomes: [(Vec<Value>, Option<String>); 2],
}

/// The cells of the sampled groups at the cut where copying began.
#[derive(Default)]
pub struct Forked {
    pub keyed: Vec<u8>,
    pub broadcast: Vec<u8>,
    pub watermark: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// By its index in the tick, which travels as its line.
    Element(u32),
    Trigger {
        seq: u32,
        phase: u32,
        due: i64,
        tie: u32,
    },
}

impl Cause {
    fn of(Meta { line, order: Order { seq, phase, due, tie, .. }, .. }: Meta) -> Cause {
        if line == Meta::NO_LINE { Cause::Trigger { seq, phase, due, tie } } else { Cause::Element(line) }
    }
}

/// What one version made of one cause.
#[derive(Default)]
struct Outcome {
    records: Vec<(Arc<str>, Arc<Batch>, Meta)>,
    error: Option<String>,
}

impl Outcome {
    fn shown(&self) -> impl Iterator<Item = Value> {
        self.records.iter().map(|(output, batch, meta)| {
            let record = as_json(meta.span.of(&batch.payload.bytes), &batch.payload.encoding);
            json!({ "output": if output.is_empty() { "main" } else { output }, "record": record })
        })
    }

    fn equals(&self, other: &Outcome) -> bool {
        fn raw((output, batch, meta): &(Arc<str>, Arc<Batch>, Meta)) -> impl PartialEq {
            (output, &batch.payload.encoding, meta.span.of(&batch.payload.bytes))
        }
        let has_same_bytes = self.records.iter().map(raw).eq(other.records.iter().map(raw));
        self.error.is_some() == other.error.is_some() && (has_same_bytes || self.shown().eq(other.shown()))
    }
}

struct Twin {
    operator: Operator,
    answered: Receiver<()>,
}

impl Twin {
    fn new(live: &JobContext, plan: &Arc<Plan>, schemas: &[Schema], index: usize, state: &Forked) -> Result<Twin> {
        let memory = StateMemory::new(live.memory.limit / 8, live.memory.open_spill.clone());
        let surroundings = Arc::new(Surroundings::new(plan, memory, Box::new(|_, _| {}), live.requests.clone()));
        let (bell, answered) = bounded(1);
        let on_answer = Arc::new(move || _ = bell.try_send(()));
        let mut job = JobContext::new(surroundings, plan.clone(), Some(schemas.to_vec()), on_answer);
        job.is_checkpointed = false;
        let mut operator = Operator::new(&Arc::new(job), index, 0);
        operator.resume(state.watermark, &[], &KeyGroupTable::even(1), &Credit::default())?;
        Cell::all(&state.broadcast).try_for_each(|cell| cell.map(|cell| operator.load_broadcast(cell)))?;
        operator.load(|load| Cell::all(&state.keyed).try_for_each(|cell| load(cell?)))?;
        Ok(Twin { operator, answered })
    }

    fn tick(&mut self, moment: Moment<'_>, parcels: &[Parcel], marks: &[Mark]) -> Result<BTreeMap<Cause, Outcome>> {
        let (job, mut unread) = (self.operator.runner.job.clone(), Vec::new());
        let parcels = reread(parcels, &job.plan, &mut unread);
        let (mut elements, mut marks) = (Element::of(&parcels, true), marks.to_vec());
        loop {
            self.operator.runner.trial_until = Some(Instant::now() + PATIENCE);
            let ran = self.operator.run(moment, &std::mem::take(&mut elements), std::mem::take(&mut marks), unread);
            ran.map_err(|failure| anyhow!(failure.message))?;
            unread = std::mem::take(&mut self.operator.runner.rejects);
            if self.operator.waiting_lookups() == 0 {
                break;
            }
            self.answered.recv()?;
        }
        let mut outcomes = BTreeMap::<Cause, Outcome>::new();
        for (index, output) in job.plan.operators[self.operator.runner.operator].outputs.iter().enumerate() {
            let name = Arc::<str>::from(output.name.as_str());
            for batch in self.operator.runner.take_emitted(index).into_iter().map(Arc::new) {
                for meta in &batch.records {
                    outcomes.entry(Cause::of(*meta)).or_default().records.push((name.clone(), batch.clone(), *meta));
                }
            }
        }
        // Versions may declare their outputs in another order.
        outcomes.values_mut().for_each(|outcome| outcome.records.sort_by(|a, b| a.0.cmp(&b.0)));
        unread.into_iter().for_each(|it| outcomes.entry(Cause::of(it.meta)).or_default().error = Some(it.reason));
        Ok(outcomes)
    }
}

pub struct Twins {
    fork: Arc<Fork>,
    twins: [Twin; 2],
    /// The ticks of which some copies have yet to come.
    partial: BTreeMap<u64, Vec<Copied>>,
    pub comparison: Comparison,
}

impl Twins {
    pub fn new(live: &JobContext, candidate: &JobContext, fork: Arc<Fork>, state: &Forked) -> Result<Twins> {
        let twin = |job: &JobContext| Twin::new(live, &job.plan, &job.schemas, fork.operator, state);
        Ok(Twins {
            twins: [twin(live)?, twin(candidate)?],
            fork,
            partial: BTreeMap::new(),
            comparison: Default::default(),
        })
    }

    pub fn take(&mut self, copy: Copied) -> Result<()> {
        self.fork.has_taken(&copy);
        let Copied { tick, now, feeders, .. } = copy;
        let copies = self.partial.entry(tick).or_default();
        copies.push(copy);
        if copies.len() < feeders {
            return Ok(());
        }
        let (mut parcels, mut marks, mut count) = (Vec::new(), Vec::new(), 0);
        for copy in self.partial.remove(&tick).unwrap_or_default() {
            parcels.extend(copy.parcels);
            marks.extend(copy.marks);
        }
        // Where one record reaches both sides, the broadcast side has it first.
        parcels.sort_by_key(|parcel| parcel.decoded.port != Port::Broadcast);
        for Parcel { decoded, items } in &mut parcels {
            items.retain(|item| decoded.port == Port::Broadcast || key_group(item.hash) < self.fork.groups());
            items.iter_mut().zip(count..).for_each(|(item, index)| item.meta.line = index);
            count += items.len() as u32;
        }
        let moment = Moment { tick, now, origin: &Arc::default() };
        let [live, candidate] = &mut self.twins;
        let outcomes = [live.tick(moment, &parcels, &marks)?, candidate.tick(moment, &parcels, &marks)?];
        self.compare(&Element::of(&parcels, false), outcomes);
        Ok(())
    }

    fn compare(&mut self, elements: &[Element<'_>], mut outcomes: [BTreeMap<Cause, Outcome>; 2]) {
        let mut causes: Vec<_> = outcomes.iter().flat_map(BTreeMap::keys).copied().collect();
        let data = (0..).zip(elements).filter(|(_, element)| element.decoded.port != Port::Broadcast);
        causes.extend(data.map(|(index, _)| Cause::Element(index)));
        causes.sort_unstable();
        causes.dedup();
        for cause in causes {
            let [live, candidate] = outcomes.each_mut().map(|outcomes| outcomes.remove(&cause).unwrap_or_default());
            let count = match candidate.error {
                _ if live.equals(&candidate) => {
                    self.comparison.equal += 1;
                    continue;
                }
                Some(_) => &mut self.comparison.failed,
                None => &mut self.comparison.different,
            };
            *count += 1;
            if *count <= EXAMPLES as u64 {
                let (input, key) = self.describe(cause, elements);
                let outcomes = [live, candidate].map(|it| (it.shown().take(RECORDS_SHOWN).collect(), it.error.clone()));
                self.comparison.examples.push(Example { input, key, outcomes });
            }
        }
    }

    fn describe(&self, cause: Cause, elements: &[Element<'_>]) -> (Value, Option<Value>) {
        let element = match cause {
            Cause::Element(index) => elements[index as usize],
            Cause::Trigger { due, .. } => {
                return (format!("a timer or window due at {}", format_time(due)).into(), None);
            }
        };
        let (payload, key) = (&element.decoded.payload, show_key(self.twins[0].operator.runner.node(), element.key()));
        (as_json(element.item.meta.span.of(&payload.bytes), &payload.encoding), key.and_then(|it| it.parse().ok()))
    }
}
