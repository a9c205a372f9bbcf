//! Counts each key's events.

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
        self.tally.set(cx, &tally);
        Ok(Counted { key, value, count: tally.count, version: 1 })
    }
}

export!(Counter);
