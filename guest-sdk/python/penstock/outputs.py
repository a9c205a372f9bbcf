"""What a function can emit, beside plain records."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from .rows import I64, Type, type_of


class Unchanged:
    """The record being processed, exactly as it came. Emit `Unchanged()`."""


@dataclass
class Keyed[K, T]:
    """A record with its key. The next operator needs no `key_by`."""

    key: K
    value: T


@dataclass
class Timed[T]:
    """A record with its event time, in milliseconds since the epoch."""

    time: int
    value: T


@dataclass(frozen=True)
class Output:
    write: Callable[[Any], bytes]
    value: Type | None = None
    key: Type | None = None
    timed: bool = False
    name: str = ""


def output_of(hint: Any) -> Output:
    origin, args = get_origin(hint), get_args(hint)
    if hint is Unchanged:
        return Output(lambda _: b"")
    if origin not in (Keyed, Timed):
        value = type_of(hint)
        return Output(value.write, value)
    inner = output_of(args[-1])
    if inner.timed if origin is Timed else inner.key:
        raise TypeError(f"`{origin.__name__}` cannot hold another")
    if origin is Timed:
        return dataclasses.replace(inner, timed=True, write=lambda it: I64.pack(it.time) + inner.write(it.value))
    key, time_bytes = type_of(args[0]), 8 * inner.timed

    def write(record: Keyed[Any, Any]) -> bytes:
        rest = inner.write(record.value)
        return rest[:time_bytes] + key.write(record.key) + rest[time_bytes:]

    return dataclasses.replace(inner, key=key, write=write)
