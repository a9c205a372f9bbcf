"""Graphs, partitioning, order and back-pressure."""

import signal
import time
from collections import Counter

import pytest

from harness import events, eventually


def numbers(count):
    return [{"k": f"k{n % 13}", "n": n} for n in range(count)]


def test_a_filter_passes_records_with_their_own_bytes(job):
    kept = '{"n":  2, "unread": [1.50, "\\u00e9"]}\n'
    assert job.source('{"n": 1}\n' + kept).operator("keep", params={"every": 2}).run().text == kept


def test_fan_out_side_output_and_union(job):
    job.source(numbers(1000)).operator("route").sink("even", url="even.jsonl").sink("copy", input="in", url="copy/")
    assert job.sink(input=["route.odd", "route"]).results() == numbers(1000)
    assert job.records("even.jsonl") == numbers(1000)[::2]
    assert job.records("copy") == numbers(1000)


def test_a_union_of_sources_keeps_the_order_of_each(job):
    job.source([{"k": "a", "n": n} for n in range(20_000)], "a").source([{"k": "b", "n": 0}] * 9000, "b")
    records = job.operator("number", input=["a", "b"], key_by="k").run().records
    assert [(it["n"], it["count"]) for it in records if it["k"] == "a"] == [(n, n + 1) for n in range(20_000)]
    assert len(records) == 29_000


def test_a_key_keeps_its_source_order_through_fan_out_and_two_exchanges(job):
    job.source(numbers(10_000)).operator("explode", partition="rebalance", params={"times": 5})
    job.operator("first", function="number", key_by="k").operator("rekey").operator("number")
    assert [(it["n"], it["count"]) for it in job.results()] == [(n, n // 7 + 1) for n in range(50_000)]


def test_a_key_of_several_fields_one_of_them_nested(job):
    job.source([{"a": a, "b": {"c": c}} for a, c in [("x", 1), ("x", 2), ("y", 1), ("x", 1)]])
    job.operator("number-pairs", key_by=["a", "b.c"])
    assert job.results() == [["x", 1, 1], ["x", 2, 1], ["y", 1, 1], ["x", 1, 2]]


def test_a_key_need_not_be_a_field_of_the_function(job):
    job.source([{"n": 0, "user": user} for user in "aba"]).operator("number", key_by="user")
    assert [it["count"] for it in job.results()] == [1, 1, 2]


def test_rebalance_spreads_records_evenly(job):
    records = job.source(numbers(900)).operator("locate", partition="rebalance").run(p=3).records
    assert Counter(map(tuple, records)) == {(0, 3): 300, (1, 3): 300, (2, 3): 300}


def test_parallelism_is_the_flag_or_else_the_job_file(job):
    job.source(numbers(1)).operator("locate").run()
    job.write("five.toml", "parallelism = 5\n" + job.read("job.toml"))
    assert job.run("five.toml", p=None).records[0][1] == 5
    assert job.run("five.toml", p=2).records[0][1] == 2


def test_a_hot_key_keeps_its_order_and_shows_in_the_summary(job):
    job.source([{"k": "hot" if n % 10 else f"k{n}", "n": n} for n in range(50_000)])
    outcome = job.operator("number", key_by="k").run(p=4)
    assert [it["count"] for it in outcome.records if it["k"] == "hot"] == list(range(1, 45_001))
    assert "% on subtask" in outcome.said
    assert 'warn: number: the key "hot" has about ' in outcome.said


def test_memory_stays_bounded_behind_a_sink_that_is_not_read(job):
    job.source(f'{{"k": "{"x" * 200}", "n": 1}}\n' * 300_000).operator("explode", params={"times": 20})
    running = job.operator("number", key_by="k").start(p=2, reads=False)
    time.sleep(3)
    assert running.process.poll() is None
    assert running.peak_memory_mb() < 150, "the whole output is 1,400 MB"


def test_a_lone_record_is_not_held_back(job):
    running = job.source().operator("number", key_by="k").start()
    for count in (1, 2, 3):
        running.send({"k": "a", "n": 0})
        assert running.take() == [{"k": "a", "n": 0, "count": count}]
    assert running.finish() == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_commits_what_has_been_read(job, how):
    running = job.source().sink().sink("kept", url="kept/").start()
    running.send(*events(("a", 1), ("b", 2)))
    running.take(2)
    running.stop(how)
    assert job.records("kept") == events(("a", 1), ("b", 2))
    assert "was stopped" in running.said


def test_a_closed_standard_output_ends_the_job(job):
    running = job.source(numbers(100_000)).start(reads=False)
    running.process.stdout.close()
    assert eventually(running.process.poll) == 1
    running.says("standard output")
