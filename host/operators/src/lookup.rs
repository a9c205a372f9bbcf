//! Functions that ask an outside system. Their elements wait here, and leave at a later tick in the order promised.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use penstock_core::order::Order;
use penstock_core::plan::LookupOrder;
use penstock_row::wire::{EventKind, NO_TIME};
use penstock_state::{Mark, Progress};

use crate::pending::{Pending, Restored};
use crate::runner::Runner;
use crate::step::{Details, Extra, Step};
use crate::{Answer, Element, Failure, Moment, Parcel, Requests};

pub struct AsyncLookup {
    requests: Box<dyn Requests>,
    order: LookupOrder,
    /// In order of arrival. An entry's id is its place plus `first_id`.
    queue: VecDeque<Entry>,
    first_id: u64,
    /// The ids of elements that must leave one after another.
    chains: HashMap<Box<[u8]>, VecDeque<u64>>,
    /// The last to have joined the queue.
    pub watermark: i64,
    /// What a checkpoint or an earlier version left, which is asked again in the next tick.
    pub restored: Option<Restored>,
}

enum Entry {
    Pending(Pending),
    /// It leaves only from the front, so it never overtakes an element.
    Progress(Progress),
    Gone,
}

/// What leaves in one tick. Elements are numbered afresh, from 1.
#[derive(Default)]
struct Leaving {
    elements: Vec<Pending>,
    marks: Vec<Mark>,
}

fn run_numbered<'a>(
    runner: &mut Runner,
    moment: Moment<'_>,
    count: usize,
    element_at: impl Fn(usize) -> (Element<'a>, Option<&'a Answer>),
) -> Result<(), Failure> {
    let is_keyed = runner.node().key.is_some();
    runner.run_all(moment, count, |index, keys| {
        let (element, answer) = element_at(index);
        let key = is_keyed.then(|| keys.intern(element.key(), element.item.hash));
        let (kind, extra) =
            answer.map_or((EventKind::First, Extra::None), |it| (EventKind::Answer, Extra::Tagged(it.tag, &it.bytes)));
        let mut details = Details::of_element(element, extra);
        details.meta.order = Order::of_record(index as u32 + 1);
        Step::new(kind, key, NO_TIME, details)
    })
}

impl AsyncLookup {
    pub fn new(requests: Box<dyn Requests>, order: LookupOrder) -> AsyncLookup {
        AsyncLookup {
            requests,
            order,
            queue: VecDeque::new(),
            first_id: 0,
            chains: HashMap::default(),
            watermark: NO_TIME,
            restored: None,
        }
    }

    pub fn pending_elements(&self) -> impl Iterator<Item = &Pending> {
        self.queue.iter().filter_map(|entry| if let Entry::Pending(pending) = entry { Some(pending) } else { None })
    }

    /// Marks count too.
    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    /// Gives up all that waits, in order.
    pub fn hand_over(&mut self) -> Restored {
        let mut left = self.restored.take().unwrap_or(Restored { parcels: Vec::new(), marks: Vec::new() });
        let mut seq = 0;
        for entry in self.queue.drain(..) {
            match entry {
                Entry::Pending(Pending { mut item, decoded, .. }) => {
                    seq += 1;
                    item.meta.order = Order::of_record(seq);
                    match left.parcels.last_mut().filter(|last| Arc::ptr_eq(&last.decoded, &decoded)) {
                        Some(last) => last.items.push(item),
                        None => left.parcels.push(Parcel { decoded, items: vec![item] }),
                    }
                }
                Entry::Progress(progress) => left.marks.push(Mark { seq, progress }),
                Entry::Gone => {}
            }
        }
        left
    }

    /// Returns the marks that may now go on.
    pub fn tick(
        &mut self,
        runner: &mut Runner,
        moment: Moment<'_>,
        elements: &[Element<'_>],
        marks: &[Mark],
    ) -> Result<Vec<Mark>, Failure> {
        let mut answers = self.requests.take_answers();
        if let Some(Restored { parcels, marks }) = self.restored.take() {
            self.admit(runner, moment, &Element::of(&parcels, false), &marks, &mut answers)?;
        }
        self.admit(runner, moment, elements, marks, &mut answers)?;
        let mut leaving = Leaving::default();
        self.release_marks(&mut leaving);
        answers.into_iter().for_each(|(id, answer)| self.settle(id, answer, &mut leaving));
        let Leaving { elements, marks } = leaving;
        run_numbered(runner, moment, elements.len(), |index| {
            (elements[index].element(), elements[index].answer.as_ref())
        })?;
        Ok(marks)
    }

    /// Asks for the elements, and queues them among the marks.
    fn admit(
        &mut self,
        runner: &mut Runner,
        moment: Moment<'_>,
        elements: &[Element<'_>],
        marks: &[Mark],
        answers: &mut Vec<(u64, Answer)>,
    ) -> Result<(), Failure> {
        let earlier_rejects = runner.rejects.len();
        run_numbered(runner, moment, elements.len(), |index| (elements[index], None))?;
        // None for an element that has been rejected.
        let mut queries = vec![Some(None); elements.len()];
        for batch in runner.take_emitted(runner.node().function.outputs.len()) {
            for meta in &batch.records {
                let query = batch.payload.bytes.slice(meta.span.start as usize..meta.span.end as usize);
                queries[meta.order.seq as usize - 1] = Some(Some(query));
            }
        }
        runner.rejects[earlier_rejects..].iter().for_each(|reject| queries[reject.meta.order.seq as usize - 1] = None);
        let mut marks = marks.iter().peekable();
        for (element, query) in elements.iter().zip(queries).filter_map(|(element, query)| Some((element, query?))) {
            while let Some(mark) = marks.next_if(|mark| mark.seq < element.seq()) {
                self.enqueue_mark(mark);
            }
            let id = self.enqueue(*element, moment.tick);
            match query {
                Some(query) => self.requests.ask(id, query),
                None => answers.push((id, Answer::NO_ROWS)),
            }
        }
        marks.for_each(|mark| self.enqueue_mark(mark));
        Ok(())
    }

    fn enqueue_mark(&mut self, mark: &Mark) {
        if let Progress::Watermark(time) = mark.progress {
            self.watermark = time;
        }
        self.queue.push_back(Entry::Progress(mark.progress));
    }

    fn chain_of<'a>(&self, element: Element<'a>) -> Option<&'a [u8]> {
        match self.order {
            LookupOrder::Unordered => None,
            // Not empty: `memcmp` is very slow on the dangling pointer of an empty slice.
            LookupOrder::Ordered => Some(b"all"),
            LookupOrder::PerKey => Some(element.key()),
        }
    }

    fn enqueue(&mut self, element: Element<'_>, tick: u64) -> u64 {
        let id = self.first_id + self.queue.len() as u64;
        if let Some(chain) = self.chain_of(element) {
            self.chains.entry(chain.into()).or_default().push_back(id);
        }
        let pending = Pending {
            item: *element.item,
            decoded: element.decoded.clone(),
            answer: None,
            tick,
            watermark: self.watermark,
        };
        self.queue.push_back(Entry::Pending(pending));
        id
    }

    fn pending(&mut self, id: u64) -> Option<&mut Pending> {
        match self.queue.get_mut(id.checked_sub(self.first_id)? as usize)? {
            Entry::Pending(pending) => Some(pending),
            _ => None,
        }
    }

    fn settle(&mut self, id: u64, answer: Answer, leaving: &mut Leaving) {
        let Some(pending) = self.pending(id) else { return };
        pending.answer = Some(answer);
        let (item, decoded) = (pending.item, pending.decoded.clone());
        let Some(chain) = self.chain_of(Element { item: &item, decoded: &decoded }) else {
            return self.release(id, leaving);
        };
        while let Some(&first) = self.chains.get(chain).and_then(VecDeque::front) {
            if self.pending(first).is_some_and(|pending| pending.answer.is_none()) {
                return;
            }
            self.chains.get_mut(chain).and_then(VecDeque::pop_front);
            self.release(first, leaving);
        }
        self.chains.remove(chain);
    }

    fn release(&mut self, id: u64, leaving: &mut Leaving) {
        if let Entry::Pending(pending) = std::mem::replace(&mut self.queue[(id - self.first_id) as usize], Entry::Gone)
        {
            leaving.elements.push(pending);
        }
        self.release_marks(leaving);
    }

    fn release_marks(&mut self, leaving: &mut Leaving) {
        while let Some(entry) = self.queue.pop_front_if(|entry| !matches!(entry, Entry::Pending(_))) {
            self.first_id += 1;
            if let Entry::Progress(progress) = entry {
                let seq = if progress == Progress::Ended { Order::LAST_SEQ } else { leaving.elements.len() as u32 };
                leaving.marks.push(Mark { seq, progress });
            }
        }
    }
}
