use penstock_sdk::prelude::*;

use crate::transforms::Event;

#[derive(Record)]
pub struct Numbered {
    k: String,
    n: i64,
    count: u64,
}

fn next(count: &ValueState<u64>, cx: &mut KeyedContext<impl Record, impl Sized>) -> u64 {
    let next = count.get(cx).unwrap_or(0) + 1;
    count.set(cx, &next);
    next
}

/// Numbers each key's events, whatever the type of the key.
#[derive(Function)]
pub struct Number {
    count: ValueState<u64>,
}

impl MapFunction for Number {
    type Input = Event;
    type Output = Numbered;

    fn map(&self, Event { k, n }: Event, cx: &mut Context<Numbered>) -> Result<Numbered> {
        let count = self.count.get(cx).unwrap_or(0) + 1;
        self.count.set(cx, &count);
        Ok(Numbered { k, n, count })
    }
}

#[derive(Function)]
pub struct NumberPairs {
    count: ValueState<u64>,
}

impl KeyedProcessFunction for NumberPairs {
    type Key = (String, i32);
    type Input = Json;
    type Output = (String, i32, u64);

    fn process_element(&self, _: Json, cx: &mut KeyedContext<Self::Key, Self::Output>) -> Result<()> {
        let ((text, number), count) = (cx.key(), next(&self.count, cx));
        cx.emit((text, number, count));
        Ok(())
    }
}

#[derive(Record)]
pub struct Remembered {
    last: Option<i64>,
    all: Vec<i64>,
    by_parity: Vec<(i64, i64)>,
}

/// Emits what it has kept of a key, and then adds `n` to it. A negative `n` clears everything.
#[derive(Function)]
pub struct Remember {
    last: ValueState<i64>,
    all: ListState<i64>,
    by_parity: MapState<i64, i64>,
}

impl MapFunction for Remember {
    type Input = Event;
    type Output = Remembered;

    fn map(&self, Event { n, .. }: Event, cx: &mut Context<Remembered>) -> Result<Remembered> {
        let kept = Remembered { last: self.last.get(cx), all: self.all.get(cx), by_parity: self.by_parity.entries(cx) };
        if n < 0 {
            self.last.clear(cx);
            self.all.clear(cx);
            self.by_parity.clear(cx);
        } else {
            self.last.set(cx, &n);
            self.all.push(cx, &n);
            self.by_parity.put(cx, &(n % 2), &n);
        }
        Ok(kept)
    }
}

/// Counts each side of a key, and reports both when event time reaches 1000.
#[derive(Function)]
pub struct Join {
    left: ValueState<u64>,
    right: ValueState<u64>,
}

impl KeyedCoProcessFunction for Join {
    type Key = String;
    type Input1 = Event;
    type Input2 = Json;
    type Output = (String, Option<u64>, Option<u64>);

    fn process_element1(&self, _: Event, cx: &mut KeyedContext<String, Self::Output>) -> Result<()> {
        next(&self.left, cx);
        cx.register_event_time_timer(1000);
        Ok(())
    }

    fn process_element2(&self, _: Json, cx: &mut KeyedContext<String, Self::Output>) -> Result<()> {
        next(&self.right, cx);
        cx.register_event_time_timer(1000);
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut KeyedContext<String, Self::Output>) -> Result<()> {
        cx.emit((cx.key(), self.left.get(cx), self.right.get(cx)));
        Ok(())
    }
}

/// Keeps a large value for each key, checks it whenever the key comes again, and emits how often it has.
#[derive(Function)]
pub struct Hoard {
    #[param(default = 1000)]
    bytes: usize,
    kept: ValueState<(u64, Bytes)>,
}

impl MapFunction for Hoard {
    type Input = Event;
    type Output = Numbered;

    fn map(&self, Event { k, n }: Event, cx: &mut Context<Numbered>) -> Result<Numbered> {
        let filling = |count: u64| Bytes(format!("{:>16}", format!("{k} {count}")).repeat(self.bytes / 16).into());
        let (count, kept) = self.kept.get(cx).unwrap_or_else(|| (0, filling(0)));
        ensure!(kept == filling(count), "the value of {k} has changed");
        self.kept.set(cx, &(count + 1, filling(count + 1)));
        Ok(Numbered { k, n, count: count + 1 })
    }
}
