//! Calibrates each reading with its device's row of a broadcast table, and counts readings by device.

use penstock_sdk::prelude::*;

#[derive(Record)]
struct Reading {
    device: String,
    seq: u64,
    raw: i64,
}

#[derive(Record)]
struct Config {
    device: String,
    name: String,
    scale: i64,
    bias: i64,
}

#[derive(Record)]
struct Calibrated {
    device: String,
    seq: u64,
    name: String,
    value: i64,
    count: u64,
}

#[derive(Function)]
struct Calibrate {
    configs: BroadcastState<String, Config>,
    count: ValueState<u64>,
    unknown: SideOutput<Unchanged>,
}

impl KeyedBroadcastProcessFunction for Calibrate {
    type Key = String;
    type Input = Reading;
    type Broadcast = Config;
    type Output = Calibrated;

    fn process_element(&self, reading: Reading, cx: &mut KeyedContext<String, Calibrated>) -> Result<()> {
        let Some(config) = self.configs.get(cx, &reading.device) else {
            self.unknown.emit(cx, Unchanged);
            return Ok(());
        };
        let count = self.count.get(cx).unwrap_or(0) + 1;
        self.count.set(cx, &count);
        let value = reading.raw * config.scale + config.bias;
        cx.emit(Calibrated { device: reading.device, seq: reading.seq, name: config.name.clone(), value, count });
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<Config>, cx: &mut BroadcastContext<Calibrated>) -> Result<()> {
        self.configs.apply(cx, change, |config| config.device.clone());
        Ok(())
    }
}

export!(Calibrate);
