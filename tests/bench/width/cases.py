"""The table of cases, and the inputs that they read."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from runs import Run

from . import broadcast, data, lookup, served, shapes, starts, systems
from .data import COPIES, OVERLAP, SILENCE_MS, SLIDE_MS, Data, distinct, repeated, uniform
from .jobs import TOTALS, FromFiles, each_once, function, steps
from .lookup import SUBTASKS, allowed


class Case(NamedTuple):
    name: str
    large: int
    run: Callable[[int], Run]
    unit: str = "records"
    scales: bool = True

    def sizes(self, scale: float) -> tuple[int, int]:
        small = COPIES * max(1, round(self.large * (scale if self.scales else 1) / 10 / COPIES))
        return small, 10 * small

    def matches(self, text: str) -> bool:
        return text.lower() in self.name.lower()


M = 1_000_000
USERS = uniform(10_000)

SMALL = repeated("small", shapes.small, USERS)
WIDE = repeated("wide", shapes.wide, USERS)
NESTED = repeated("nested", shapes.nested, USERS)
DOCUMENTS = repeated("documents", shapes.document, USERS)
SHUFFLED = repeated("shuffled", shapes.shuffled, USERS)
CSV = repeated("csv", shapes.csv, USERS, shapes.SALE_HEADER)
UNTYPED = repeated("untyped", shapes.untyped, USERS)
ZIPF = repeated("zipf", shapes.small, data.zipf)
LONG_KEYS = repeated("long-keys", shapes.long_key, uniform(100_000))
PURCHASES = repeated("purchases", shapes.small, data.products)
NEW_KEYS = distinct("new-keys", '{"key":%d,"value":%d,"time":%d}\n')
ONE_KEY = distinct("one-key", '{"key":1,"id":%d,"value":%d,"time":%d}\n')
CLICKS = Data("clicks", data.clicks)


def keyed(records: Data, name: str) -> FromFiles:
    return FromFiles(records, [function(name, key_by="key")])


def held(records: Data, name: str) -> FromFiles:
    """Nothing comes due before the input ends, so the state is then all there at once."""
    return FromFiles(records, [function(name, key_by="key")], each_once, event_time=True)


SLIDING = FromFiles(
    CLICKS,
    [
        function(
            "sum", key_by="key", drop="late", window={"sliding": f"{OVERLAP * SLIDE_MS}ms", "every": f"{SLIDE_MS}ms"}
        )
    ],
    lambda facts: (facts.windows, OVERLAP * facts.values),
    event_time=True,
)
SESSIONS = FromFiles(
    CLICKS,
    [function("sum", key_by="key", drop="late", window={"session": f"{SILENCE_MS}ms"})],
    lambda facts: (facts.sessions, facts.values),
    event_time=True,
)

CASES = [
    Case("Small records, to compare with", 15 * M, FromFiles(SMALL, [TOTALS])),
    Case("Wide records: 200 fields, two of them read", M, FromFiles(WIDE, [TOTALS])),
    Case("Nested records", 3 * M, FromFiles(NESTED, [function("orders", key_by="customer.id")])),
    Case("100 KB records", 30_000, keyed(DOCUMENTS, "documents")),
    Case("Eight fields, in another order in each record", 5 * M, keyed(SHUFFLED, "sales")),
    Case("CSV: eight columns, some quoted", 8 * M, keyed(CSV, "sales")),
    Case("Untyped JSON, read and written as a map", 2 * M, keyed(UNTYPED, "untyped")),
    Case("Zipf keys", 15 * M, FromFiles(ZIPF, [TOTALS])),
    Case("Long keys: 200 bytes", 6 * M, FromFiles(LONG_KEYS, [TOTALS | {"key_by": "url"}])),
    Case("Many keys", 20 * M, FromFiles(NEW_KEYS, [TOTALS], each_once), "keys"),
    Case("A list under one key", M, held(ONE_KEY, "day-list"), "entries"),
    Case("A map under one key", M, held(ONE_KEY, "day-map"), "entries"),
    Case("Timers, all pending at once", 10 * M, held(NEW_KEYS, "remind"), "timers"),
    Case(f"Sliding windows: {OVERLAP} for each record", 5 * M, SLIDING),
    Case("Session windows", 5 * M, SESSIONS),
    Case(
        f"A broadcast table: {broadcast.CHANGES_A_SECOND:,} changes a second, {COPIES} records for each row",
        M,
        partial(broadcast.changing, PURCHASES),
        "rows",
    ),
    Case("A chain of ten operators", 5 * M, FromFiles(SMALL, steps(10), lambda it: (it.records, 10 * it.values))),
    Case("64 Kafka partitions", 5 * M, partial(systems.partitions, 64, SMALL)),
    Case(
        f"HTTP lookups of 50 ms: the default `capacity` allows {allowed(30 * SUBTASKS)}",
        3000,
        partial(lookup.slow_service, {}, SMALL),
    ),
    Case(
        f"HTTP lookups of 50 ms: a `capacity` of 200 allows {allowed(200 * SUBTASKS)}",
        20_000,
        partial(lookup.slow_service, {"capacity": 200}, SMALL),
    ),
    Case("A snapshot of a MariaDB table", 10 * M, systems.snapshot, "rows"),
    Case("A restore", 10 * M, partial(starts.restore, NEW_KEYS), "keys"),
    Case("A rescale, until the job runs again", 10 * M, partial(served.rescale, NEW_KEYS), "keys"),
    Case("Start-up, for one record", 100, starts.start_up, "operators", scales=False),
    Case("A served job from files", 15 * M, partial(served.from_files, SMALL)),
    Case(
        f"HTTP ingest: {served.CLIENTS} clients, {served.LINES:,} lines a request", 5 * M, partial(served.ingest, SMALL)
    ),
    Case("A SQL sink: PostgreSQL", M, partial(systems.sql_sink, SMALL)),
]
