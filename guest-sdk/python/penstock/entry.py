"""An author's class as the host needs it: its ports and fields, and a handler for each kind of event."""

import re
from collections.abc import Callable
from inspect import getmembers, isabstract, iscoroutinefunction
from types import GeneratorType
from typing import Any, Literal, TypeVar, get_args, get_origin

from . import call as events
from .call import Handler, call
from .context import BroadcastContext, Context, KeyedContext, Subtask, Timer
from .fields import Change, Declared, Field, ValueState
from .functions import AggregateFunction, AsyncFunction, Function, LookupFailed, Window
from .outputs import Unchanged, output_of
from .rows import I64, STRING, U32, list_of, members_of, type_of


def hints_of(cls: Any, given: tuple[Any, ...] = ()) -> dict[str, Any]:
    """What stands for each type variable of the kind that `cls` derives from."""
    bound = dict(zip(getattr(cls, "__parameters__", ()), given))
    if cls.__module__ == Function.__module__:
        return {variable.__name__: hint for variable, hint in bound.items()}
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if issubclass(origin := get_origin(base) or base, Function):
            return hints_of(
                origin, tuple(bound.get(it, it) if isinstance(it, TypeVar) else it for it in get_args(base))
            )
    return {}


def functions_in(names: dict[str, Any]) -> list[type[Function]]:
    """A class that is only there for others to derive from is left out."""
    found = [it for it in names.values() if isinstance(it, type) and issubclass(it, Function)]
    own = [
        it for it in dict.fromkeys(found) if it.__module__ != Function.__module__ and not it.__name__.startswith("_")
    ]
    return [it for it in own if not (it.__subclasses__() and (isabstract(it) or vars(it).get("__parameters__")))]


class Entry:
    def __init__(self, cls: type[Function]) -> None:
        self.cls, self.name = (
            cls,
            re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_", "-", cls.__name__).lower(),
        )
        if isabstract(cls):
            raise TypeError(f"`{cls.__name__}` lacks {', '.join(f'`{it}`' for it in sorted(cls.__abstractmethods__))}")
        if not (hints := hints_of(cls)):
            raise TypeError(f"`{cls.__name__}` needs the types of its kind, as in `MapFunction[Input, Output]`")
        for name, _ in getmembers(cls, iscoroutinefunction):
            raise TypeError(f"`{cls.__name__}.{name}` cannot be `async`: the host does all waiting")
        self.hints = hints
        self.ports = {port: type_of(hint) for port, hint in hints.items() if port != "Out"}
        self.declared = self.declare()

    def declare(self) -> Declared:
        """Fields learn their places from this, and two classes may share some, so `open` repeats it."""
        declared = Declared(outputs=[output_of(self.hints.get("Out", Unchanged))])
        if issubclass(self.cls, AggregateFunction):
            self.accumulator = ValueState[Any](migrate=self.cls.migrate)
            self.accumulator._declare("accumulator", [self.hints["Accumulator"]], declared)
        attributes = {name: it for base in reversed(self.cls.__mro__) for name, it in vars(base).items()}
        for name, attribute in attributes.items():
            if isinstance(attribute, Field):
                attribute._declare(name, attribute._hints(name), declared)
        if issubclass(self.cls, AsyncFunction):
            declared.outputs.append(output_of(self.hints["Query"]))
        types = [param._type for param in declared.params]
        self.params = members_of("record", types, lambda *values: {it.name: v for it, v in zip(types, values)}, tuple)
        return declared

    def open(self, params: bytes, subtask: Subtask) -> list[Handler]:
        self.declared = self.declare()
        call.value_states = sum(state._kind == "value" for state in self.declared.states)
        function = self.cls()
        vars(function).update(self.params.decode(params))
        function.open(subtask)
        handlers = self.handlers(function, subtask)
        return [handlers.get(kind, handlers[events.FIRST]) for kind in range(events.ANSWER + 1)]

    def handlers(self, function: Any, subtask: Subtask) -> dict[int, Handler]:
        ports, write = self.ports, self.declared.outputs[0].write
        cx: Context[Any] = Context(subtask, write)
        if isinstance(function, AggregateFunction):
            return self.windows(function, cx)
        if isinstance(function, AsyncFunction):
            return self.lookups(function, cx)
        cx = KeyedContext(subtask, write, ports["Key"].decode) if "Key" in ports else cx

        def element(port: str, side: str) -> Handler:
            read, kinds = ports[port].read, vars(kind_of(self.cls))
            if "filter" in kinds:
                return lambda row, _: keep_if(function.filter(read(row, 0)[0], cx))
            method = next(
                getattr(function, it + side) for it in ("map", "flat_map", "process_element") if it + side in kinds
            )
            if "map" + side in kinds:
                return lambda row, _: cx.emit(method(read(row, 0)[0], cx))
            return lambda row, _: emit_all(method(read(row, 0)[0], cx), cx)

        def change(method: Callable[..., Any], cx: Context[Any]) -> Handler:
            def handle(row: bytes, extra: bytes) -> None:
                old = ports["Broadcast"].decode(extra[1:]) if extra[1:] else None
                emit_all(method(Change(CHANGES[extra[0]], ports["Broadcast"].decode(row), old), cx), cx)

            return handle

        def timer(row: bytes, extra: bytes) -> None:
            emit_all(
                function.on_timer(Timer(call.time, "event" if call.kind == events.EVENT_TIMER else "processing"), cx),
                cx,
            )

        handlers = {
            events.EVENT_TIMER: timer,
            events.PROCESSING_TIMER: timer,
            events.FIRST: element("In", "1" * ("In2" in ports)),
        }
        if "In2" in ports:
            handlers[events.SECOND] = element("In2", "2")
        if "Broadcast" in ports:
            handlers[events.BROADCAST] = change(function.process_broadcast_element, BroadcastContext(subtask, write))
            handlers[events.VISIT] = change(lambda *given: function.visit_key(*given), cx)
        return handlers

    def windows(self, function: AggregateFunction[Any, Any, Any, Any], cx: Context[Any]) -> dict[int, Handler]:
        state, ports = self.accumulator, self.ports

        def at(slot: int) -> Any:
            row = call.cells[2 * slot + 1]
            return function.create_accumulator() if row is None else ports["Accumulator"].decode(row)

        def keep(accumulator: Any) -> None:
            if accumulator is None and ports["Accumulator"].shape not in ("option", "json"):
                raise TypeError("`add` and `merge` must return the accumulator")
            state.set(accumulator)

        def fire(_: bytes, bounds: bytes) -> None:
            key, row = call.cells[2 * call.slot : 2 * call.slot + 2]
            # Without one, all of its elements have failed.
            if row is not None:
                window = Window(
                    ports["Key"].decode(key or b""), I64.unpack_from(bounds)[0], I64.unpack_from(bounds, 8)[0]
                )
                emit_all(function.result(window, at(call.slot), cx), cx)

        return {
            events.FIRST: lambda row, _: keep(function.add(at(call.slot), ports["In"].decode(row))),
            events.MERGE: lambda _, other: keep(function.merge(at(call.slot), at(U32.unpack(other)[0]))),
            events.FIRE: fire,
        }

    def lookups(self, function: AsyncFunction[Any, Any, Any, Any], cx: Context[Any]) -> dict[int, Handler]:
        element, rows, outputs = self.ports["In"].decode, list_of(self.ports["Row"]), self.declared.outputs

        def request(row: bytes, _: bytes) -> None:
            if (query := function.request(element(row))) is not None:
                call.emit(len(outputs) - 1, outputs[-1].write(query))

        def answer(row: bytes, extra: bytes) -> None:
            if extra[0] == 0:
                emit_all(function.complete(element(row), rows.read(extra, 1)[0], cx), cx)
            else:
                emit_all(
                    function.failed(element(row), LookupFailed(STRING.read(extra, 1)[0] if extra[1:] else None), cx), cx
                )

        return {events.FIRST: request, events.ANSWER: answer}


CHANGES: tuple[Literal["insert", "update", "delete"], ...] = ("insert", "update", "delete")


def kind_of(cls: type) -> type:
    return next(base for base in cls.__mro__ if base.__module__ == Function.__module__)


def emit_all(returned: object, cx: Context[Any]) -> None:
    if returned is None:
        return
    if not isinstance(returned, GeneratorType | list):
        raise TypeError(f"the method returned {returned!r:.200}; pass records to `cx.emit`, or yield them")
    for record in returned:
        cx.emit(record)


def keep_if(verdict: object) -> None:
    if verdict is None or isinstance(verdict, GeneratorType):
        raise TypeError(f"`filter` must return True or False, and returned {verdict!r}")
    if verdict:
        call.emit(0, b"")
