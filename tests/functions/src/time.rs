use penstock_sdk::prelude::*;

use crate::transforms::Event;

#[derive(Record)]
pub struct Order {
    #[record(default)]
    delete: Vec<i64>,
    #[record(default)]
    set: Vec<i64>,
    /// Milliseconds of processing time.
    after: Option<i64>,
    say: Option<String>,
}

/// Sets and deletes the timers that its input names. With `again`, each timer sets another that much later.
#[derive(Function)]
pub struct Alarm {
    #[param]
    again: Option<i64>,
}

impl KeyedProcessFunction for Alarm {
    type Key = String;
    type Input = Order;
    type Output = String;

    fn process_element(&self, order: Order, cx: &mut KeyedContext<String, String>) -> Result<()> {
        order.delete.into_iter().for_each(|time| cx.delete_event_time_timer(time));
        order.set.into_iter().for_each(|time| cx.register_event_time_timer(time));
        order.after.into_iter().for_each(|wait| cx.register_processing_time_timer(cx.processing_time() + wait));
        order.say.into_iter().for_each(|text| cx.emit(text));
        Ok(())
    }

    fn on_timer(&self, timer: Timer, cx: &mut KeyedContext<String, String>) -> Result<()> {
        let end = if cx.input_ended() { " at the end" } else { "" };
        match timer.domain {
            TimeDomain::Event => {
                cx.emit(format!("{} {}{end}", cx.key(), timer.time));
                self.again.into_iter().for_each(|wait| cx.register_event_time_timer(timer.time + wait));
            }
            TimeDomain::Processing => {
                ensure!(cx.input_ended() || cx.processing_time() >= timer.time, "the timer fired early");
                cx.emit(format!("{} clock{end}", cx.key()));
                self.again.into_iter().for_each(|wait| cx.register_processing_time_timer(timer.time + wait));
            }
        }
        Ok(())
    }
}

/// Holds records back, and lets them out on a ten-second timer.
#[derive(Function)]
pub struct Buffer {
    held: ListState<Event>,
}

impl KeyedProcessFunction for Buffer {
    type Key = String;
    type Input = Event;
    type Output = Event;

    fn process_element(&self, event: Event, cx: &mut KeyedContext<String, Event>) -> Result<()> {
        self.held.push(cx, &event);
        cx.register_processing_time_timer(cx.processing_time() + 10_000);
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut KeyedContext<String, Event>) -> Result<()> {
        self.held.take(cx).into_iter().for_each(|event| cx.emit(event));
        Ok(())
    }
}

#[derive(Record)]
pub struct Collected {
    k: String,
    start: i64,
    end: i64,
    values: Vec<i64>,
    /// The sum, so that another window can follow.
    n: i64,
}

#[derive(Function)]
pub struct Collect;

impl AggregateFunction for Collect {
    type Key = String;
    type Input = Event;
    type Accumulator = Vec<i64>;
    type Output = Collected;

    fn add(&self, values: &mut Vec<i64>, event: Event) -> Result<()> {
        self.merge(values, vec![event.n])
    }

    fn merge(&self, values: &mut Vec<i64>, other: Vec<i64>) -> Result<()> {
        values.extend(other);
        Ok(())
    }

    fn result(&self, window: Window<String>, values: Vec<i64>, cx: &mut Context<Collected>) -> Result<()> {
        cx.emit(Collected { k: window.key, start: window.start, end: window.end, n: values.iter().sum(), values });
        Ok(())
    }
}

/// Takes `n` as the event time.
#[derive(Function)]
pub struct Stamp;

impl MapFunction for Stamp {
    type Input = Event;
    type Output = Timed<Unchanged>;

    fn map(&self, event: Event, _: &mut Context<Self::Output>) -> Result<Self::Output> {
        Ok(Timed { time: event.n, value: Unchanged })
    }
}
