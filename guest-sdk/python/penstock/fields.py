"""The class attributes through which a function reaches what the host holds. Each takes its types in brackets."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import MISSING, dataclass, field
from datetime import timedelta
from inspect import signature
from typing import TYPE_CHECKING, Any, Literal, Never, get_args, get_type_hints, overload

from .call import ABSENT, BROADCAST, COUNT, HOST_WRITE, call
from .outputs import Output, output_of
from .rows import MILLISECOND, Type, list_of, tuple_of, type_of

NO_DEFAULT: Any = MISSING
UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
# A table may be far larger than the guest's memory, so its cache starts again at this size.
CACHE_BYTES, BYTES_PER_ENTRY = 32 << 20, 500


@dataclass
class Declared:
    """What a function's fields have declared so far."""

    params: list[Param[Any]] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    counters: list[str] = field(default_factory=list)


class Field:
    def _declare(self, name: str, hints: Sequence[Any], declared: Declared) -> None:
        raise NotImplementedError

    def _hints(self, name: str) -> Sequence[Any]:
        hints = get_args(getattr(self, "__orig_class__", None))
        if not hints and not isinstance(self, Counter):
            raise TypeError(f"`{name}` needs its types, as in `{type(self).__name__}[...]()`")
        return hints


class Handle(Field):
    """It refuses the mistakes that would otherwise do nothing, in silence."""

    def __set__(self, function: object, value: Never) -> None:
        raise AttributeError(f"a `{type(self).__name__}` cannot be assigned to; call its methods, such as `set`")

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in ("_index", "_cell", "_key", "_value", "_types", "_cache", "_output", "_undone_changes"):
                raise RuntimeError(
                    f"a `{type(self).__name__}` must be an attribute of the class, and not be made later"
                )
            raise AttributeError(f"a `{type(self).__name__}` has no `{name}`")


class Param[T](Field):
    """A value from the operator's `params`. On `self`, the attribute is that value."""

    def __init__(self, default: T = NO_DEFAULT) -> None:
        self._default = default

    def __get__(self, function: object, owner: type | None = None) -> T:
        raise AttributeError("a parameter has no value before `open`")

    def _declare(self, name: str, hints: Sequence[Any], declared: Declared) -> None:
        self._type = type_of(hints[0]).named(name, self._default)
        declared.params.append(self)


class SideOutput[T](Handle):
    """The output `OPERATOR.ATTRIBUTE`."""

    def _declare(self, name: str, hints: Sequence[Any], declared: Declared) -> None:
        self._index, self._output = len(declared.outputs), dataclasses.replace(output_of(hints[0]), name=name)
        declared.outputs.append(self._output)

    def emit(self, record: T) -> None:
        call.emit(self._index, self._output.write(record))


class Counter(Handle):
    """A number that the host adds up over all subtasks."""

    def _declare(self, name: str, hints: Sequence[Any], declared: Declared) -> None:
        self._index = len(declared.counters)
        declared.counters.append(name)

    def add(self, amount: int = 1) -> None:
        if not isinstance(amount, int) or amount < 0:
            raise ValueError(f"a counter takes a whole number from 0, unlike {amount!r}")
        call.note(COUNT, self._index, amount)


def milliseconds(length: str | timedelta) -> int:
    if isinstance(length, timedelta):
        return length // MILLISECOND
    if not re.fullmatch(rf"( *\d+({'|'.join(UNITS)}))+", length):
        raise ValueError(f"expected a length of time such as '500ms' or '1h 30m', found {length!r}")
    return sum(int(count) * UNITS[unit] for count, unit in re.findall(r"(\d+)([a-z]+)", length))


class State(Handle):
    _kind: str

    def __init__(self, *, ttl: str | timedelta | None = None, migrate: Sequence[Callable[[Any], Any]] = ()) -> None:
        """Each of `migrate` takes a value of an earlier type, which is that of its annotated argument."""
        self._ttl_ms = None if ttl is None else milliseconds(ttl)
        self._migrations: list[tuple[Type, Callable[[Any], Any]]] = []
        for function in migrate:
            old = get_type_hints(function, include_extras=True)[next(iter(signature(function).parameters))]
            self._migrations.append((type_of(old), function))

    def _declare(self, name: str, hints: Sequence[Any], declared: Declared) -> None:
        self._name, self._index, self._types = name, len(declared.states), [type_of(hint) for hint in hints]
        self._key, self._value = self._types[0], self._types[-1]
        self._cell = 1 + sum(state._kind == "value" for state in declared.states)
        declared.states.append(self)

    def _slot(self) -> int:
        return call.keyed_slot()

    def _write(self, act: Callable[..., None], *rows: bytes) -> None:
        act(self._index, self._slot(), *rows)
        call.note(HOST_WRITE)

    def clear(self) -> None:
        self._write(call.host.clear)


class ValueState[T](State):
    """One value for each key. `get` gives a copy, so a change counts only once it is `set`."""

    _kind = "value"

    @overload
    def get(self) -> T | None: ...
    @overload
    def get[D](self, default: D) -> T | D: ...
    def get(self, default: Any = None) -> Any:
        row = call.cells[call.cell(self._cell)]
        return default if row is None else self._value.read(row, 0)[0]

    def __bool__(self) -> bool:
        raise TypeError("a `ValueState` is not its value; call `get`")

    def set(self, value: T) -> None:
        call.set_value(call.cell(self._cell), self._value.write(value))

    def clear(self) -> None:
        call.set_value(call.cell(self._cell), None)


class ListState[T](State):
    """A list for each key. Appending costs the same however long it is."""

    _kind = "list"

    def append(self, item: T) -> None:
        self._write(call.host.list_append, self._value.write(item))

    def get(self) -> list[T]:
        return list(list_of(self._value).decode(call.host.list_items(self._index, self._slot())))

    def take(self) -> list[T]:
        """Empties the list, and returns what it held."""
        items = self.get()
        self.clear()
        return items

    def __len__(self) -> int:
        return int(call.host.list_length(self._index, self._slot()))


class MapState[K, T](State):
    """A map for each key. Entries are read and written one at a time."""

    _kind = "map"

    @overload
    def get(self, key: K) -> T | None: ...
    @overload
    def get[D](self, key: K, default: D) -> T | D: ...
    def get(self, key: K, default: Any = None) -> Any:
        found = self._find(self._key.write(key))
        return default if found is MISSING else found

    def _find(self, key: bytes) -> Any:
        row = call.host.map_get(self._index, self._slot(), key)
        return MISSING if row is None else self._value.decode(row)

    def __contains__(self, key: K) -> bool:
        return self._find(self._key.write(key)) is not MISSING

    def __getitem__(self, key: K) -> T:
        if (found := self.get(key, MISSING)) is MISSING:
            raise KeyError(key)
        return found

    def __setitem__(self, key: K, value: T) -> None:
        self._write(call.host.map_put, self._key.write(key), self._value.write(value))

    def __delitem__(self, key: K) -> None:
        """A key that is not there is no error."""
        self._write(call.host.map_remove, self._key.write(key))

    def __len__(self) -> int:
        return int(call.host.map_length(self._index, self._slot()))

    def __iter__(self) -> Iterator[K]:
        return (key for key, _ in self.items())

    def items(self) -> list[tuple[K, T]]:
        """In an order that depends on the keys alone, but is not their own."""
        return list(list_of(tuple_of(*self._types)).decode(call.host.map_entries(self._index, self._slot())))


@dataclass
class Change[T]:
    """A change to a broadcast table. The rows of a snapshot, and the records of a plain stream, are inserts."""

    kind: Literal["insert", "update", "delete"]
    row: T
    """As it is now or, for a delete, as it last was."""
    old: T | None = None
    """For an update, where the source knows it."""


class BroadcastState[K, T](MapState[K, T]):
    """A table that every subtask has, and that only the broadcast side can write. Do not change what it gives."""

    _kind = "broadcast"

    def _declare(self, name: str, hints: Sequence[Any], declared: Declared) -> None:
        super()._declare(name, hints, declared)
        self._forget()

    def _forget(self) -> None:
        self._cache: dict[bytes | None, Any] = {}
        """By key. All entries are under None."""
        self._cache_bytes, self._undone_changes = 0, call.undone_changes

    def _cached(self) -> dict[bytes | None, Any]:
        if self._undone_changes != call.undone_changes or self._cache_bytes > CACHE_BYTES:
            self._forget()
        return self._cache

    def _slot(self) -> int:
        return ABSENT

    def _find(self, key: bytes) -> Any:
        if key not in (cache := self._cached()):
            row = call.host.map_get(self._index, ABSENT, key)
            self._cache_bytes += BYTES_PER_ENTRY + len(key) + 4 * len(row or b"")
            cache[key] = MISSING if row is None else self._value.decode(row)
        return cache[key]

    def _write(self, act: Callable[..., None], *rows: bytes) -> None:
        if call.kind != BROADCAST:
            raise RuntimeError("broadcast state can be written only in `process_broadcast_element`")
        for stale in (None, *rows[:1]) if rows else list(self._cache):
            self._cache.pop(stale, None)
        super()._write(act, *rows)

    def items(self) -> list[tuple[K, T]]:
        if None not in (cache := self._cached()):
            cache[None] = super().items()
        return list(cache[None])

    def apply(self, change: Change[T], key: Callable[[T], K]) -> None:
        """Keeps this state equal to the broadcast table, with each row under its `key`."""
        if change.old is not None:
            del self[key(change.old)]
        if change.kind == "delete":
            del self[key(change.row)]
        else:
            self[key(change.row)] = change.row
