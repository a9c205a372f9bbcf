use std::collections::BTreeMap;

use penstock_sdk::prelude::*;

#[derive(Record, Clone)]
pub struct Event {
    #[record(default)]
    pub k: String,
    pub n: i64,
}

/// Keeps multiples of `every`.
#[derive(Function)]
pub struct Keep {
    #[param(default = 1)]
    every: i64,
}

impl FilterFunction for Keep {
    type Input = Event;

    fn filter(&self, event: Event, _: &mut Context<Unchanged>) -> Result<bool> {
        Ok(event.n % self.every == 0)
    }
}

macro_rules! identity {
    ($function:ident, $record:ty) => {
        #[derive(Function)]
        pub struct $function;

        impl MapFunction for $function {
            type Input = $record;
            type Output = $record;

            fn map(&self, record: $record, _: &mut Context<$record>) -> Result<$record> {
                Ok(record)
            }
        }
    };
}

#[derive(Record)]
pub enum Shape {
    Point,
    Circle { radius: f64 },
}

#[derive(Record)]
pub struct Everything {
    flag: bool,
    small: u8,
    big: u64,
    ratio: f64,
    text: String,
    bytes: Bytes,
    at: Timestamp,
    any: Json,
    maybe: Option<i32>,
    list: Vec<(String, i64)>,
    map: BTreeMap<String, Event>,
    shapes: Vec<Shape>,
}

#[derive(Record)]
pub struct Person {
    full_name: String,
    age: u8,
    joined: Timestamp,
    note: Option<String>,
}

identity!(Typed, Everything);
identity!(People, Person);

#[derive(Function)]
pub struct Shout;

impl MapFunction for Shout {
    type Input = String;
    type Output = String;

    fn map(&self, line: String, _: &mut Context<String>) -> Result<String> {
        Ok(line.to_uppercase())
    }
}

/// Emits `n * times`, `n * times + 1` and so on.
#[derive(Function)]
pub struct Explode {
    #[param]
    times: i64,
}

impl FlatMapFunction for Explode {
    type Input = Event;
    type Output = Event;

    fn flat_map(&self, event: Event, cx: &mut Context<Event>) -> Result<()> {
        (0..self.times).for_each(|index| cx.emit(Event { k: event.k.clone(), n: event.n * self.times + index }));
        Ok(())
    }
}

#[derive(Function)]
pub struct Route {
    odd: SideOutput<Event>,
}

impl FlatMapFunction for Route {
    type Input = Event;
    type Output = Unchanged;

    fn flat_map(&self, event: Event, cx: &mut Context<Unchanged>) -> Result<()> {
        if event.n % 2 == 0 {
            cx.emit(Unchanged)
        } else {
            self.odd.emit(cx, event)
        }
        Ok(())
    }
}

/// Keys by `n` modulo 7.
#[derive(Function)]
pub struct Rekey;

impl MapFunction for Rekey {
    type Input = Event;
    type Output = Keyed<i64, Unchanged>;

    fn map(&self, event: Event, _: &mut Context<Self::Output>) -> Result<Self::Output> {
        Ok(Keyed { key: event.n % 7, value: Unchanged })
    }
}

#[derive(Function)]
pub struct Locate;

impl MapFunction for Locate {
    type Input = Event;
    type Output = (u32, u32);

    fn map(&self, _: Event, cx: &mut Context<(u32, u32)>) -> Result<(u32, u32)> {
        Ok((cx.subtask().index, cx.subtask().count))
    }
}

#[derive(Function)]
pub struct Greet {
    #[param]
    greeting: String,
    #[param(default = 1)]
    marks: u8,
    #[local]
    ending: String,
    greeted: Counter,
}

impl MapFunction for Greet {
    type Input = Event;
    type Output = String;

    fn open(&mut self, _: Subtask) -> Result<()> {
        ensure!(self.marks < 4, "{} marks are too many", self.marks);
        self.ending = "!".repeat(self.marks.into());
        Ok(())
    }

    fn map(&self, event: Event, cx: &mut Context<String>) -> Result<String> {
        info!("greeting {}", event.k);
        debug!("its number is {}", event.n);
        self.greeted.add(cx, 1);
        Ok(format!("{} {}{}", self.greeting, event.k, self.ending))
    }
}
