"""From type hints to schemas, and to the rows of `wit/function.wit`."""

import dataclasses
import json
import operator
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import reduce
from inspect import signature
from struct import Struct
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints


class Shape(str):
    """Says, within `Annotated`, which of the type model's shapes a Python type stands for."""


# `int` is i64, and `float` is f64.
i8 = Annotated[int, Shape("s8")]
i16 = Annotated[int, Shape("s16")]
i32 = Annotated[int, Shape("s32")]
u8 = Annotated[int, Shape("u8")]
u16 = Annotated[int, Shape("u16")]
u32 = Annotated[int, Shape("u32")]
u64 = Annotated[int, Shape("u64")]
f32 = Annotated[float, Shape("f32")]
Timestamp = Annotated[int, Shape("timestamp")]
"""An instant, in milliseconds since the epoch. A `datetime` is the same in the data."""
Json = Annotated[Any, Shape("json")]
"""Any JSON value, as `json.loads` gives it."""

U32, I64 = Struct("<I"), Struct("<q")
EPOCH, MILLISECOND = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)

Read = Callable[[bytes, int], tuple[Any, int]]


@dataclass(frozen=True)
class Type:
    shape: str
    read: Read
    """Returns the value that starts at an offset, and the offset after it."""
    write: Callable[[Any], bytes]
    members: Sequence[Type] = ()
    name: str = ""
    default: bytes | None = None

    def decode(self, row: bytes) -> Any:
        return self.read(row, 0)[0]

    def named(self, name: str, default: Any = MISSING) -> Type:
        return dataclasses.replace(self, name=name, default=None if default is MISSING else self.write(default))


def number(shape: str) -> Type:
    layout = Struct("<" + {"s": "q", "u": "Q", "f": "d", "t": "q", "b": "?"}[shape[0]])
    unpack, pack, size = layout.unpack_from, layout.pack, layout.size

    def narrow(value: int) -> bytes:
        if (value >> int(shape[1:]) - (shape[0] == "s")) not in (0, -1):
            raise ValueError(f"{value} does not fit {shape}")
        return pack(value)

    is_narrow = shape[0] in "su" and shape[1:] != "64"
    return Type(shape, lambda row, at: (unpack(row, at)[0], at + size), narrow if is_narrow else pack)


def blob(shape: str, decode: Callable[[bytes], Any], encode: Callable[[Any], bytes]) -> Type:
    unpack, pack = U32.unpack_from, U32.pack

    def read(row: bytes, at: int) -> tuple[Any, int]:
        end = at + 4 + unpack(row, at)[0]
        return decode(row[at + 4 : end]), end

    def write(value: Any) -> bytes:
        encoded = encode(value)
        return pack(len(encoded)) + encoded

    return Type(shape, read, write)


def converted(inner: Type, after_read: Callable[[Any], Any], before_write: Callable[[Any], Any]) -> Type:
    def read(row: bytes, at: int) -> tuple[Any, int]:
        value, at = inner.read(row, at)
        return after_read(value), at

    return dataclasses.replace(inner, read=read, write=lambda value: inner.write(before_write(value)))


def optional(inner: Type) -> Type:
    def read(row: bytes, at: int) -> tuple[Any, int]:
        return inner.read(row, at + 1) if row[at] else (None, at + 1)

    return Type("option", read, lambda value: b"\0" if value is None else b"\1" + inner.write(value), [inner])


def list_of(item: Type) -> Type:
    def read(row: bytes, at: int) -> tuple[Any, int]:
        items, count, at = [], U32.unpack_from(row, at)[0], at + 4
        for _ in range(count):
            value, at = item.read(row, at)
            items.append(value)
        return items, at

    def write(items: Any) -> bytes:
        if isinstance(items, str | dict):
            raise TypeError(f"expected a list, found {items!r}")
        return U32.pack(len(items)) + b"".join(map(item.write, items))

    return Type("list", read, write, [item])


def members_of(shape: str, members: Sequence[Type], make: Callable[..., Any], split: Callable[[Any], Any]) -> Type:
    reads, writes = [member.read for member in members], [member.write for member in members]

    def read(row: bytes, at: int) -> tuple[Any, int]:
        values = []
        for read_one in reads:
            value, at = read_one(row, at)
            values.append(value)
        return make(*values), at

    def write(whole: Any) -> bytes:
        values, rows = split(whole), []
        try:
            for write_one, value in zip(writes, values, strict=True):
                rows.append(write_one(value))
        except Exception as error:
            if len(rows) < min(len(members), len(values)):
                member = members[len(rows)]
                error.add_note(f"in `{member.name or len(rows)}`, which is {member.shape}: {values[len(rows)]!r:.200}")
            raise
        return b"".join(rows)

    return Type(shape, read, write, members)


def tuple_of(*members: Type) -> Type:
    return members_of("tuple", members, lambda *values: values, tuple)


def variant(cases: Sequence[Type], index_of: Callable[[Any], int]) -> Type:
    def write(value: Any) -> bytes:
        return U32.pack(index := index_of(value)) + cases[index].write(value)

    return Type("variant", lambda row, at: cases[U32.unpack_from(row, at)[0]].read(row, at + 4), write, cases)


def constant(value: Any) -> Type:
    return Type("tuple", lambda _, at: (value, at), lambda _: b"")


def choice(values: dict[str, Any]) -> Type:
    return variant([constant(value).named(name) for name, value in values.items()], list(values.values()).index)


def record(cls: Any, within: tuple[Any, ...]) -> Type:
    if cls in within:
        raise TypeError(f"`{cls.__name__}` holds itself; use `Json` for such data")
    hints, fields = get_type_hints(cls, include_extras=True), dataclasses.fields(cls)
    members, names = [], [field.name for field in fields]
    for field in fields:
        default = field.default if field.default_factory is MISSING else field.default_factory()
        member = type_of(hints[field.name], (*within, cls))
        # An option needs no default, and then it has the same type as in Rust.
        is_implied = default is None and member.shape == "option"
        members.append(member.named(field.metadata.get("name", field.name), MISSING if is_implied else default))

    def by_name(*values: Any) -> Any:
        whole = cls(**{field.name: value for field, value in zip(fields, values) if field.init})
        for field, value in zip(fields, values):
            if not field.init:
                object.__setattr__(whole, field.name, value)
        return whole

    parameters = signature(cls).parameters.values()
    make = cls if [it.name for it in parameters if it.kind is it.POSITIONAL_OR_KEYWORD] == names else by_name
    split = operator.attrgetter(*names) if len(names) > 1 else lambda whole: [getattr(whole, name) for name in names]
    return members_of("record", members, make, split)


def union(hints: list[Any], within: tuple[Any, ...]) -> Type:
    if NoneType in hints:
        return optional(type_of(reduce(operator.or_, (hint for hint in hints if hint is not NoneType)), within))
    if not all(map(dataclasses.is_dataclass, hints)):
        raise TypeError(f"a union is of dataclasses, or of one type and None, unlike {hints}")
    return variant([type_of(hint, within).named(hint.__name__) for hint in hints], lambda it: hints.index(type(it)))


def flag(value: bool) -> bytes:
    if not isinstance(value, bool):
        raise TypeError(f"expected True or False, found {value!r:.200}")
    return b"\1" if value else b"\0"


def milliseconds(time: datetime) -> int:
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - EPOCH) // MILLISECOND


STRING = blob("string", bytes.decode, str.encode)
JSON = blob(
    "json", json.loads, lambda it: json.dumps(it, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
)
PLAIN: dict[Any, Type] = {
    bool: dataclasses.replace(number("bool"), write=flag),
    int: number("s64"),
    float: number("f64"),
    str: STRING,
    bytes: blob("bytes", bytes, lambda it: bytes(memoryview(it))),
    datetime: converted(number("timestamp"), lambda ms: EPOCH + ms * MILLISECOND, milliseconds),
    NoneType: constant(None),
    Any: JSON,
}


def type_of(hint: Any, within: tuple[Any, ...] = ()) -> Type:
    """`within` are the dataclasses that hold it."""
    hint = getattr(hint, "__value__", getattr(hint, "__supertype__", hint))
    origin, args = get_origin(hint), list(get_args(hint))
    if origin is Annotated:
        shape = next((note for note in args[1:] if isinstance(note, Shape)), None)
        return type_of(args[0], within) if shape is None else JSON if shape == "json" else number(shape)
    if origin in (Union, UnionType):
        return union(args, within)
    if origin is Literal and all(isinstance(word, str) for word in args):
        return choice({word: word for word in args})
    if origin is list or (origin is tuple and args[1:] == [...]):
        return converted(list_of(type_of(args[0], within)), origin, lambda items: items)
    if origin in (set, frozenset):
        item = type_of(args[0], within)
        return converted(list_of(item), origin, lambda items: sorted(items, key=item.write))
    if origin is dict and args[0] is str:
        value = type_of(args[1], within)
        entries = converted(list_of(tuple_of(STRING, value)), dict, lambda whole: whole.items())
        return dataclasses.replace(entries, shape="map", members=[value])
    if origin is tuple:
        return tuple_of(*(type_of(member, within) for member in args))
    if isinstance(hint, type) and issubclass(hint, Enum):
        return choice({case.value if isinstance(case.value, str) else case.name: case for case in hint})
    if dataclasses.is_dataclass(hint):
        return record(hint, within)
    if hint in PLAIN:
        return PLAIN[hint]
    raise TypeError(f"{hint} cannot be a record, key or state; use a dataclass, `list[T]`, `dict[str, T]` or `Json`")
