//! One tick's way through all of a plan's nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use penstock_core::batch::{Batch, Meta, Origin};
use penstock_core::connector::Chunk;
use penstock_core::keys::KeyGroupTable;
use penstock_core::order::Order;
use penstock_core::plan::{Consumer, Inlet, KeyFrom, Port, Producer, SinkFormat};
use penstock_formats::{Encoder, show};
use penstock_operators::{
    ChunkSplitter, Element, Intake, JobContext, Moment, Operator, Reject, Taken, dead_letters, first_failure,
    one_for_each_record,
};
use penstock_state::{LaneRole, Mark, Progress, Tracker};
use serde_json::Value;

/// What sets a tick off.
pub enum Cause {
    Time,
    Chunk(usize, Box<Chunk>),
    /// It holds wherever event time begins.
    Watermark(i64),
    End,
    Letter(Letter),
}

/// A record that goes straight down one edge into an operator.
pub struct Letter {
    pub edge: usize,
    pub chunk: Box<Chunk>,
}

pub struct Flow {
    pub job: Arc<JobContext>,
    pub operators: Vec<Operator>,
    trackers: Vec<Tracker>,
    /// These two are by edge.
    intakes: Vec<Option<Intake>>,
    taken: Vec<Taken>,
    forced_watermark: Option<Mark>,
    /// By sink or stream: this tick's records, and those of earlier ones.
    fresh: BTreeMap<String, Vec<(Order, Value)>>,
    pub seen: BTreeMap<String, Vec<Value>>,
    ticks: u64,
}

fn last(progress: Progress) -> Mark {
    Mark { seq: Order::LAST_SEQ, progress }
}

fn as_json(batch: &Batch, meta: &Meta) -> Result<Value> {
    let (record, encoding, mut line) = (meta.span.of(&batch.payload.bytes), &batch.payload.encoding, Vec::new());
    let encode = |mut encoder: Encoder| encoder.encode(&batch.payload.bytes, &[*meta], &mut line, &mut Vec::new());
    let encoded = Encoder::new(encoding, &SinkFormat::Json).and_then(encode);
    encoded.map_err(|cause| anyhow!("a record cannot be written: {cause}\n  record: {}", show(record, encoding)))?;
    Ok(serde_json::from_slice(&line)?)
}

fn refuse(rejects: Vec<Reject>) -> Result<()> {
    first_failure(rejects).map_or(Ok(()), |failure| Err(anyhow!(failure.message)))
}

impl Flow {
    /// Each operator has reached its one of `watermarks`.
    pub fn new(job: Arc<JobContext>, watermarks: impl Iterator<Item = i64>) -> Flow {
        let (plan, owners) = (job.plan.clone(), Arc::new(KeyGroupTable::even(1)));
        let role =
            |(_, it): (_, &Inlet)| LaneRole { in_watermark: it.in_watermark, broadcast: it.port == Port::Broadcast };
        let tracker = |(operator, watermark)| {
            let mut tracker = Tracker::new(plan.inlets(operator).map(role));
            tracker.resume(watermark, std::iter::repeat(watermark));
            tracker
        };
        let intake = |edge: usize| plan.edges[edge].inlet().map(|_| Intake::new(&job, edge, 0, owners.clone()));
        let is_shown = |stream: &Producer| !matches!(stream, Producer::Source { output: 0, .. });
        let names = plan.streams().filter(is_shown).map(|stream| plan.stream_name(stream));
        Flow {
            operators: (0..plan.operators.len()).map(|index| Operator::new(&job, index, 0)).collect(),
            trackers: watermarks.enumerate().map(tracker).collect(),
            intakes: (0..plan.edges.len()).map(intake).collect(),
            taken: plan.edges.iter().map(|_| Taken::default()).collect(),
            forced_watermark: None,
            fresh: BTreeMap::new(),
            seen: names.chain(plan.sinks.iter().map(|sink| sink.name.clone())).map(|it| (it, Vec::new())).collect(),
            ticks: 0,
            job,
        }
    }

    pub fn tick(&mut self, now: i64, cause: Cause) -> Result<()> {
        let (plan, origin) = (self.job.plan.clone(), Arc::new(cause.origin()));
        self.forced_watermark =
            if let Cause::Watermark(time) = cause { Some(last(Progress::Watermark(time))) } else { None };
        let marks = Vec::from_iter(matches!(cause, Cause::End).then_some(last(Progress::Ended)));
        let (mut chunk, letter) = match cause {
            Cause::Chunk(source, chunk) => (Some((source, chunk)), None),
            Cause::Letter(letter) => (None, Some(letter)),
            _ => (None, None),
        };
        for source in 0..plan.sources.len() {
            let own = chunk.take_if(|(to, _)| *to == source);
            self.read(source, own.map(|(_, chunk)| *chunk), &marks, &origin)?;
        }
        letter.map_or(Ok(()), |letter| self.inject(letter, now, &origin))?;
        self.ticks += 1;
        let moment = Moment { tick: self.ticks, now, origin: &origin };
        let outcome = (0..plan.operators.len()).try_for_each(|operator| self.run(operator, moment));
        for (name, mut records) in std::mem::take(&mut self.fresh) {
            records.sort_by_key(|(order, _)| *order);
            self.seen.entry(name).or_default().extend(records.into_iter().map(|(_, record)| record));
        }
        outcome
    }

    fn read(&mut self, source: usize, chunk: Option<Chunk>, marks: &[Mark], origin: &Arc<Origin>) -> Result<()> {
        let (plan, stream) = (self.job.plan.clone(), |output| Producer::Source { source, output });
        let node = &plan.sources[source];
        let (batch, rejects) = chunk.map(|chunk| ChunkSplitter::new(node).split(chunk, origin)).unzip();
        let mut rejects = rejects.unwrap_or_default();
        self.send(stream(0), &Vec::from_iter(batch.map(Arc::new)), marks)?;
        for (edge, taken) in plan.edges.iter().zip(&mut self.taken).filter(|(edge, _)| edge.from == stream(0)) {
            match edge.inlet() {
                _ if node.dead_letters => rejects.append(&mut taken.rejects),
                Some(_) => taken.rejects.extend_from_slice(&rejects),
                None => refuse(rejects.clone())?,
            }
        }
        if !node.dead_letters {
            return Ok(());
        }
        one_for_each_record(&mut rejects);
        self.send(stream(1), &Vec::from_iter(dead_letters(&node.name, rejects, origin).map(Arc::new)), marks)
    }

    fn inject(&mut self, Letter { edge, chunk }: Letter, now: i64, origin: &Arc<Origin>) -> Result<()> {
        let (plan, Some(intake)) = (&self.job.plan, &mut self.intakes[edge]) else { bail!("it leads to a sink") };
        if plan.edges[edge].inlet().is_some_and(|inlet| matches!(inlet.view.key, Some(KeyFrom::Upstream))) {
            bail!("its key was set by the function before it, and a dead letter does not hold that");
        }
        let (mut batch, rejects) = ChunkSplitter::default().split(*chunk, origin);
        batch.records.iter_mut().for_each(|record| record.time = now);
        self.taken[edge] = intake.take(&[Arc::new(batch)], &[]);
        refuse(rejects)
    }

    fn run(&mut self, operator: usize, moment: Moment<'_>) -> Result<()> {
        let (plan, mut parcels, mut marks, mut unread) = (self.job.plan.clone(), Vec::new(), Vec::new(), Vec::new());
        let inlets = plan.edges.iter().enumerate().filter_map(|(edge, it)| Some((edge, it.inlet()?)));
        let mut lanes: Vec<_> = inlets.filter(|(_, inlet)| inlet.operator == operator).enumerate().collect();
        // Where one record reaches both sides, the broadcast side has it first.
        lanes.sort_by_key(|(_, (_, inlet))| inlet.port != Port::Broadcast);
        for (lane, (edge, _)) in lanes {
            let taken = std::mem::take(&mut self.taken[edge]);
            parcels.extend(taken.parcels.into_iter().map(|(_, parcel)| parcel));
            marks.extend(taken.marks.into_iter().map(|mark| (lane, mark)));
            unread.extend(taken.rejects);
        }
        if !plan.operators[operator].dead_letters {
            refuse(std::mem::take(&mut unread))?;
        }
        let marks = self.trackers[operator].combine(marks);
        let produced = self.operators[operator].tick(moment, &Element::of(&parcels, true), marks, unread);
        for (output, batches) in produced.outputs.iter().enumerate() {
            self.send(Producer::Operator { operator, output }, batches, &produced.marks)?;
        }
        produced.failure.map_or(Ok(()), |failure| Err(anyhow!(failure.message)))
    }

    fn send(&mut self, from: Producer, batches: &[Arc<Batch>], marks: &[Mark]) -> Result<()> {
        let plan = self.job.plan.clone();
        let records =
            || batches.iter().flat_map(|it| it.records.iter().map(|meta| Ok((meta.order, as_json(it, meta)?))));
        if self.seen.contains_key(&plan.stream_name(from)) {
            // What only another operator reads need not be fit to write.
            self.fresh.entry(plan.stream_name(from)).or_default().extend(records().filter_map(Result::ok));
        }
        for (index, edge) in plan.edges.iter().enumerate().filter(|(_, edge)| edge.from == from) {
            match (&edge.to, &mut self.intakes[index]) {
                (Consumer::Operator(inlet), Some(intake)) => {
                    self.taken[index] = intake.take(batches, marks);
                    self.taken[index].marks.extend(self.forced_watermark.filter(|_| inlet.view.time.is_some()));
                }
                (Consumer::Sink(sink), _) => {
                    let written = records().collect::<Result<Vec<_>>>()?;
                    self.fresh.entry(plan.sinks[*sink].name.clone()).or_default().extend(written);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Cause {
    fn origin(&self) -> Origin {
        let (Cause::Chunk(_, chunk) | Cause::Letter(Letter { chunk, .. })) = self else { return Origin::default() };
        let Chunk { place, first_line, holds_watermark, .. } = &**chunk;
        Origin { place: place.clone(), first_line: *first_line, holds_watermark: *holds_watermark, ..Origin::default() }
    }
}
