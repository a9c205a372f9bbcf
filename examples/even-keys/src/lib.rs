//! Keeps a running count and sum for each key.

use penstock_sdk::prelude::*;

#[derive(Record)]
struct Event {
    key: i64,
    value: i64,
}

#[derive(Record)]
struct Total {
    key: i64,
    count: u64,
    sum: i64,
    subtask: u32,
}

#[derive(Function)]
struct Totals {
    count_and_sum: ValueState<(u64, i64)>,
}

impl MapFunction for Totals {
    type Input = Event;
    type Output = Total;

    fn map(&self, event: Event, cx: &mut Context<Total>) -> Result<Total> {
        let (count, sum) = self.count_and_sum.get(cx).unwrap_or_default();
        let (count, sum) = (count + 1, sum + event.value);
        self.count_and_sum.set(cx, &(count, sum));
        Ok(Total { key: event.key, count, sum, subtask: cx.subtask().index })
    }
}

export!(Totals);
