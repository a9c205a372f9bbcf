use penstock_sdk::prelude::*;

use crate::transforms::Event;

fn key_of(row: &Event) -> String {
    row.k.clone()
}

/// Passes on events whose `n` is over their key's limit, and sets a timer for the event time 60.
#[derive(Function)]
pub struct Alert {
    limits: BroadcastState<String, Event>,
    #[param(default = false)]
    timer: bool,
}

impl KeyedBroadcastProcessFunction for Alert {
    type Key = String;
    type Input = Event;
    type Broadcast = Event;
    type Output = String;

    fn process_element(&self, event: Event, cx: &mut KeyedContext<String, String>) -> Result<()> {
        match self.limits.get(cx, &event.k) {
            Some(limit) if event.n > limit.n => cx.emit(format!("{} is over {}", event.n, limit.n)),
            Some(_) => {}
            None => cx.emit(format!("{} has no limit", event.k)),
        }
        if self.timer && cx.watermark() < 60 {
            cx.register_event_time_timer(60);
        }
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<Event>, cx: &mut BroadcastContext<String>) -> Result<()> {
        self.limits.apply(cx, change, key_of);
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut KeyedContext<String, String>) -> Result<()> {
        cx.emit("timer".to_owned());
        Ok(())
    }
}

/// Reports each change, and for each element the whole table as its subtask has it.
#[derive(Function)]
pub struct Mirror {
    rows: BroadcastState<String, Event>,
    changes: Counter,
}

impl BroadcastProcessFunction for Mirror {
    type Input = Json;
    type Broadcast = Event;
    type Output = String;

    fn process_element(&self, _: Json, cx: &mut Context<String>) -> Result<()> {
        let rows: Vec<_> = self.rows.entries(cx).iter().map(|(key, row)| format!("{key}={}", row.n)).collect();
        cx.emit(format!("subtask {} has {}", cx.subtask().index, rows.join(" ")));
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<Event>, cx: &mut BroadcastContext<String>) -> Result<()> {
        cx.emit(match &change {
            Change::Insert(row) => format!("insert {}={}", row.k, row.n),
            Change::Update { old, new } => format!("update {}={} from {:?}", new.k, new.n, old.as_ref().map(|it| it.n)),
            Change::Delete(row) => format!("delete {}", row.k),
        });
        self.changes.add(cx, 1);
        self.rows.apply(cx, change, key_of);
        Ok(())
    }
}

/// Sums each key. A broadcast `n` visits all keys, and reports and resets those that are over it.
#[derive(Function)]
pub struct Quota {
    used: ValueState<i64>,
}

impl KeyedBroadcastProcessFunction for Quota {
    type Key = String;
    type Input = Event;
    type Broadcast = Event;
    type Output = String;

    fn process_element(&self, event: Event, cx: &mut KeyedContext<String, String>) -> Result<()> {
        let used = self.used.get(cx).unwrap_or(0) + event.n;
        self.used.set(cx, &used);
        Ok(())
    }

    fn process_broadcast_element(&self, _: Change<Event>, cx: &mut BroadcastContext<String>) -> Result<()> {
        cx.visit_keys();
        Ok(())
    }

    fn visit_key(&self, change: Change<Event>, cx: &mut KeyedContext<String, String>) -> Result<()> {
        if let Some(used) = self.used.get(cx).filter(|used| *used > change.row().n) {
            cx.emit(format!("{} used {used} of {}", cx.key(), change.row().n));
            self.used.clear(cx);
        }
        Ok(())
    }
}

#[derive(Record)]
pub enum Table {
    Limits(Event),
    Names { k: String, name: String },
}

/// Joins with two tables of different types.
#[derive(Function)]
pub struct Label {
    limits: BroadcastState<String, i64>,
    names: BroadcastState<String, String>,
}

impl BroadcastProcessFunction for Label {
    type Input = Event;
    type Broadcast = Table;
    type Output = String;

    fn process_element(&self, Event { k, .. }: Event, cx: &mut Context<String>) -> Result<()> {
        cx.emit(format!("{:?} {:?}", self.names.get(cx, &k), self.limits.get(cx, &k)));
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<Table>, cx: &mut BroadcastContext<String>) -> Result<()> {
        match change.row() {
            Table::Limits(row) => self.limits.put(cx, &row.k, &row.n),
            Table::Names { k, name } => self.names.put(cx, k, name),
        }
        Ok(())
    }
}

#[derive(Record)]
pub struct Changed {
    old: Option<Json>,
    new: Option<Json>,
}

/// Reports each change to a table of any columns.
#[derive(Function)]
pub struct Changes;

impl BroadcastProcessFunction for Changes {
    type Input = Json;
    type Broadcast = Json;
    type Output = Changed;

    fn process_element(&self, _: Json, _: &mut Context<Changed>) -> Result<()> {
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<Json>, cx: &mut BroadcastContext<Changed>) -> Result<()> {
        cx.emit(match change {
            Change::Insert(row) => Changed { old: None, new: Some(row) },
            Change::Update { old, new } => Changed { old, new: Some(new) },
            Change::Delete(row) => Changed { old: Some(row), new: None },
        });
        Ok(())
    }
}
