//! Counts each key's events as version 1 does, and keeps their sum too.

use penstock_sdk::prelude::*;

#[derive(Record)]
struct Event {
    key: i64,
    value: i64,
}

#[derive(Record)]
struct Counted {
    key: i64,
    value: i64,
    count: u64,
    version: u32,
}

#[derive(Record, Default)]
struct Tally {
    count: u64,
    /// What version 1 stored lacks this, so it needs a default.
    #[record(default = 0)]
    sum: i64,
}

#[derive(Function)]
struct Counter {
    tally: ValueState<Tally>,
}

impl MapFunction for Counter {
    type Input = Event;
    type Output = Counted;

    fn map(&self, Event { key, value }: Event, cx: &mut Context<Counted>) -> Result<Counted> {
        let mut tally = self.tally.get(cx).unwrap_or_default();
        tally.count += 1;
        tally.sum = tally.sum.saturating_add(value);
        self.tally.set(cx, &tally);
        Ok(Counted { key, value, count: tally.count, version: 2 })
    }
}

export!(Counter);
