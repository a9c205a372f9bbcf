"""Write Penstock functions in Python: dataclasses, and one method for each element.

Each class in `main.py` that derives from one of the kinds of function is exported, under its name in kebab case.
"""

from .context import BroadcastContext, Context, KeyedContext, Subtask, Timer
from .fields import BroadcastState, Change, Counter, ListState, MapState, Param, SideOutput, ValueState
from .functions import (
    AggregateFunction,
    AsyncFunction,
    BroadcastProcessFunction,
    CoFlatMapFunction,
    CoMapFunction,
    FilterFunction,
    FlatMapFunction,
    KeyedBroadcastProcessFunction,
    KeyedCoProcessFunction,
    KeyedProcessFunction,
    LookupFailed,
    MapFunction,
    Window,
)
from .outputs import Keyed, Timed, Unchanged
from .rows import Json, Timestamp, f32, i8, i16, i32, u8, u16, u32, u64

__all__ = [
    "AggregateFunction",
    "AsyncFunction",
    "BroadcastContext",
    "BroadcastProcessFunction",
    "BroadcastState",
    "Change",
    "CoFlatMapFunction",
    "CoMapFunction",
    "Context",
    "Counter",
    "FilterFunction",
    "FlatMapFunction",
    "Json",
    "Keyed",
    "KeyedBroadcastProcessFunction",
    "KeyedCoProcessFunction",
    "KeyedContext",
    "KeyedProcessFunction",
    "ListState",
    "LookupFailed",
    "MapFunction",
    "MapState",
    "Param",
    "SideOutput",
    "Subtask",
    "Timed",
    "Timer",
    "Timestamp",
    "Unchanged",
    "ValueState",
    "Window",
    "f32",
    "i16",
    "i32",
    "i8",
    "u16",
    "u32",
    "u64",
    "u8",
]
