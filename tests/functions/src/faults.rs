use std::cell::Cell;
use std::hint::black_box;

use penstock_sdk::prelude::*;

use crate::transforms::Event;

#[derive(Record)]
pub struct Order {
    n: i64,
    #[record(default)]
    fault: String,
}

/// Writes state and emits, and then commits the fault that its input names.
#[derive(Function)]
pub struct Faulty {
    count: ValueState<u64>,
    seen: ListState<i64>,
    #[local]
    handled_by_instance: Cell<u32>,
}

#[allow(unconditional_recursion)]
fn recurse(depth: u64) -> u64 {
    black_box(recurse(black_box(depth + 1))) + depth
}

impl FlatMapFunction for Faulty {
    type Input = Order;
    /// `n`, the count, and the length of the list.
    type Output = (i64, u64, usize);

    fn flat_map(&self, order: Order, cx: &mut Context<Self::Output>) -> Result<()> {
        let count = self.count.get(cx).unwrap_or(0) + 1;
        self.count.set(cx, &count);
        self.seen.push(cx, &order.n);
        let record = (order.n, count, self.seen.len(cx));
        cx.emit(record);
        self.handled_by_instance.update(|handled| handled + 1);
        match order.fault.as_str() {
            "error" => bail!("no good: {}", order.n),
            "panic" => panic!("at a loss: {}", order.n),
            "overflow" => _ = black_box(black_box(i64::MAX) + order.n),
            "loop" => (0..u64::MAX).for_each(|turn| _ = black_box(turn)),
            "recurse" => _ = recurse(0),
            "allocate" => (0..u64::MAX).for_each(|_| std::mem::forget(black_box(vec![0u8; 1 << 20]))),
            "flood" => (0..100_000).for_each(|_| cx.emit(record)),
            "wear" => assert!(self.handled_by_instance.get() < 300, "worn out"),
            "bulky" => (0..100).for_each(|_| cx.emit(record)),
            _ => {}
        }
        Ok(())
    }
}

/// Fails on a broadcast row whose `n` is negative, after writing it. With -2, only subtask 1 fails.
#[derive(Function)]
pub struct Picky {
    rows: BroadcastState<String, i64>,
    changes: Counter,
}

impl BroadcastProcessFunction for Picky {
    type Input = Event;
    type Broadcast = Event;
    type Output = Option<i64>;

    fn process_element(&self, event: Event, cx: &mut Context<Option<i64>>) -> Result<()> {
        cx.emit(self.rows.get(cx, &event.k).map(|n| *n));
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<Event>, cx: &mut BroadcastContext<Option<i64>>) -> Result<()> {
        let Event { k, n } = change.row();
        self.rows.put(cx, k, n);
        self.changes.increment(cx);
        match self.rows.get(cx, k).map(|n| *n) {
            Some(-1) => bail!("refused"),
            Some(-2) if cx.subtask().index == 1 => bail!("refused here"),
            Some(-3) => panic!("refused loudly"),
            _ => Ok(()),
        }
    }
}

/// Cannot add 13, nor report a sum of 100.
#[derive(Function)]
pub struct PickySum;

impl AggregateFunction for PickySum {
    type Key = String;
    type Input = Event;
    type Accumulator = i64;
    type Output = i64;

    fn add(&self, sum: &mut i64, event: Event) -> Result<()> {
        self.merge(sum, event.n)
    }

    fn merge(&self, sum: &mut i64, other: i64) -> Result<()> {
        *sum += other;
        ensure!(other != 13, "unlucky");
        Ok(())
    }

    fn result(&self, _: Window<String>, sum: i64, cx: &mut Context<i64>) -> Result<()> {
        cx.emit(sum);
        ensure!(sum != 100, "too round");
        Ok(())
    }
}

/// Numbers each key's events. It returns an error for -1 and panics for -2.
#[derive(Function)]
pub struct Fussy {
    count: ValueState<u64>,
}

impl MapFunction for Fussy {
    type Input = Event;
    type Output = (Event, u64);

    fn map(&self, event: Event, cx: &mut Context<Self::Output>) -> Result<Self::Output> {
        let count = self.count.get(cx).unwrap_or(0) + 1;
        self.count.set(cx, &count);
        assert!(event.n != -2, "a panic");
        ensure!(event.n != -1, "an error");
        Ok((event, count))
    }
}
