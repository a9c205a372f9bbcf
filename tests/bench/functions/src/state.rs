//! Functions that hold what they get until a timer or a window lets it out.

use penstock_sdk::prelude::*;

use crate::{Event, Total};

const DAY: i64 = 24 * 60 * 60 * 1000;

#[derive(Record)]
pub struct Entry {
    id: i64,
    value: i64,
    time: i64,
}

impl Entry {
    fn midnight(&self) -> i64 {
        (self.time / DAY + 1) * DAY
    }
}

#[derive(Function)]
pub struct DayList {
    held: ListState<Event>,
}

impl KeyedProcessFunction for DayList {
    type Key = i64;
    type Input = Entry;
    type Output = Total;

    fn process_element(&self, entry: Entry, cx: &mut KeyedContext<i64, Total>) -> Result<()> {
        self.held.push(cx, &Event { key: entry.id, value: entry.value });
        cx.register_event_time_timer(entry.midnight());
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut KeyedContext<i64, Total>) -> Result<()> {
        self.held.take(cx).into_iter().for_each(|Event { key, value }| cx.emit(Total { key, sum: value }));
        Ok(())
    }
}

#[derive(Function)]
pub struct DayMap {
    sums: MapState<i64, i64>,
}

impl KeyedProcessFunction for DayMap {
    type Key = i64;
    type Input = Entry;
    type Output = Total;

    fn process_element(&self, entry: Entry, cx: &mut KeyedContext<i64, Total>) -> Result<()> {
        let sum = self.sums.get(cx, &entry.id).unwrap_or(0) + entry.value;
        self.sums.put(cx, &entry.id, &sum);
        cx.register_event_time_timer(entry.midnight());
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut KeyedContext<i64, Total>) -> Result<()> {
        self.sums.entries(cx).into_iter().for_each(|(key, sum)| cx.emit(Total { key, sum }));
        self.sums.clear(cx);
        Ok(())
    }
}

#[derive(Record)]
pub struct Reminder {
    value: i64,
    time: i64,
}

/// Gives each key's value back a day later.
#[derive(Function)]
pub struct Remind {
    value: ValueState<i64>,
}

impl KeyedProcessFunction for Remind {
    type Key = i64;
    type Input = Reminder;
    type Output = Total;

    fn process_element(&self, reminder: Reminder, cx: &mut KeyedContext<i64, Total>) -> Result<()> {
        self.value.set(cx, &reminder.value);
        cx.register_event_time_timer(reminder.time + DAY);
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut KeyedContext<i64, Total>) -> Result<()> {
        if let Some(sum) = self.value.get(cx) {
            cx.emit(Total { key: cx.key(), sum });
        }
        self.value.clear(cx);
        Ok(())
    }
}

#[derive(Function)]
pub struct Sum;

impl AggregateFunction for Sum {
    type Key = i64;
    type Input = Event;
    type Accumulator = i64;
    type Output = Total;

    fn add(&self, sum: &mut i64, event: Event) -> Result<()> {
        self.merge(sum, event.value)
    }

    fn merge(&self, sum: &mut i64, other: i64) -> Result<()> {
        *sum += other;
        Ok(())
    }

    fn result(&self, window: Window<i64>, sum: i64, cx: &mut Context<Total>) -> Result<()> {
        cx.emit(Total { key: window.key, sum });
        Ok(())
    }
}
