//! Puts one tick's elements, marks and event-time timers in order, a call at a time.

use penstock_core::batch::Change;
use penstock_core::order::Order;
use penstock_core::plan::Port;
use penstock_row::wire::{EventKind, NO_TIME, change};
use penstock_state::{KeyId, KeyedStore, Mark, Progress, Timers};

use crate::Element;
use crate::pace::Pace;
use crate::runner::Runner;
use crate::step::{Details, Extra, Step};

/// How far through the tick the planning has come.
#[derive(Clone, Copy)]
struct Cursor {
    element: u32,
    mark: u32,
    seq: u32,
    watermark: i64,
}

pub struct Agenda<'a> {
    elements: &'a [Element<'a>],
    marks: &'a [Mark],
    cursor: Cursor,
    /// Of the next call.
    pub steps: Vec<Step<'a>>,
    /// A guest may stop early, so the cursor is kept as it stood before the first step and after each.
    cursors: Vec<Cursor>,
    late: Vec<u32>,
    /// The likely keys of the elements from `first_guessed` on.
    guesses: Vec<Option<KeyId>>,
    first_guessed: u32,
}

/// The event time of what has none of its own: the earliest that is not late.
pub fn just_after(watermark: i64) -> i64 {
    if watermark == NO_TIME { NO_TIME } else { watermark.saturating_add(1) }
}

impl<'a> Agenda<'a> {
    pub fn new(elements: &'a [Element<'a>], marks: &'a [Mark], watermark: i64) -> Agenda<'a> {
        let (cursor, room) = (Cursor { element: 0, mark: 0, seq: 0, watermark }, elements.len().min(Pace::MOST));
        Agenda {
            elements,
            marks,
            cursor,
            steps: Vec::with_capacity(room),
            cursors: Vec::with_capacity(room + 1),
            late: Vec::new(),
            guesses: Vec::new(),
            first_guessed: 0,
        }
    }

    pub fn watermark(&self) -> i64 {
        self.cursor.watermark
    }

    /// Goes back to just after the steps that were handled, and returns the late elements up to there.
    pub fn settle(&mut self, handled: usize) -> impl ExactSizeIterator<Item = Element<'a>> {
        self.cursor = self.cursors.get(handled).copied().unwrap_or(self.cursor);
        let late = &self.late[..self.late.partition_point(|index| *index < self.cursor.element)];
        late.iter().map(|index| self.elements[*index as usize])
    }

    fn rest(&self) -> &'a [Element<'a>] {
        &self.elements[self.cursor.element as usize..]
    }

    #[inline(always)]
    fn push(&mut self, step: Step<'a>, before: Cursor, after: Cursor) {
        if self.steps.is_empty() {
            self.cursors.push(before);
        }
        self.steps.push(step);
        self.cursors.push(after);
        self.cursor = after;
    }

    /// Plans the next call: elements in order and, after all that share a `seq`, its marks and the timers then due.
    /// There are no steps once the tick is done.
    pub fn plan(&mut self, runner: &Runner, timers: &mut Timers) {
        let (keys, limit) = (&mut runner.state.lock().keys, runner.pace.limit());
        keys.prefetch(self.rest().iter().take(limit).map(|element| element.item.hash), &mut self.guesses);
        self.first_guessed = self.cursor.element;
        self.steps.clear();
        self.cursors.clear();
        self.late.clear();
        while self.steps.len() < limit {
            let (cursor, next) = (self.cursor, self.rest().first());
            let next_mark = self.marks.get(cursor.mark as usize);
            let mark = next_mark.filter(|mark| next.is_none_or(|next| mark.seq < next.seq()));
            let seq_is_over =
                next.is_none_or(|next| next.seq() != cursor.seq) && mark.is_none_or(|it| it.seq > cursor.seq);
            let timer_is_due = timers.next_time().is_some_and(|time| time <= cursor.watermark);
            let is_broadcast = self.steps.first().map(|step| step.kind == EventKind::Broadcast);
            match (mark, next) {
                _ if timer_is_due && seq_is_over && is_broadcast == Some(true) => break,
                _ if seq_is_over && let Some(timer) = timers.pop_due(cursor.watermark) => {
                    let order = Order::of_trigger(cursor.seq, runner.phase() + 1, timer.time, timer.hash);
                    let details = Details::of_trigger(order, timer.time, Extra::None);
                    self.push(
                        Step::new(EventKind::EventTimer, Some(timer.key), cursor.watermark, details),
                        cursor,
                        cursor,
                    );
                }
                // A release cannot be taken back, so it waits until the steps before it have run.
                (Some(_), _) if timers.held() > 0 && !self.steps.is_empty() => break,
                (Some(mark), _) => {
                    (self.cursor.mark, self.cursor.seq) = (cursor.mark + 1, mark.seq);
                    if let Progress::Watermark(time) = mark.progress {
                        self.cursor.watermark = time;
                        timers.release();
                    }
                }
                (None, Some(next)) if is_broadcast == Some(next.decoded.port != Port::Broadcast) => break,
                (None, Some(next)) if next.decoded.port == Port::Broadcast => self.plan_change(),
                (None, Some(next)) => {
                    let last_seq = if timer_is_due { next.seq() } else { next_mark.map_or(u32::MAX, |mark| mark.seq) };
                    self.plan_elements(runner, keys, limit - self.steps.len(), last_seq);
                }
                (None, None) => break,
            }
        }
    }

    #[inline(never)]
    fn plan_elements(&mut self, runner: &Runner, keys: &mut KeyedStore, most: usize, last_seq: u32) {
        let (is_keyed, diverts_late, mut cursor) =
            (runner.node().key.is_some(), runner.node().diverts_late, self.cursor);
        let watermark = cursor.watermark;
        for &element in self.rest().iter().take(most).take_while(|element| element.seq() <= last_seq) {
            let kind = match element.decoded.port {
                Port::First => EventKind::First,
                Port::Second => EventKind::Second,
                Port::Broadcast => break,
            };
            let before = cursor;
            (cursor.element, cursor.seq) = (cursor.element + 1, element.seq());
            if is_keyed && element.item.meta.time != NO_TIME && element.item.meta.time <= watermark {
                self.late.push(before.element);
                if diverts_late {
                    continue;
                }
            }
            let guess = self.guesses.get((before.element - self.first_guessed) as usize).copied().flatten();
            let key = if is_keyed { Some(keys.intern_guessed(element.key(), element.item.hash, guess)) } else { None };
            self.push(Step::plain(kind, key, watermark, element), before, cursor);
        }
        self.cursor = cursor;
    }

    /// Plans one broadcast change. An old row and its new one are two elements, but one update.
    fn plan_change(&mut self) {
        let (before, first) = (self.cursor, self.rest()[0]);
        let is_its_update =
            |next: &&Element<'_>| next.item.meta.change == Change::Update && next.seq() - first.seq() == 1;
        let (element, extra, count) = match (first.item.meta.change, self.rest().get(1).filter(is_its_update)) {
            (Change::Retract, Some(new)) => (*new, Extra::Tagged(change::UPDATE, first.row()), 2),
            (Change::Retract | Change::Delete, _) => (first, Extra::Tagged(change::DELETE, &[]), 1),
            (Change::Update, _) => (first, Extra::Tagged(change::UPDATE, &[]), 1),
            (Change::Insert, _) => (first, Extra::Tagged(change::INSERT, &[]), 1),
        };
        let mut details = Details::of_element(element, extra);
        details.meta.change = Change::Insert;
        if details.meta.time == NO_TIME {
            details.meta.time = just_after(before.watermark);
        }
        let after = Cursor { element: before.element + count, seq: element.seq(), ..before };
        self.push(Step::new(EventKind::Broadcast, None, before.watermark, details), before, after);
    }
}
