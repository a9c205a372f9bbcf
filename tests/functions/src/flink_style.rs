//! Two of the workloads as Flink's users often write them.

use penstock_sdk::prelude::*;

#[derive(Record)]
pub struct Order {
    num: String,
    total_price: u64,
    address: String,
}

#[derive(Record)]
pub struct Good {
    order_num: String,
    name: String,
    price: u64,
}

#[derive(Record)]
pub enum Side {
    Order(Order),
    Good(Good),
}

#[derive(Function)]
pub struct Tag;

impl CoMapFunction for Tag {
    type Input1 = Order;
    type Input2 = Good;
    type Output = Keyed<String, Side>;

    fn map1(&self, order: Order, _: &mut Context<Self::Output>) -> Result<Self::Output> {
        Ok(Keyed { key: order.num.clone(), value: Side::Order(order) })
    }

    fn map2(&self, good: Good, _: &mut Context<Self::Output>) -> Result<Self::Output> {
        Ok(Keyed { key: good.order_num.clone(), value: Side::Good(good) })
    }
}

#[derive(Record)]
pub struct Complete {
    num: String,
    address: String,
    total_price: u64,
    goods: Vec<String>,
}

#[derive(Function)]
pub struct MatchTagged {
    order: ValueState<Order>,
    goods: ListState<Good>,
}

impl KeyedProcessFunction for MatchTagged {
    type Key = String;
    type Input = Side;
    type Output = Complete;

    fn process_element(&self, side: Side, cx: &mut KeyedContext<String, Complete>) -> Result<()> {
        match side {
            Side::Order(order) => self.order.set(cx, &order),
            Side::Good(good) => self.goods.push(cx, &good),
        }
        let paid: u64 = self.goods.get(cx).iter().map(|good| good.price).sum();
        if let Some(Order { num, total_price, address }) = self.order.get(cx).filter(|order| order.total_price == paid)
        {
            let mut goods: Vec<_> = self.goods.take(cx).into_iter().map(|good| good.name).collect();
            goods.sort();
            self.order.clear(cx);
            cx.emit(Complete { num, address, total_price, goods });
        }
        Ok(())
    }
}

#[derive(Record)]
pub struct Reading {
    device: String,
    seq: u64,
    ts: i64,
    raw: i64,
}

#[derive(Record)]
pub struct Config {
    device: String,
    name: String,
    scale: i64,
    bias: i64,
}

#[derive(Record)]
pub struct Calibrated {
    device: String,
    seq: u64,
    name: String,
    value: i64,
    count: u64,
}

/// Buffers readings until the table has been silent for a while, in place of the gate.
#[derive(Function)]
pub struct CalibrateByHand {
    #[param]
    quiet_ms: i64,
    configs: BroadcastState<String, Config>,
    last_change: BroadcastState<(), i64>,
    waiting: ListState<Reading>,
    count: ValueState<u64>,
    unknown: SideOutput<Reading>,
    buffered: Counter,
}

type Cx<'a> = KeyedContext<'a, String, Calibrated>;

impl CalibrateByHand {
    fn has_loaded(&self, cx: &Cx) -> bool {
        cx.input_ended() || self.last_change.get(cx, &()).is_some_and(|at| cx.processing_time() - *at >= self.quiet_ms)
    }

    fn calibrate(&self, reading: Reading, cx: &mut Cx) {
        let Some(config) = self.configs.get(cx, &reading.device) else { return self.unknown.emit(cx, reading) };
        let (count, value) = (self.count.get(cx).unwrap_or(0) + 1, reading.raw * config.scale + config.bias);
        self.count.set(cx, &count);
        cx.emit(Calibrated { device: reading.device, seq: reading.seq, name: config.name.clone(), value, count });
    }

    fn flush_or_wait(&self, cx: &mut Cx) {
        if self.has_loaded(cx) {
            self.waiting.take(cx).into_iter().for_each(|reading| self.calibrate(reading, cx));
        } else {
            cx.register_processing_time_timer((cx.processing_time() / self.quiet_ms + 1) * self.quiet_ms);
        }
    }
}

impl KeyedBroadcastProcessFunction for CalibrateByHand {
    type Key = String;
    type Input = Reading;
    type Broadcast = Config;
    type Output = Calibrated;

    fn process_element(&self, reading: Reading, cx: &mut Cx) -> Result<()> {
        self.buffered.add(cx, u64::from(!self.has_loaded(cx)));
        self.waiting.push(cx, &reading);
        self.flush_or_wait(cx);
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<Config>, cx: &mut BroadcastContext<Calibrated>) -> Result<()> {
        self.last_change.put(cx, &(), &cx.processing_time());
        self.configs.apply(cx, change, |config| config.device.clone());
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Cx) -> Result<()> {
        self.flush_or_wait(cx);
        Ok(())
    }
}
