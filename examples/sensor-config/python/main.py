"""Calibrates each reading with its device's row of a broadcast table, and counts readings by device."""

from dataclasses import dataclass

from penstock import (
    BroadcastContext,
    BroadcastState,
    Change,
    KeyedBroadcastProcessFunction,
    KeyedContext,
    SideOutput,
    Unchanged,
    ValueState,
    u64,
)


@dataclass
class Reading:
    device: str
    seq: u64
    raw: int


@dataclass
class Config:
    device: str
    name: str
    scale: int
    bias: int


@dataclass
class Calibrated:
    device: str
    seq: u64
    name: str
    value: int
    count: u64


class Calibrate(KeyedBroadcastProcessFunction[str, Reading, Config, Calibrated]):
    configs = BroadcastState[str, Config]()
    count = ValueState[u64]()
    unknown = SideOutput[Unchanged]()

    def process_element(self, reading: Reading, cx: KeyedContext[str, Calibrated]) -> None:
        config = self.configs.get(reading.device)
        if config is None:
            self.unknown.emit(Unchanged())
            return
        count = self.count.get(0) + 1
        self.count.set(count)
        cx.emit(Calibrated(reading.device, reading.seq, config.name, reading.raw * config.scale + config.bias, count))

    def process_broadcast_element(self, change: Change[Config], cx: BroadcastContext[Calibrated]) -> None:
        self.configs.apply(change, key=lambda config: config.device)
