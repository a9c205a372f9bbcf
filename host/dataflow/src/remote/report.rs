//! The thread of a follower that tells the leader what its workers have done.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};
use penstock_operators::{Copied, Fork};

use super::line::Line;
use super::messages::{Gift, Pulse, Report, Trouble};
use crate::committer::Part;
use crate::stage::Seat;
use crate::tick::Move;
use crate::worker::Finished;
use crate::writer::Piece;

/// It serves as the heartbeat too.
const NEWS_EVERY: Duration = Duration::from_millis(250);

pub enum Event {
    /// These two come before any worker has the tick.
    Cut(OpenCut),
    Fork(Arc<Fork>, Receiver<Copied>),
    Finished(Finished),
    Prepared(Option<String>),
    Done,
}

pub struct OpenCut {
    pub tick: u64,
    pub parts: Receiver<Part>,
    pub moves: Arc<Vec<Move>>,
}

pub struct Reporter<'a> {
    line: &'a Line,
    seat: Seat,
    /// By worker of this process.
    next_ticks: Vec<u64>,
    cuts: Vec<OpenCut>,
    fork: Option<(Arc<Fork>, Receiver<Copied>)>,
    failed_at: Option<(u64, u32)>,
    news_due: Instant,
}

impl<'a> Reporter<'a> {
    pub fn new(line: &'a Line, seat: Seat) -> Reporter<'a> {
        let next_ticks = vec![0; seat.seating.local().len()];
        Reporter { line, seat, next_ticks, cuts: Vec::new(), fork: None, failed_at: None, news_due: Instant::now() }
    }

    /// `asides` are logs and samples.
    pub fn run(mut self, events: &Receiver<Event>, asides: &Receiver<Report>, bell: &Receiver<()>) {
        loop {
            let first = select! {
                recv(events) -> event => Some(event.unwrap_or(Event::Done)),
                recv(bell) -> _ => None,
                default(self.news_due.saturating_duration_since(Instant::now())) => None,
            };
            // Events are taken first, since all that led to them must be said before they are.
            let taken: Vec<_> = first.into_iter().chain(events.try_iter()).filter_map(|it| self.take(it)).collect();
            let is_done = taken.iter().any(|report| matches!(report, Report::Done));
            let mut reports: Vec<_> = asides.try_iter().take(asides.len()).collect();
            self.gather(&mut reports, is_done);
            reports.extend(taken);
            self.line.say(&reports);
            if is_done {
                return;
            }
        }
    }

    fn take(&mut self, event: Event) -> Option<Report> {
        match event {
            Event::Cut(cut) => self.cuts.push(cut),
            Event::Fork(fork, copies) => self.fork = Some((fork, copies)),
            Event::Prepared(refusal) => return Some(Report::Prepared(refusal)),
            Event::Done => return Some(Report::Done),
            Event::Finished(Finished { worker, next_tick, pieces, .. }) => {
                self.next_ticks[worker - self.seat.worker] = next_tick;
                let pack =
                    |(sink, Piece { tick, run, lines }): (_, Piece)| (sink, Piece { tick, run, lines: lines.pack() });
                return Some(Report::Finished { worker, next_tick, pieces: pieces.into_iter().map(pack).collect() });
            }
        }
        None
    }

    fn gather(&mut self, reports: &mut Vec<Report>, is_last: bool) {
        let Seat { job, control, carried, seating, .. } = &self.seat;
        reports.extend(control.with_failure(|place, error| {
            (self.failed_at.replace(place) != Some(place)).then(|| Report::Failed(place, Trouble::of(error)))
        }));
        reports.extend(control.unjudged.iter().flat_map(|it| std::mem::take(&mut *it.lock())).map(Report::Digest));
        let mut has_news = is_last || self.news_due <= Instant::now();
        for cut in self.cuts.extract_if(.., |cut| self.next_ticks.iter().all(|next| *next > cut.tick)) {
            let saved =
                cut.parts.try_iter().filter_map(|part| if let Part::State(it) = part { Some(it) } else { None });
            reports.extend(saved.map(|state| Report::Saved(cut.tick, state)));
            let gifts = Gift::take(&cut.moves, |to| !seating.local().contains(&to));
            reports.extend(gifts.into_iter().map(|gift| Report::Gift(cut.tick, gift)));
            has_news = true;
        }
        for (fork, copy) in self.fork.iter().flat_map(|(fork, copies)| copies.try_iter().map(move |it| (fork, it))) {
            fork.has_taken(&copy);
            let Ok(copy) = copy.convert(|parcel| Ok::<_, Infallible>(parcel.pack()));
            reports.push(Report::Copied(copy, fork.groups()));
        }
        if has_news {
            let loads = job.loads.iter().enumerate().filter_map(|(operator, load)| Some((operator, load.take(1)?)));
            reports.push(Report::News(job.metrics.take_news(), loads.collect()));
            self.news_due = Instant::now() + NEWS_EVERY;
        }
        reports.push(Report::Pulse(Pulse {
            wake_at: control.wake_at.swap(i64::MAX, SeqCst),
            has_answers: control.has_answers.swap(false, SeqCst),
            subtasks_ended: control.subtasks_ended.swap(0, SeqCst),
            backlog: control.backlog[seating.local()].iter().map(|backlog| backlog.swap(0, SeqCst)).collect(),
            carried: carried.used(),
            unsaved: job.memory.unsaved.load(SeqCst),
        }));
    }
}
