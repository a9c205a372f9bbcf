"""The kinds of function. A method that has a context may `yield` records as well as emit them.

The host may replace an instance at any time, and call a method again after undoing its effects. What must last
belongs in state.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .context import BroadcastContext, Context, KeyedContext, Subtask, Timer
from .fields import Change
from .outputs import Unchanged

# A function's ports go by the names of its type parameters.


class Function(ABC):  # noqa: B024
    def open(self, subtask: Subtask) -> None:  # noqa: B027
        """Called before an instance's first element, to check parameters and prepare what can be made again."""


class MapFunction[In, Out](Function):
    @abstractmethod
    def map(self, element: In, cx: Context[Out], /) -> Out: ...


class FilterFunction[In](Function):
    """Keeps some elements, each exactly as it came."""

    @abstractmethod
    def filter(self, element: In, cx: Context[Unchanged], /) -> bool: ...


class FlatMapFunction[In, Out](Function):
    @abstractmethod
    def flat_map(self, element: In, cx: Context[Out], /) -> Iterable[Out] | None: ...


class CoMapFunction[In, In2, Out](Function):
    @abstractmethod
    def map1(self, element: In, cx: Context[Out], /) -> Out: ...
    @abstractmethod
    def map2(self, element: In2, cx: Context[Out], /) -> Out: ...


class CoFlatMapFunction[In, In2, Out](Function):
    @abstractmethod
    def flat_map1(self, element: In, cx: Context[Out], /) -> Iterable[Out] | None: ...
    @abstractmethod
    def flat_map2(self, element: In2, cx: Context[Out], /) -> Iterable[Out] | None: ...


class WithTimers[Key, Out](Function):
    def on_timer(self, timer: Timer, cx: KeyedContext[Key, Out], /) -> Iterable[Out] | None:
        raise NotImplementedError("the function set a timer, but has no `on_timer`")


class KeyedProcessFunction[Key, In, Out](WithTimers[Key, Out]):
    @abstractmethod
    def process_element(self, element: In, cx: KeyedContext[Key, Out], /) -> Iterable[Out] | None: ...


class KeyedCoProcessFunction[Key, In, In2, Out](WithTimers[Key, Out]):
    """Two keyed streams that share state and timers. Either side may come first."""

    @abstractmethod
    def process_element1(self, element: In, cx: KeyedContext[Key, Out], /) -> Iterable[Out] | None: ...
    @abstractmethod
    def process_element2(self, element: In2, cx: KeyedContext[Key, Out], /) -> Iterable[Out] | None: ...


class WithBroadcast[Broadcast, Out](Function):
    """For tables of different types, `Broadcast` is a union of dataclasses."""

    @abstractmethod
    def process_broadcast_element(
        self, change: Change[Broadcast], cx: BroadcastContext[Out], /
    ) -> Iterable[Out] | None: ...


class BroadcastProcessFunction[In, Broadcast, Out](WithBroadcast[Broadcast, Out]):
    @abstractmethod
    def process_element(self, element: In, cx: Context[Out], /) -> Iterable[Out] | None: ...


class KeyedBroadcastProcessFunction[Key, In, Broadcast, Out](WithTimers[Key, Out], WithBroadcast[Broadcast, Out]):
    @abstractmethod
    def process_element(self, element: In, cx: KeyedContext[Key, Out], /) -> Iterable[Out] | None: ...

    def visit_key(self, change: Change[Broadcast], cx: KeyedContext[Key, Out], /) -> Iterable[Out] | None:
        """Called for each key after a change that called `cx.visit_keys()`."""
        raise NotImplementedError("the function asked to visit its keys, but has no `visit_key`")


@dataclass
class Window[Key]:
    key: Key
    start: int
    end: int
    """The first millisecond after it."""


class AggregateFunction[Key, In, Accumulator, Out](Function):
    """Folds each window's elements into an accumulator as they arrive. The job file says which windows."""

    migrate: ClassVar[Sequence[Callable[[Any], Any]]] = ()
    """As for a state, from earlier types of the accumulator."""

    @abstractmethod
    def create_accumulator(self) -> Accumulator: ...
    @abstractmethod
    def add(self, accumulator: Accumulator, element: In, /) -> Accumulator: ...
    @abstractmethod
    def merge(self, accumulator: Accumulator, other: Accumulator, /) -> Accumulator: ...
    @abstractmethod
    def result(self, window: Window[Key], accumulator: Accumulator, cx: Context[Out], /) -> Iterable[Out] | None: ...


class LookupFailed(Exception):
    def __init__(self, cause: str | None) -> None:
        super().__init__("the lookup timed out" if cause is None else f"the lookup failed: {cause}")
        self.timed_out = cause is None


class AsyncFunction[In, Query, Row, Out](Function):
    """Enriches each element from a lookup. Its methods are not coroutines: the host does the waiting."""

    @abstractmethod
    def request(self, element: In, /) -> Query | None:
        """Returns the value to bind, or a tuple of several. With None, nothing is asked and there are no rows."""

    @abstractmethod
    def complete(self, element: In, rows: list[Row], cx: Context[Out], /) -> Iterable[Out] | None: ...

    def failed(self, element: In, error: LookupFailed, cx: Context[Out], /) -> Iterable[Out] | None:
        """Called in place of `complete`. Unless it is overridden, the element fails."""
        raise error
