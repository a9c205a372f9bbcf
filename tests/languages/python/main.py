from dataclasses import dataclass
from datetime import datetime
from enum import Enum

import penstock as p


@dataclass
class Event:
    k: str
    n: int
    op: str = ""


@dataclass
class Circle:
    r: float


@dataclass
class Square:
    side: p.u8


class Colour(Enum):
    RED = "red"
    GREEN = "green"


@dataclass
class Everything:
    flag: bool
    small: p.i8
    large: p.u64
    least: int
    text: str
    bytes: bytes
    time: datetime
    any: p.Json
    maybe: str | None
    lists: list[tuple[int, ...]]
    map: dict[str, float]
    pair: tuple[str, int]
    colour: Colour
    figure: Circle | Square
    usual: int = 7


class Echo(p.MapFunction[Everything, Everything]):
    def map(self, everything, cx):
        return everything


def obey(op):
    if op == "fail":
        raise ValueError("it was told to fail")


class Ledger(p.KeyedBroadcastProcessFunction[str, Event, Event, tuple[str, str, int]]):
    scale = p.Param[int](1)
    total = p.ValueState[int]()
    items = p.ListState[int]()
    seen = p.MapState[int, int]()
    bonus = p.BroadcastState[str, int]()
    notes = p.SideOutput[p.Timed[p.Keyed[str, int]]]()
    events = p.Counter()

    def open(self, subtask):
        assert self.scale > 0, "the scale must be positive"

    def process_element(self, event, cx):
        total = self.total.get(0) + event.n * self.scale + self.bonus.get(event.k, 0)
        self.total.set(total)
        self.items.append(event.n)
        self.seen[event.n] = self.seen.get(event.n, 0) + 1
        self.events.add()
        self.notes.emit(p.Timed(event.n, p.Keyed(event.k, total)))
        yield event.k, "total", None if event.op == "mistype" else total
        if event.op in ("wait", "fail"):
            cx.register_event_time_timer(event.n + 10)
        elif event.op == "cancel":
            cx.delete_event_time_timer(event.n)
        obey(event.op)

    def on_timer(self, timer, cx):
        cx.emit((cx.key, f"timer {timer.time}", sum(self.items.take()) + 100 * len(self.seen)))
        self.seen.clear()
        self.total.clear()

    def process_broadcast_element(self, change, cx):
        if change.kind == "delete":
            del self.bonus[change.row.k]
        else:
            self.bonus[change.row.k] = change.row.n
        cx.emit((change.row.k, "bonuses", sum(n for _, n in self.bonus.items()) + self.bonus.get(change.row.k, 0)))
        obey(change.row.op)
        if change.row.op == "visit":
            cx.visit_keys()

    def visit_key(self, change, cx):
        if cx.key == change.row.k:
            cx.emit((cx.key, "visit", len(self.items)))


class Sessions(p.AggregateFunction[str, Event, list[int], tuple[str, int, int, list[int]]]):
    def create_accumulator(self):
        return []

    def add(self, numbers, event):
        return [*numbers, event.n]

    def merge(self, numbers, other):
        return numbers + other

    def result(self, window, numbers, cx):
        cx.emit((window.key, window.start, window.end, numbers))


class Ask(p.AsyncFunction[Event, tuple[str, int], Event, str]):
    def request(self, event):
        return (event.k, event.n) if event.n > 0 else None

    def complete(self, event, rows, cx):
        cx.emit("".join(row.k for row in rows))

    def failed(self, event, error, cx):
        cx.emit(str(error))


class Sides(p.CoMapFunction[Event, Event, int]):
    def map1(self, event, cx):
        return event.n

    def map2(self, event, cx):
        return -event.n


class Sum(p.MapFunction[Event, int]):
    sum = p.ValueState[int]()

    def map(self, event, cx):
        self.sum.set(total := self.sum.get(0) + event.n)
        print("the sum is", total)
        return total


def spelled(total: int) -> str:
    return f"was {total}"


class Spell(p.MapFunction[Event, str | None]):
    sum = p.ValueState[str](migrate=[spelled])

    def map(self, event, cx):
        return self.sum.get()


class Rising(p.FilterFunction[Event]):
    highest = 0

    def filter(self, event, cx):
        before, self.highest = self.highest, max(self.highest, event.n)
        return before < event.n
