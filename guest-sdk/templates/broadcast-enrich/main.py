"""Gives each reading its device's room, from a table that every subtask has."""

from dataclasses import dataclass

from penstock import BroadcastContext, BroadcastProcessFunction, BroadcastState, Change, Context, SideOutput, Unchanged


@dataclass
class Reading:
    device: str
    celsius: float


@dataclass
class Device:
    id: str
    room: str


@dataclass
class Located:
    room: str
    celsius: float


class Enrich(BroadcastProcessFunction[Reading, Device, Located]):
    devices = BroadcastState[str, Device]()
    unknown = SideOutput[Unchanged]()

    def process_element(self, reading: Reading, cx: Context[Located]) -> None:
        if device := self.devices.get(reading.device):
            cx.emit(Located(device.room, reading.celsius))
        else:
            self.unknown.emit(Unchanged())

    def process_broadcast_element(self, change: Change[Device], cx: BroadcastContext[Located]) -> None:
        self.devices.apply(change, key=lambda device: device.id)
