use penstock_sdk::prelude::*;

use crate::transforms::Event;

/// Does what each number picks to its state and timers, and emits a digest of the state. `tests/model.py` mirrors it.
#[derive(Function)]
pub struct Scripted {
    value: ValueState<i64>,
    list: ListState<i64>,
    other: ValueState<String>,
    map: MapState<i64, i64>,
    last_timer: ValueState<i64>,
}

type Cx<'a> = KeyedContext<'a, String, Event>;

impl Scripted {
    fn act(&self, n: i64, cx: &mut Cx) -> Result<()> {
        let time = cx.timestamp().unwrap_or(0) + 1 + n % 40;
        match n % 13 {
            0 | 1 => self.value.set(cx, &n),
            2 => self.value.clear(cx),
            3 | 4 => self.list.push(cx, &n),
            5 => self.list.clear(cx),
            6 | 7 => self.map.put(cx, &(n % 5), &n),
            8 => self.map.remove(cx, &(n % 5)),
            9 if n % 4 == 0 => self.map.clear(cx),
            9 => self.other.set(cx, &"x".repeat(n as usize % 60)),
            10 | 11 if time > cx.watermark() => {
                cx.register_event_time_timer(time);
                self.last_timer.set(cx, &time);
            }
            12 => self.last_timer.get(cx).into_iter().for_each(|time| cx.delete_event_time_timer(time)),
            _ => {}
        }
        let list = self.list.get(cx).into_iter().fold(0, |digest, item| (digest * 3 + item) % 1_000_003);
        let map: i64 = self.map.entries(cx).into_iter().map(|(key, value)| (key + 1) * value).sum();
        let values = self.value.get(cx).unwrap_or(-1) + self.other.get(cx).map_or(0, |text| text.len() as i64);
        cx.emit(Event { k: cx.key(), n: (n * 31 + values + list + map + 1) % 1_000_003 });
        assert!(n % 997 != 5, "a panic");
        ensure!(n % 53 != 5, "an error");
        Ok(())
    }
}

impl KeyedProcessFunction for Scripted {
    type Key = String;
    type Input = Event;
    type Output = Event;

    fn process_element(&self, event: Event, cx: &mut Cx) -> Result<()> {
        self.act(event.n, cx)
    }

    fn on_timer(&self, timer: Timer, cx: &mut Cx) -> Result<()> {
        self.act(timer.time.abs(), cx)
    }
}
