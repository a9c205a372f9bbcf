"""One call from the host: the loop over a batch's events, and the effects that they add up to."""

from collections.abc import Callable, Sequence
from struct import Struct
from typing import Any

from .rows import U32

ABSENT, NO_TIME, LAST_TIME = 0xFFFFFFFF, -(2**63), 2**63 - 1
FIRST, SECOND, BROADCAST, VISIT, EVENT_TIMER, PROCESSING_TIMER, MERGE, FIRE, ANSWER = range(9)
EMIT, VALUE, TIMER, COUNT, HOST_WRITE = range(5)
HEADER, WRITE = Struct("<BIqqII"), Struct("<III")
# Values that have been replaced take memory until the call ends, so it may end early.
MOST_BYTES_SET = 8 << 20

Handler = Callable[[bytes, bytes], None]
"""It takes an event's row and its extra bytes."""


class Call:
    host: Any
    """The imports of `wit/function.wit`."""

    def __init__(self) -> None:
        self.now = self.kind = self.event = self.value_states = self.bytes_set = 0
        self.slot, self.time, self.watermark = ABSENT, NO_TIME, NO_TIME
        self.input_ended = self.visit = False
        self.undone_changes = 0
        """Tells caches of broadcast state when they are stale."""
        self.cells: list[bytes | None] = []
        """For each slot, its key and then its value states."""
        self.deeds: list[tuple[int, int, int, Any]] = []
        """Each is its kind, its event, what it concerns, and a value. Those of an event that fails are taken back."""
        self.horizons = [LAST_TIME, LAST_TIME]
        """The earliest event-time and processing-time timer that this call has changed."""

    def keyed_slot(self) -> int:
        if self.slot == ABSENT:
            raise RuntimeError("there is no key here: it takes an element or timer, and an operator with a `key_by`")
        return self.slot

    def cell(self, index: int) -> int:
        return self.keyed_slot() * (self.value_states + 1) + index

    def set_value(self, cell: int, row: bytes | None) -> None:
        self.deeds.append((VALUE, self.event, cell, self.cells[cell]))
        self.cells[cell] = row
        self.bytes_set += len(row or b"")

    def emit(self, output: int, row: bytes) -> None:
        self.deeds.append((EMIT, self.event, output, row))

    def note(self, kind: int, subject: int = 0, value: Any = None) -> None:
        self.deeds.append((kind, self.event, subject, value))

    def change_timer(self, time: int, processing: bool, delete: bool) -> None:
        self.keyed_slot()
        if not isinstance(time, int) or not NO_TIME <= time <= LAST_TIME:
            raise TypeError(f"a timer's time is a whole number of milliseconds, unlike {time!r}")
        self.horizons[processing] = min(self.horizons[processing], time)
        self.note(TIMER, time, (processing, delete))

    def load(self, slots: bytes) -> None:
        self.cells, at = [], 0
        while at < len(slots):
            length, at = U32.unpack_from(slots, at)[0], at + 4
            self.cells.append(None if length == ABSENT else slots[at : (at := at + length)])

    def run(self, events: bytes, handlers: Sequence[Handler], explain: Callable[[], str]) -> list[tuple[int, str]]:
        """Returns the events that failed, each with why."""
        deeds, horizons, failures, at, end = self.deeds, self.horizons, [], 0, len(events)
        deeds.clear()
        horizons[:], self.event, self.bytes_set, self.visit = [LAST_TIME, LAST_TIME], 0, 0, False
        while at < end and not self.visit and self.bytes_set < MOST_BYTES_SET:
            kind, self.slot, time, watermark, row_length, extra_length = HEADER.unpack_from(events, at)
            # A timer that has changed may be due first, and only the host can tell.
            due = time if EVENT_TIMER <= kind <= PROCESSING_TIMER else watermark
            if due >= horizons[kind == PROCESSING_TIMER] and self.event:
                break
            self.kind, self.time, self.watermark = kind, time, watermark
            row, before = at + 29, len(deeds)
            extra = row + row_length
            at = extra + extra_length
            try:
                handlers[kind](events[row:extra], events[extra:at])
            except Exception:
                failures.append((self.event, explain()))
                self.take_back(before)
            self.event += 1
        return failures

    def take_back(self, before: int) -> None:
        undone, self.deeds[before:] = self.deeds[before:], []
        for kind, _, cell, row in reversed(undone):
            if kind == VALUE:
                self.cells[cell] = row
        self.host.undo(sum(kind == HOST_WRITE for kind, *_ in undone))
        self.visit = False
        self.undone_changes += self.kind == BROADCAST

    def effects(self, outputs: int, counters: int) -> tuple[list[bytes], bytes, list[tuple[Any, ...]], list[int]]:
        """The outputs, writes, timers and counts."""
        records, written, timers, counts = [bytearray() for _ in range(outputs)], set(), [], [0] * counters
        for kind, event, subject, value in self.deeds:
            if kind == EMIT:
                records[subject] += U32.pack(event) + value
            elif kind == VALUE:
                written.add(subject)
            elif kind == TIMER:
                timers.append((event, subject, *value))
            elif kind == COUNT:
                counts[subject] += value
        writes = bytearray()
        for cell in sorted(written):
            (slot, state), row = divmod(cell, self.value_states + 1), self.cells[cell]
            writes += WRITE.pack(slot, state - 1, ABSENT if row is None else len(row)) + (row or b"")
        return list(map(bytes, records)), bytes(writes), timers, counts


call = Call()
"""An instance runs one function, on one thread."""
