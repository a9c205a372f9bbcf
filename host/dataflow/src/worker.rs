//! One timely worker. Each stage is an operator of its dataflow, whose timestamps are ticks.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::{Scope, Stream};
use timely::scheduling::Activator;
use timely::worker::Worker;

use crate::links::{Envelope, Outbox};
use crate::stage::{Seat, Stage};
use crate::tick::Tick;
use crate::writer::{Delivery, Piece, Staging};

type Envelopes<'scope> = Stream<'scope, u64, Vec<Envelope>>;

/// A worker has finished all ticks before `next_tick`.
pub struct Finished {
    pub worker: usize,
    pub next_tick: u64,
    /// Each with its sink.
    pub pieces: Vec<(usize, Piece)>,
    /// Those among them that commit, if this is the first worker.
    pub cuts: Vec<(u64, Staging)>,
}

impl Finished {
    pub fn hand_to(mut self, writers: &[Sender<Delivery>]) {
        for (sink, writer) in writers.iter().enumerate() {
            let pieces = self.pieces.extract_if(.., |(to, _)| *to == sink).map(|(_, piece)| piece).collect();
            // A writer that has gone has reported why.
            _ = writer.send(Delivery {
                worker: self.worker,
                next_tick: self.next_tick,
                pieces,
                cuts: self.cuts.clone(),
            });
        }
    }
}

/// What a worker's loop and its stages share.
#[derive(Default)]
struct Desk {
    /// The ticks that some stage has yet to finish, from the one numbered `first_tick`.
    ticks: VecDeque<Arc<Tick>>,
    first_tick: u64,
    /// By stage.
    next_ticks: Vec<u64>,
    is_closed: bool,
    pieces: Vec<(usize, Piece)>,
}

impl Desk {
    fn next_tick(&self, stage: usize) -> Option<Arc<Tick>> {
        self.ticks.get((self.next_ticks[stage] - self.first_tick) as usize).cloned()
    }

    /// Returns whether anything new has come from the clock.
    fn receive(&mut self, clock: &Receiver<Arc<Tick>>) -> bool {
        let before = (self.ticks.len(), self.is_closed);
        loop {
            match clock.try_recv() {
                Ok(tick) => self.ticks.push_back(tick),
                Err(error) => break self.is_closed = error == TryRecvError::Disconnected,
            }
        }
        before != (self.ticks.len(), self.is_closed)
    }

    /// Of the ticks that every stage has finished since the last call.
    fn take_finished(&mut self, worker: usize) -> Option<Finished> {
        let next_tick = self.next_ticks.iter().copied().min().unwrap_or(0);
        if next_tick == self.first_tick {
            return None;
        }
        let finished: Vec<_> = self.ticks.drain(..(next_tick - self.first_tick) as usize).collect();
        let cuts = finished.iter().filter(|_| worker == 0).filter_map(|tick| {
            let cut = tick.cut()?;
            Some((tick.number, Staging { parts: cut.parts.clone()?, is_last: cut.is_last }))
        });
        self.first_tick = next_tick;
        Some(Finished { worker, next_tick, pieces: std::mem::take(&mut self.pieces), cuts: cuts.collect() })
    }
}

/// Returns once the clock has stopped and its ticks are finished.
pub fn run(worker: &mut Worker, seat: &Seat, clock: &Receiver<Arc<Tick>>, deliver: &dyn Fn(Finished)) {
    let desk = Rc::new(RefCell::new(Desk { next_ticks: vec![0; seat.stages.len()], ..Desk::default() }));
    let activators: Vec<_> = worker.dataflow(|scope| {
        let mut inputs: Vec<Vec<Envelopes<'_>>> = seat.stages.iter().map(|_| Vec::new()).collect();
        (0..seat.stages.len()).map(|index| add_stage(scope, seat, index, &mut inputs, desk.clone())).collect()
    });
    while worker.has_dataflows() && !seat.control.aborted.load(SeqCst) {
        if desk.borrow_mut().receive(clock) {
            activators.iter().for_each(Activator::activate);
        }
        worker.step_or_park(None);
        desk.borrow_mut().take_finished(seat.worker).map(deliver);
    }
}

fn add_stage<'scope>(
    scope: Scope<'scope, u64>,
    seat: &Seat,
    index: usize,
    streams: &mut [Vec<Envelopes<'scope>>],
    desk: Rc<RefCell<Desk>>,
) -> Activator {
    let mut builder = OperatorBuilder::new(format!("stage {index}"), scope);
    let activator = scope.activator_for(builder.operator_info().address);
    let seating = seat.seating;
    let exchange = || Exchange::new(move |envelope: &Envelope| seating.thread_of(envelope.to) as u64);
    let mut inputs: Vec<_> = streams[index].drain(..).map(|stream| builder.new_input(stream, exchange())).collect();
    let output = |target: &usize| {
        let (output, stream) = builder.new_output::<Vec<Envelope>>();
        streams[*target].push(stream);
        output
    };
    let mut outputs: Vec<_> = seat.stages[index].targets.iter().map(output).collect();
    if !seating.local().contains(&seat.worker) {
        builder.build(|_| |_| {});
        return activator;
    }
    let mut stage = Stage::new(seat, index);
    let mut outbox = Outbox { envelopes: vec![Vec::new(); outputs.len()], ..Outbox::default() };
    let mut arrived = BTreeMap::<u64, Vec<Envelope>>::new();
    let again = activator.clone();
    builder.build_reschedule(|mut capabilities| {
        move |frontiers| {
            for input in &mut inputs {
                input.for_each(|time, envelopes| {
                    arrived
                        .entry(*time.least().expect("an envelope is sent at one tick"))
                        .or_default()
                        .append(envelopes);
                });
            }
            let desk = &mut *desk.borrow_mut();
            let is_complete = |tick: &Arc<Tick>| frontiers.iter().all(|frontier| !frontier.less_equal(&tick.number));
            let mut has_worked = false;
            while let Some(tick) = desk.next_tick(index).filter(is_complete) {
                // Other workers learn of progress only between steps, so a source decodes one chunk in each.
                let is_its_own = tick.work().is_some_and(|work| work.worker == stage.worker());
                if has_worked && inputs.is_empty() && is_its_own {
                    again.activate();
                    break;
                }
                has_worked |= stage.tick(&tick, arrived.remove(&tick.number).unwrap_or_default(), &mut outbox);
                for ((output, capability), envelopes) in
                    outputs.iter_mut().zip(&mut capabilities).zip(&mut outbox.envelopes)
                {
                    output.activate().give(capability, envelopes);
                    envelopes.clear();
                    capability.downgrade(&(tick.number + 1));
                }
                desk.pieces.append(&mut outbox.pieces);
                desk.next_ticks[index] += 1;
            }
            let is_finished = desk.is_closed && desk.next_tick(index).is_none();
            if is_finished {
                capabilities.clear();
            }
            !is_finished
        }
    });
    activator
}
