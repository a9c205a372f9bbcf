//! Each file workload as a plain loop on one thread, with no checkpoints and no sandbox.

mod even_keys;
mod files;
mod order_goods;
mod sensor_config;
mod traffic_by_user;

use std::path::Path;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [workload, inputs, out] = arguments.as_slice() else {
        bail!("usage: bench-native WORKLOAD INPUT_FOLDER OUT_FOLDER");
    };
    let run = match workload.as_str() {
        "traffic-by-user" => traffic_by_user::run,
        "sensor-config" => sensor_config::run,
        "order-goods" => order_goods::run,
        "even-keys" => even_keys::run,
        _ => bail!("no such workload: {workload}"),
    };
    run(Path::new(inputs), Path::new(out))
}
