//! What a test can do to a job, and see of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use penstock_core::batch::{Change, Encoding, Format};
use penstock_core::connector::Chunk;
use penstock_core::memory::StateMemory;
use penstock_core::plan::{Plan, Producer};
use penstock_core::schema::Schema;
use penstock_core::text::suggestion;
use penstock_formats::format_time;
use penstock_operators::{JobContext, Log, Operator, Requests, Surroundings};
use penstock_row::Type;
use penstock_state::evolve;
use penstock_state::shown::{KeyState, Meaning, parse_key};
use serde_json::Value;

use crate::desk::Desk;
use crate::flow::{Cause, Flow, Letter};
use crate::{Outcome, Planned, Stored};

const MOST_STOPS: u32 = 200_000;

pub struct Rig {
    pub planned: Planned,
    flow: Flow,
    /// These two are by operator.
    stored: Vec<Stored>,
    desks: Vec<Desk>,
    log: Arc<Log>,
    now: i64,
    has_ended: bool,
}

fn find<'a>(kind: &str, name: &str, names: impl Iterator<Item = &'a str> + Clone) -> Result<usize> {
    let index = names.clone().position(|known| known == name);
    index.with_context(|| format!("there is no {kind} `{name}`; {}", suggestion(name, names)))
}

impl Rig {
    pub fn new(planned: Planned, now: i64, log: Arc<Log>) -> Result<Rig> {
        let fresh = planned.plan.operators.iter().map(|node| Stored::new(evolve(&Schema::default(), node, |_, _| {})));
        Rig::resume(planned.clone(), fresh.collect(), now, log)
    }

    fn resume(planned: Planned, stored: Vec<Stored>, now: i64, log: Arc<Log>) -> Result<Rig> {
        let desks: Vec<_> = stored.iter().map(|_| Desk::default()).collect();
        let (shared, logged, plan) = (desks.clone(), log.clone(), planned.plan.clone());
        let requests =
            Arc::new(move |_: &JobContext, index: usize| Box::new(shared[index].clone()) as Box<dyn Requests>);
        let memory = StateMemory::new(usize::MAX / 16, Arc::new(|| Err(anyhow!("a test's state stays in memory"))));
        let surroundings = Surroundings::new(&plan, memory, Box::new(move |level, text| logged(level, text)), requests);
        let schemas = stored.iter().map(|it| it.schema.clone()).collect();
        let job = JobContext::new(Arc::new(surroundings), plan, Some(schemas), Arc::new(|| {}));
        let mut flow = Flow::new(Arc::new(job), stored.iter().map(|it| it.watermark));
        stored.iter().zip(&mut flow.operators).try_for_each(|(stored, operator)| stored.load_into(operator))?;
        flow.tick(now, Cause::Time)?;
        Ok(Rig { planned, flow, stored, desks, log, now, has_ended: false })
    }

    /// Goes on under `planned` in fresh instances, from what `fit` makes of the present plan's state.
    pub fn restart(
        &mut self,
        planned: Planned,
        fit: impl FnOnce(&Plan, &[Stored]) -> Result<Vec<Stored>>,
    ) -> Result<()> {
        ensure!(!self.has_ended, "the input has ended");
        self.save()?;
        let mut next = Rig::resume(planned, fit(self.plan(), &self.stored)?, self.now, self.log.clone())?;
        for (name, records) in &mut next.flow.seen {
            records.splice(..0, self.flow.seen.remove(name).unwrap_or_default());
        }
        *self = next;
        Ok(())
    }

    pub fn plan(&self) -> &Plan {
        &self.planned.plan
    }

    pub fn now(&self) -> i64 {
        self.now
    }

    /// The furthest of any operator.
    pub fn watermark(&self) -> i64 {
        self.flow.operators.iter().map(Operator::watermark).max().unwrap_or(i64::MIN)
    }

    pub fn source(&self, name: &str) -> Result<usize> {
        find("source", name, self.plan().sources.iter().map(|it| it.name.as_str()))
    }

    pub fn operator(&self, name: &str) -> Result<usize> {
        find("operator", name, self.plan().operators.iter().map(|it| it.name.as_str()))
    }

    /// JSON records as a source's connector would give them. `place` reads well before a number.
    pub fn chunk(&self, source: usize, place: &str, records: &[(Change, Value)]) -> Chunk {
        let encoding = Encoding { format: Format::Json, time_format: self.planned.sources[source].time_format.clone() };
        let lines: String = records.iter().map(|(_, record)| format!("{record}\n")).collect();
        let changes = records.iter().map(|(change, _)| *change).collect();
        Chunk { changes, ..Chunk::new(lines.into(), Arc::new(encoding), place.into(), 1) }
    }

    pub fn send(&mut self, source: usize, chunk: Chunk) -> Result<()> {
        let has_changes = chunk.changes.iter().any(|change| *change != Change::Insert);
        ensure!(
            !has_changes || self.plan().takes_changes(Producer::Source { source, output: 0 }),
            "only a broadcast input can take updates and deletes"
        );
        self.input(Cause::Chunk(source, Box::new(chunk)))
    }

    pub fn replay(&mut self, letter: Letter) -> Result<()> {
        self.input(Cause::Letter(letter))
    }

    pub fn advance_watermark(&mut self, time: i64) -> Result<()> {
        let has_time = self.plan().edges.iter().any(|edge| edge.inlet().is_some_and(|it| it.view.time.is_some()));
        ensure!(has_time, "there is no watermark, since no input has an `event_time`");
        self.input(Cause::Watermark(time))
    }

    pub fn end(&mut self) -> Result<()> {
        self.input(Cause::End).map(|()| self.has_ended = true)
    }

    fn input(&mut self, cause: Cause) -> Result<()> {
        ensure!(!self.has_ended, "the input has ended");
        self.flow.tick(self.now, cause)?;
        // A timer may have been set in the past.
        if self.wake_at().is_some_and(|time| time <= self.now) { self.flow.tick(self.now, Cause::Time) } else { Ok(()) }
    }

    fn wake_at(&self) -> Option<i64> {
        self.flow.operators.iter().filter_map(Operator::due_at).min()
    }

    /// It stops at each timer on the way, so that one which sets the next sees the time that it would in a job.
    pub fn advance_clock(&mut self, time: i64) -> Result<()> {
        ensure!(time >= self.now, "the clock cannot go back from {}", format_time(self.now));
        for stops in 0.. {
            if self.now == time {
                break;
            }
            ensure!(
                stops < MOST_STOPS,
                "timers have fired at {MOST_STOPS} instants on the way; set the clock before the first record, or move it less far"
            );
            self.now = self.wake_at().map_or(time, |due| due.clamp(self.now + 1, time));
            self.flow.tick(self.now, Cause::Time)?;
        }
        Ok(())
    }

    /// Offers each query that waits, with its operator and type, until none is answered.
    pub fn answer(&mut self, mut answer: impl FnMut(usize, &Type, &[u8]) -> Result<Option<Outcome>>) -> Result<()> {
        loop {
            let mut has_answers = false;
            for (index, (desk, node)) in self.desks.iter().zip(&self.plan().operators).enumerate() {
                has_answers |= desk.serve(&node.function.role, |ty, query| answer(index, ty, query))?;
            }
            if !has_answers {
                return Ok(());
            }
            self.flow.tick(self.now, Cause::Time)?;
        }
    }

    /// By sink, and by each stream but a source's own: the records that have not been taken.
    pub fn untaken(&mut self) -> &mut BTreeMap<String, Vec<Value>> {
        &mut self.flow.seen
    }

    pub fn take(&mut self, name: &str) -> Result<Vec<Value>> {
        find("sink or output", name, self.flow.seen.keys().map(String::as_str))?;
        Ok(self.flow.seen.insert(name.to_owned(), Vec::new()).unwrap_or_default())
    }

    pub fn counter(&self, operator: usize, name: &str) -> Result<u64> {
        find("counter", name, self.plan().operators[operator].function.counters.iter().map(String::as_str))?;
        Ok(self.flow.job.metrics.operators[operator].counters.of(name).get())
    }

    fn save(&mut self) -> Result<()> {
        self.stored.iter_mut().zip(&mut self.flow.operators).try_for_each(|(stored, it)| stored.update_from(it))
    }

    /// Without a key, it is the broadcast state.
    pub fn state(&mut self, operator: usize, key: Option<&str>) -> Result<KeyState> {
        self.save()?;
        let (node, stored, mut found) = (&self.plan().operators[operator], &self.stored[operator], KeyState::default());
        let meaning = Meaning { schema: &stored.schema, key: node.key.as_ref(), has_windows: node.window.is_some() };
        let (cells, key) = match key {
            Some(key) => {
                (&stored.keyed, parse_key(key, meaning.key.with_context(|| format!("`{}` is not keyed", node.name))?)?)
            }
            None => (&stored.broadcast, Vec::new()),
        };
        let mut own = cells.iter().filter(|cell| cell.key.starts_with(&key) && cell.expiry > self.now);
        own.try_for_each(|cell| found.add(meaning, cell)).map(|()| found)
    }
}
