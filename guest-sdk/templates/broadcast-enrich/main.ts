// Gives each reading its device's room, from a table that every subtask has.

import { broadcastProcessFunction, broadcastState, sideOutput, t } from "penstock";

const Device = t.record({ id: t.string, room: t.string });

export const enrich = broadcastProcessFunction({
  input: t.record({ device: t.string, celsius: t.float }),
  broadcast: Device,
  output: t.record({ room: t.string, celsius: t.float }),
  fields: {
    devices: broadcastState(t.string, Device),
    unknown: sideOutput(t.unchanged),
  },

  processElement(reading, cx) {
    const device = this.devices.get(reading.device);
    if (device) {
      cx.emit({ room: device.room, celsius: reading.celsius });
    } else {
      this.unknown.emit();
    }
  },

  processBroadcastElement(change) {
    this.devices.apply(change, (device) => device.id);
  },
});
