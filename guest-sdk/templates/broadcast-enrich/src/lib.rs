//! Gives each reading its device's room, from a table that every subtask has.

use penstock_sdk::prelude::*;

#[derive(Record)]
struct Reading {
    device: String,
    celsius: f64,
}

#[derive(Record)]
struct Device {
    id: String,
    room: String,
}

#[derive(Record)]
struct Located {
    room: String,
    celsius: f64,
}

#[derive(Function)]
struct Enrich {
    devices: BroadcastState<String, Device>,
    unknown: SideOutput<Unchanged>,
}

impl BroadcastProcessFunction for Enrich {
    type Input = Reading;
    type Broadcast = Device;
    type Output = Located;

    fn process_element(&self, reading: Reading, cx: &mut Context<Located>) -> Result<()> {
        match self.devices.get(cx, &reading.device) {
            Some(device) => cx.emit(Located { room: device.room.clone(), celsius: reading.celsius }),
            None => self.unknown.emit(cx, Unchanged),
        }
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<Device>, cx: &mut BroadcastContext<Located>) -> Result<()> {
        self.devices.apply(cx, change, |device| device.id.clone());
        Ok(())
    }
}

export!(Enrich);

#[cfg(test)]
mod tests {
    use penstock_test::{Testable, json};

    use super::*;

    #[test]
    fn sets_unknown_devices_aside() {
        let mut test = Enrich::test().start();
        test.broadcast(json!({"id": "d1", "room": "kitchen"}));
        test.push(json!({"device": "d1", "celsius": 21.5})).push(json!({"device": "d9", "celsius": 4.5}));
        assert_eq!(test.output(), [json!({"room": "kitchen", "celsius": 21.5})]);
        assert_eq!(test.side_output("unknown"), [json!({"device": "d9", "celsius": 4.5})]);
    }
}
