"""The exports of `wit/function.wit`, for the functions in the project's `main.py`. The build runs this once."""

# The standard library imports these when they are first needed, which in the sandbox is too late.
import _strptime  # noqa: F401
import ast  # noqa: F401
import encodings.ascii
import encodings.cp1252
import encodings.latin_1
import encodings.utf_8_sig
import encodings.utf_16  # noqa: F401
import json
import os
import random
import sys
import unicodedata  # noqa: F401
from collections.abc import Iterator
from typing import Any

import wit_world
from componentize_py_types import Err
from wit_world.imports.penstock.function_v0_1 import host, types

from penstock import Subtask, console
from penstock.call import call
from penstock.entry import Entry, functions_in
from penstock.fields import State
from penstock.rows import Type

call.host = host
opened_files: list[str] = []
sys.addaudithook(lambda event, args: opened_files.append(str(args[0])) if event == "open" else None)
try:
    main = __import__("main")
    console.keep_sources(os.path.dirname(main.__file__ or ""))
    ENTRIES = {entry.name: entry for entry in map(Entry, functions_in(vars(main)))}
    if not ENTRIES:
        raise TypeError("main.py has no class that derives from a kind of function, such as `MapFunction`")
except Exception:
    print(console.explain(), file=sys.stderr)
    raise ImportError("main.py could not be loaded") from None
# The build has the project at /0 and its scratch folder at /1. It needs to know when to build again.
with open("/1/sources.json", "w") as sources:
    json.dump([file.removeprefix("/0/") for file in opened_files if file.startswith("/0/")], sources)


def nodes(type: Type) -> Iterator[Any]:
    yield types.Node(types.Shape[type.shape.upper()], type.name, type.default, len(type.members))
    for member in type.members:
        yield from nodes(member)


def schema(type: Type | None) -> list[Any] | None:
    return None if type is None else list(nodes(type))


def state(state: State) -> Any:
    held = tuple(map(schema, state._types))
    holds = getattr(types, f"Holds_{state._kind.title()}")(held if len(held) == 2 else held[0])
    return types.State(state._name, holds, state._ttl_ms, [schema(old) for old, _ in state._migrations])


def function(entry: Entry) -> Any:
    ports, declared = {port: schema(type) for port, type in entry.ports.items()}, entry.declare()
    role = types.Role_Aggregate() if "Accumulator" in ports else types.Role_Process()
    return types.Function(
        entry.name,
        types.Role_Lookup(ports["Row"]) if "Row" in ports else role,
        *map(ports.get, ("In", "In2", "Broadcast", "Key")),
        schema(entry.params),
        [types.Output(it.name, schema(it.value), schema(it.key), it.timed) for it in declared.outputs],
        list(map(state, declared.states)),
        declared.counters,
    )


@wit_world.guest
class Exports:
    def describe(self) -> list[Any]:
        return list(map(function, ENTRIES.values()))

    def open(self, name: str, params: bytes, subtask: Any) -> None:
        global opened, handlers
        # Every instance starts from the same snapshot.
        random.seed()
        console.redirect()
        try:
            opened = ENTRIES[name]
            handlers = opened.open(params, Subtask(subtask.index, subtask.count))
        except Exception:
            raise Err(console.explain()) from None

    def process(self, batch: Any) -> Any:
        call.now, call.input_ended = batch.now, batch.input_ended
        call.load(batch.slots)
        failures = [types.Failure(*failure) for failure in call.run(batch.events, handlers, console.explain)]
        outputs, writes, timers, counts = call.effects(len(opened.declared.outputs), len(opened.declared.counters))
        return types.Effects(
            call.event, outputs, writes, [types.Timer(*it) for it in timers], counts, call.visit, failures
        )

    def migrate(self, state: int, migration: int, value: bytes) -> bytes:
        try:
            old, convert = opened.declared.states[state]._migrations[migration]
            return opened.declared.states[state]._value.write(convert(old.decode(value)))
        except Exception:
            raise Err(console.explain()) from None


opened: Entry
handlers: list[Any]
