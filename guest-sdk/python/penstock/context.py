"""What a function can see and do while it handles one element. Times are milliseconds since the epoch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from .call import NO_TIME, call


@dataclass(frozen=True)
class Subtask:
    """Which parallel copy of an operator is running."""

    index: int
    count: int


@dataclass(frozen=True)
class Timer:
    time: int
    domain: Literal["event", "processing"]


class Context[Out]:
    def __init__(self, subtask: Subtask, write: Callable[[Out], bytes]) -> None:
        self.subtask, self._write = subtask, write

    def emit(self, record: Out) -> None:
        """Sends a record to the main output."""
        call.emit(0, self._write(record))

    @property
    def timestamp(self) -> int | None:
        """The element's event time, if its stream has one."""
        return None if call.time == NO_TIME else call.time

    @property
    def processing_time(self) -> int:
        return call.now


class BroadcastContext[Out](Context[Out]):
    """Every subtask handles every change, but what it emits and counts appears once."""

    def visit_keys(self) -> None:
        """Calls `visit_key` for every key that has state or timers, after this change and before anything else."""
        call.visit = True


class KeyedContext[K, Out](Context[Out]):
    """A key has one timer for each clock and instant."""

    def __init__(self, subtask: Subtask, write: Callable[[Out], bytes], read_key: Callable[[bytes], K]) -> None:
        super().__init__(subtask, write)
        self._read_key = read_key

    @property
    def key(self) -> K:
        return self._read_key(call.cells[call.cell(0)] or b"")

    @property
    def watermark(self) -> int:
        """It is the least 64-bit number until one is known."""
        return call.watermark

    @property
    def input_ended(self) -> bool:
        """Whether this timer is among the last. One that is set now will not fire."""
        return call.input_ended

    def register_event_time_timer(self, time: int) -> None:
        call.change_timer(time, processing=False, delete=False)

    def register_processing_time_timer(self, time: int) -> None:
        call.change_timer(time, processing=True, delete=False)

    def delete_event_time_timer(self, time: int) -> None:
        call.change_timer(time, processing=False, delete=True)

    def delete_processing_time_timer(self, time: int) -> None:
        call.change_timer(time, processing=True, delete=True)
