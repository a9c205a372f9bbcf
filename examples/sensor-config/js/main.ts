// Calibrates each reading with its device's row of a broadcast table, and counts readings by device.

import { broadcastState, keyedBroadcastProcessFunction, sideOutput, t, valueState } from "penstock";

const Config = t.record({ device: t.string, name: t.string, scale: t.int, bias: t.int });

export const calibrate = keyedBroadcastProcessFunction({
  key: t.string,
  input: t.record({ device: t.string, seq: t.u64, raw: t.int }),
  broadcast: Config,
  output: t.record({ device: t.string, seq: t.u64, name: t.string, value: t.int, count: t.u64 }),
  fields: {
    configs: broadcastState(t.string, Config),
    count: valueState(t.u64),
    unknown: sideOutput(t.unchanged),
  },

  processElement({ device, seq, raw }, cx) {
    const config = this.configs.get(device);
    if (!config) return this.unknown.emit();
    const count = (this.count.get() ?? 0) + 1;
    this.count.set(count);
    cx.emit({ device, seq, name: config.name, value: raw * config.scale + config.bias, count });
  },

  processBroadcastElement(change) {
    this.configs.apply(change, (config) => config.device);
  },
});
