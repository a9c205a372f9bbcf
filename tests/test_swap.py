"""Hot swaps and rollbacks."""

import copy
import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from itertools import groupby

import pytest

from harness import events, eventually
from serving import footprint

GONE = (OSError, HTTPException)


def serve(server, function, **keys):
    server.job.source(url="http:", **keys.pop("source", {})).operator("op", function=function, **keys)
    server.put()
    return server


def counter(server):
    server.upload("counter", "counter_v1"), server.upload("counter", "counter_v2")
    server.job.source(url="http:").operator("op", component="counter@1", key_by="key")
    server.put()


class Load(threading.Thread):
    """Sends numbered events, and each request again until it is acknowledged."""

    def __init__(self, server):
        super().__init__(daemon=True)
        self.server, self.sent, self.goes_on = server, 0, True
        self.start()

    def run(self):
        while self.goes_on:
            batch = [{"key": n % 50, "value": n} for n in range(self.sent, self.sent + 100)]
            while True:
                with suppress(*GONE):
                    self.server.send(batch, Idempotency_Key=str(self.sent))
                    break
                time.sleep(0.01)
            self.sent += 100
            time.sleep(0.002)

    def finish(self):
        self.goes_on = False
        self.join()
        records, counts = self.server.output(self.sent), Counter()
        assert [it["value"] for it in records] == list(range(self.sent))
        for record in records:
            counts[record["key"]] += 1
            assert record["count"] == counts[record["key"]]
        return records


def test_200_swaps_under_load_with_kills_among_them(server):
    counter(server)
    load, chance, version, cuts = Load(server), random.Random(4), 1, 0
    for swap in range(200):
        pid, wanted, killer = server.until("running")["pid"], 3 - version, None
        if swap % 5 == 4:
            victim = chance.choice([pid, server.process.pid])
            (killer := threading.Timer(chance.random() * 0.03, os.kill, [victim, signal.SIGKILL])).start()
        is_acknowledged = False
        with suppress(*GONE):
            is_acknowledged = (
                server.open("PUT", "/v1/jobs/j/operators/op/component", {"component": f"counter@{wanted}"}).status
                == 200
            )
        if killer:
            killer.join()
            if victim != pid:
                server.process.wait()
                server.start()
            eventually(lambda: server.get()["pid"] != pid)  # noqa: B023
        found = int(server.until("running")["components"]["op"][-1])
        assert found == wanted or (killer and not is_acknowledged)
        version, cuts = found, cuts + (found == wanted)
    records = load.finish()
    assert cuts / 4 < len(list(groupby(it["version"] for it in records))) <= cuts + 1
    assert server.get()["revision"] == cuts + 1
    server.swap(component="counter@2")
    own = [it for it in records if it["key"] == 7]
    assert server.state(7)["state"] == {
        "tally": {"count": len(own), "sum": sum(it["value"] for it in own if it["version"] == 2)}
    }


def test_memory_and_descriptors_are_flat_after_1000_swaps(server):
    counter(server)
    pids, seen = (server.process.pid, server.get()["pid"]), []
    for swap in range(1200):
        server.send([{"key": n, "value": swap} for n in range(10)])
        assert server.swap(component=f"counter@{2 - swap % 2}")["action"] == "swap"
        if swap in (199, 1199):
            server.state(0)
            seen.append([footprint(pid) for pid in pids])
    for (memory, descriptors, mappings), after in zip(*seen):
        assert after[0] < memory + 10 and after[1] <= descriptors + 2 and after[2] <= mappings + 40, seen
    assert len(server.get("/history")) == 100


def test_swaps_that_race_are_put_in_order(server):
    serve(server, "greet", params={"greeting": "start"})
    with ThreadPoolExecutor(8) as pool:
        revisions = list(pool.map(lambda n: server.swap(params={"greeting": str(n)})["revision"], range(24)))
    assert sorted(revisions) == list(range(2, 26))
    server.send(events(("a", 1)))
    assert server.output(1) == [f"{revisions.index(25)} a!"]


class Ledger:
    """What `ledger-narrow` and `ledger-wide` emit, if nothing that either stored is ever lost."""

    def __init__(self):
        self.rules = {}
        self.keys = defaultdict(lambda: {"total": None, "items": [], "parts": {}, "seen": []})

    def plus(self, entry, n, wide):
        return {"count": (entry or {}).get("count", 0) + 1, "sum": (entry or {}).get("sum", 0) + n * wide}

    def rule(self, k, n, wide):
        self.rules[k] = self.plus(self.rules.get(k), n, wide)

    def event(self, k, n, wide):
        own = self.keys[k]
        if n % 7 == 0:
            own["items"], own["parts"] = [], {}
        own["total"] = self.plus(own["total"], n, wide)
        own["items"].append(self.plus(None, n, wide))
        own["parts"][n % 3] = self.plus(own["parts"].get(n % 3), n, wide)
        more = [*own["seen"][-1:], *own["seen"], n] if wide else []
        own["seen"] += [n] * wide

        def shown(entry):
            return entry and (copy.copy(entry) if wide else {"count": entry["count"]})

        parts = [[rest, shown(part)] for rest, part in sorted(own["parts"].items())]
        return [n, shown(own["total"]), list(map(shown, own["items"])), parts, shown(self.rules.get(k)), more]


@pytest.mark.parametrize(("seed", "memory"), [(1, "1 GiB"), (2, "1 KiB"), (3, "20 KiB")])
def test_every_kind_of_state_carries_over_and_a_rollback_finds_its_fields(server, seed, memory):
    job, chance, ledger, expected, wide = server.job, random.Random(seed), Ledger(), [], False
    job.source(name="rules", url="http:").source(url="http:")
    job.operator("op", function="ledger-narrow", key_by="k", broadcast="rules")
    server.put(top=f'state_memory = "{memory}"')
    for _ in range(60):
        for k, n in ((f"k{chance.randrange(60)}", chance.randrange(100)) for _ in range(3)):
            server.send(events((k, n)), "rules")
            ledger.rule(k, n, wide)
        server.until("running")
        server.get("/operators/op/broadcast")
        batch = [(f"k{chance.randrange(60)}", chance.randrange(100)) for _ in range(chance.randrange(60))]
        server.send(events(*batch))
        expected += [ledger.event(k, n, wide) for k, n in batch]
        assert server.output(len(expected)) == expected
        server.get("/operators/op/broadcast")
        if (move := chance.randrange(8)) == 0:
            server.kill_job()
        elif move == 1:
            server.post("/rescale", {"parallelism": chance.randint(1, 4)})
        else:
            wide = not wide
            assert server.swap(function="ledger-wide" if wide else "ledger-narrow")["action"] == "swap"


def test_timers_and_windows_carry_over(server):
    server.job.source(url="http:", event_time="n").operator("op", function="alarm", key_by="k").sink(url="out/")
    server.job.operator("sum", function="total", input="in", key_by="k", window={"tumbling": "1s"}, drop="late")
    server.job.sink("sums", url="sums/")
    server.put()
    server.send([{"k": "a", "n": 3, "set": [500]}])
    assert server.state("a")["timers"] == [{"clock": "event", "time": "1970-01-01T00:00:00.5Z"}]
    assert server.state("a", "sum")["windows"] == [
        {"start": "1970-01-01T00:00:00Z", "end": "1970-01-01T00:00:01Z", "value": 3}
    ]
    pid = server.get()["pid"]
    server.swap(params={"again": 1000}), server.swap(operator="sum", function="total-migrated")
    server.send([{"k": "a", "n": 2000}])
    assert (server.output(2), server.output(1, "sums"), server.get()["pid"]) == (["a 500", "a 1500"], [3.5], pid)


def test_pending_lookups_are_read_and_asked_again(server):
    server.job.sql("CREATE TABLE customers (id, name); INSERT INTO customers VALUES ('B', 'Bea')")
    patience = {"retry_on_empty": True, "retries": 10**6, "max_retry_delay": "20ms", "timeout": "1h"}
    server.job.lookup(query="SELECT name FROM customers WHERE id = ?", **patience)
    serve(server, "customer", lookup="db")
    server.send([{"k": k, "n": 1, "place": place} for k, place in [("A", "Oslo"), ("B", "Lima")]])
    eventually(lambda: server.get()["stats"]["operators"][0]["lookups"]["pending"] >= 2)
    assert server.swap(function="visitor")["action"] == "swap"
    server.job.sql("INSERT INTO customers VALUES ('A', 'Al')")
    assert server.output(2) == ["Al in Oslo", "Bea in Lima"]
    assert server.metrics()['penstock_lookup_latency_seconds_count{job_name="j",operator="op"}'] >= 2


def test_operators_that_change_together_swap_at_one_cut(server):
    job = server.job.source(url="http:").operator("keep").operator("greet", params={"greeting": "hi"})
    server.put()
    server.send(events(("a", 1), ("b", 2)))
    job.operator("keep", input="in", params={"every": 2}).operator("greet", params={"greeting": "ho"})
    assert server.put("?dry_run=true")["action"] == "swap" and server.get()["revision"] == 1
    assert [server.put()["action"] for _ in range(2)] == ["swap", "none"]
    server.send(events(("a", 1), ("b", 2)))
    assert server.output(3) == ["hi a!", "hi b!", "ho b!"]


@pytest.mark.parametrize(
    ("swap", "status", "cause"),
    [
        ({"component": "test-functions@9"}, 422, "the latest version is 1"),
        ({"component": "."}, 422, "a server runs only what has been uploaded"),
        ({"function": "numbr"}, 422, "did you mean `number`?"),
        ({"function": "alert"}, 422, "`op` needs `broadcast`"),
        ({"params": {"x": 1}}, 422, "unknown key `x`"),
        ({"function": "remember"}, 409, "`op.count`: the function no longer has it"),
        ({"function": "sloppy", "params": {"shy": 2}}, 409, "`op` failed to open: not here"),
        ({"component": "even-keys", "function": "totals"}, 409, "`op.count`: the function no longer has it"),
        ({}, 422, "expected a `component`"),
    ],
)
def test_the_old_version_never_stops_for_a_swap_that_is_refused(server, swap, status, cause):
    server.upload("even-keys")
    before = serve(server, "number", key_by="k").get()
    server.send(events(("a", 1)))
    assert cause in server.swap(status=status, **swap)
    server.send(events(("a", 2)))
    assert [it["count"] for it in server.output(2)] == [1, 2]
    assert [server.get()[key] for key in ("pid", "revision")] == [before["pid"], 1]


def test_a_version_that_could_not_read_the_input_needs_force(server):
    serve(server, "keep").send(events(("a", 1)))
    assert "could not read the latest record of `in`" in server.swap(status=409, function="people")
    assert server.swap("?force=true", function="people")["action"] == "swap"


def test_a_csv_sink_keeps_its_columns(server):
    server.job.source(url="http:").operator("op", function="number", key_by="k").sink(url="out.csv")
    server.put()
    assert "the sink `out` would have other columns" in server.swap(status=409, function="sloppy")


def test_state_is_dropped_only_when_that_is_allowed(server):
    serve(server, "number", key_by="k").send(events(("a", 1)))
    assert server.swap("?drop_state=op.count", function="remember")["action"] == "swap"
    server.post("/rollback")
    server.send(events(("a", 2)))
    assert [it["count"] for it in server.output(2)] == [1, 1]


def test_a_rollback_is_a_new_swap(server):
    serve(server, "greet", params={"greeting": "hi"})
    assert "no earlier revision" in server.post("/rollback", status=409)
    server.swap(params={"greeting": "ho", "marks": 2}), server.swap(params={"marks": None})
    server.send(events(("a", 1)))
    server.post("/rescale", {"parallelism": 2}), server.post("/rollback"), server.send(events(("b", 1)))
    assert server.post("/rollback", {"to": 1})["action"] == "swap"
    server.send(events(("c", 1)))
    assert (server.output(3), server.get()["parallelism"]) == (["ho a!", "ho b!!", "hi c!"], 2)
    causes = [it["cause"] for it in reversed(server.get("/history"))]
    assert causes == ["created", "swap", "swap", "rescale", "rollback", "rollback"]


def test_a_version_that_fails_soon_is_rolled_back(server):
    serve(server, "number", key_by="k").swap(function="sloppy")
    server.send(events(("a", 1), ("a", 13), ("a", 2)))
    assert [it["count"] for it in server.output(3)] == [1, 2, 3]
    job = server.until("running")
    assert "revision 2 failed soon after its swap" in job["rolled_back"] and "unlucky" in job["rolled_back"]
    assert job["definition"]["operator"]["op"]["function"] == "number"
    assert "revision 2 failed and has been rolled back" in server.post("/rollback", status=409)
    assert server.get("/history")[1]["detail"] == "op.function = sloppy"

    server.swap("?rollback_within=0s", function="sloppy")
    server.send(events(("a", 13)))
    assert "unlucky" in server.until("failed")["error"]
    assert server.post("/rollback")["action"] == "restart"
    assert server.output(4)[-1]["count"] == 4


def test_a_migration_is_tried_first_and_bars_the_way_back(server):
    server.job.source(url="http:").operator("op", function="tally", key_by="k")
    server.put(every="1h"), server.send(events(("a", 1), ("b", 1), ("b", 1), ("b", 1)))
    assert '`tally` of key "b": its migration failed: 3 is too many' in server.swap(
        status=409, function="tally-migrated"
    )
    server.call("DELETE", "/v1/jobs/j")
    server.job.sink(url="again/")
    server.put(), server.send(events(("a", 1), ("b", 1)))
    assert server.swap(function="tally-migrated")["action"] == "swap"
    server.send(events(("a", 1)))
    assert server.output(3, "again")[-1] == [{"count": 1, "note": 3}, {"count": 2, "note": 3}]
    assert "a migration has made it {count: u32, note: u32}" in server.post("/rollback", status=409)
    # This version lacks the migration that `b` still needs, so the running one converts it first.
    server.swap(function="tally-retyped")
    server.send(events(("b", 1)))
    assert server.output(4, "again")[-1] == [{"count": 1, "note": 3}, {"count": 2, "note": 3}]


def test_a_rollback_is_refused_if_a_value_lacks_a_field_that_it_needs(server):
    serve(server, "tally", key_by="k").send(events(("a", 1)))
    server.swap(function="tally-removed"), server.send(events(("b", 1))), server.state("b")
    assert 'of key "b": it has no `note`' in server.post("/rollback", status=409)


def test_a_paused_job_takes_a_swap_up_when_it_resumes(server):
    serve(server, "tally", key_by="k").send(events(("a", 1)))
    server.post("/pause"), server.send(events(("a", 1)))
    assert "neither optional nor has a default" in server.swap(status=409, function="tally-required")
    assert server.swap(function="tally-added")["action"] == "store"
    assert server.state("a")["state"]["tally"]["defaulted"] == 7
    server.post("/resume")
    assert server.output(2)[-1][-1] == {"extra": None, "note": "old", "count": 2, "defaulted": 7}


def test_a_record_that_waited_through_a_swap_is_not_late_after_a_restart(server):
    server.job.sql("CREATE TABLE customers (id, name)")
    patience = {"retry_on_empty": True, "retries": 10**6, "max_retry_delay": "20ms", "timeout": "1h"}
    job = server.job.lookup(query="SELECT name FROM customers WHERE id = ?", **patience).source(
        url="http:", event_time="n"
    )
    job.operator("op", function="customer", lookup="db").operator(
        "total", key_by="k", window={"tumbling": "1s"}, drop="late"
    )
    server.put(), server.send(events(("A", 1), ("A", 5000)))
    job.nodes["op"][1]["limits"] = {"time": "9s"}
    assert server.put()["action"] == "swap"
    server.post("/pause"), job.sql("INSERT INTO customers VALUES ('A', 'Al')"), server.post("/resume")
    assert server.output(1) == [1]
