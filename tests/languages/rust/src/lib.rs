use std::cell::Cell;
use std::collections::BTreeMap;

use penstock_sdk::prelude::*;

#[cfg(test)]
mod tests;

#[derive(Record)]
struct Event {
    k: String,
    n: i64,
    #[record(default)]
    op: String,
}

#[derive(Record)]
struct Circle {
    r: f64,
}

#[derive(Record)]
struct Square {
    side: u8,
}

#[derive(Record)]
enum Figure {
    Circle(Circle),
    Square(Square),
}

#[derive(Record)]
#[record(rename_all = "lowercase")]
enum Colour {
    Red,
    Green,
}

#[derive(Record)]
struct Everything {
    flag: bool,
    small: i8,
    large: u64,
    least: i64,
    text: String,
    bytes: Bytes,
    time: Timestamp,
    any: Json,
    maybe: Option<String>,
    lists: Vec<Vec<i64>>,
    map: BTreeMap<String, f64>,
    pair: (String, i64),
    colour: Colour,
    figure: Figure,
    #[record(default = 7)]
    usual: i64,
}

#[derive(Function)]
struct Echo;

impl MapFunction for Echo {
    type Input = Everything;
    type Output = Everything;

    fn map(&self, all: Everything, _: &mut Context<Everything>) -> Result<Everything> {
        Ok(all)
    }
}

/// Touches every kind of state for each event, and then fails if it is told to.
#[derive(Function)]
struct Ledger {
    #[param(default = 1)]
    scale: i64,
    total: ValueState<i64>,
    items: ListState<i64>,
    seen: MapState<i64, i64>,
    bonus: BroadcastState<String, i64>,
    notes: SideOutput<Timed<Keyed<String, i64>>>,
    events: Counter,
}

type Line = (String, String, i64);

impl KeyedBroadcastProcessFunction for Ledger {
    type Key = String;
    type Input = Event;
    type Broadcast = Event;
    type Output = Line;

    fn open(&mut self, _: Subtask) -> Result<()> {
        ensure!(self.scale > 0, "the scale must be positive");
        Ok(())
    }

    fn process_element(&self, Event { k, n, op }: Event, cx: &mut KeyedContext<String, Line>) -> Result<()> {
        let total = self.total.get(cx).unwrap_or(0) + n * self.scale + self.bonus.get(cx, &k).map_or(0, |it| *it);
        self.total.set(cx, &total);
        self.items.push(cx, &n);
        let times = self.seen.get(cx, &n).unwrap_or(0) + 1;
        self.seen.put(cx, &n, &times);
        self.events.increment(cx);
        self.notes.emit(cx, Timed { time: n, value: Keyed { key: k.clone(), value: total } });
        cx.emit((k, "total".into(), total));
        match op.as_str() {
            "wait" | "fail" => cx.register_event_time_timer(n + 10),
            "cancel" => cx.delete_event_time_timer(n),
            _ => {}
        }
        ensure!(op != "fail", "it was told to fail");
        Ok(())
    }

    fn on_timer(&self, timer: Timer, cx: &mut KeyedContext<String, Line>) -> Result<()> {
        let sum = self.items.take(cx).iter().sum::<i64>() + 100 * self.seen.len(cx) as i64;
        cx.emit((cx.key(), format!("timer {}", timer.time), sum));
        self.seen.clear(cx);
        self.total.clear(cx);
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<Event>, cx: &mut BroadcastContext<Line>) -> Result<()> {
        let Event { k, n, op } = change.row();
        match change {
            Change::Delete(_) => self.bonus.remove(cx, k),
            _ => self.bonus.put(cx, k, n),
        }
        cx.emit((
            k.clone(),
            "bonuses".into(),
            self.bonus.entries(cx).iter().map(|(_, n)| n).sum::<i64>() + self.bonus.get(cx, k).map_or(0, |it| *it),
        ));
        ensure!(op != "fail", "it was told to fail");
        if op == "visit" {
            cx.visit_keys();
        }
        Ok(())
    }

    fn visit_key(&self, change: Change<Event>, cx: &mut KeyedContext<String, Line>) -> Result<()> {
        if cx.key() == change.row().k {
            cx.emit((cx.key(), "visit".into(), self.items.len(cx) as i64));
        }
        Ok(())
    }
}

#[derive(Function)]
struct Sessions;

impl AggregateFunction for Sessions {
    type Key = String;
    type Input = Event;
    type Accumulator = Vec<i64>;
    type Output = (String, i64, i64, Vec<i64>);

    fn add(&self, all: &mut Vec<i64>, event: Event) -> Result<()> {
        self.merge(all, vec![event.n])
    }

    fn merge(&self, all: &mut Vec<i64>, other: Vec<i64>) -> Result<()> {
        all.extend(other);
        Ok(())
    }

    fn result(&self, window: Window<String>, all: Vec<i64>, cx: &mut Context<Self::Output>) -> Result<()> {
        cx.emit((window.key, window.start, window.end, all));
        Ok(())
    }
}

#[derive(Function)]
struct Ask;

impl AsyncFunction for Ask {
    type Input = Event;
    type Query = (String, i64);
    type Row = Event;
    type Output = String;

    fn request(&self, event: Event) -> Result<Option<(String, i64)>> {
        Ok((event.n > 0).then_some((event.k, event.n)))
    }

    fn complete(&self, _: Event, rows: Result<Vec<Event>, LookupError>, cx: &mut Context<String>) -> Result<()> {
        cx.emit(rows.map_or_else(|error| error.to_string(), |rows| rows.into_iter().map(|row| row.k).collect()));
        Ok(())
    }
}

#[derive(Function)]
struct Sides;

impl CoMapFunction for Sides {
    type Input1 = Event;
    type Input2 = Event;
    type Output = i64;

    fn map1(&self, event: Event, _: &mut Context<i64>) -> Result<i64> {
        Ok(event.n)
    }

    fn map2(&self, event: Event, _: &mut Context<i64>) -> Result<i64> {
        Ok(-event.n)
    }
}

#[derive(Function)]
struct Sum {
    sum: ValueState<i64>,
}

impl MapFunction for Sum {
    type Input = Event;
    type Output = i64;

    fn map(&self, event: Event, cx: &mut Context<i64>) -> Result<i64> {
        let sum = self.sum.get(cx).unwrap_or(0) + event.n;
        self.sum.set(cx, &sum);
        info!("the sum is {sum}");
        Ok(sum)
    }
}

#[derive(Function)]
struct Spell {
    #[state(migrate = |sum: i64| Ok(format!("was {sum}")))]
    sum: ValueState<String>,
}

impl MapFunction for Spell {
    type Input = Event;
    type Output = Option<String>;

    fn map(&self, _: Event, cx: &mut Context<Option<String>>) -> Result<Option<String>> {
        Ok(self.sum.get(cx))
    }
}

/// Makes the mistake of remembering in its own memory.
#[derive(Function)]
struct Rising {
    #[local]
    highest: Cell<i64>,
}

impl FilterFunction for Rising {
    type Input = Event;

    fn filter(&self, event: Event, _: &mut Context<Unchanged>) -> Result<bool> {
        Ok(self.highest.replace(self.highest.get().max(event.n)) < event.n)
    }
}

export!(Echo, Ledger, Sessions, Ask, Sides, Sum, Spell, Rising);
