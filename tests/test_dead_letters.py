"""Faults that stay with their record."""

import base64
import json

import pytest

from harness import STATE, events, eventually, jsonl
from test_sandbox import FAULTS, faulty

LETTERS = {"on_error": "dead-letter"}


def with_letters(job, *nodes):
    return job.sink().sink("letters", input=[f"{node}.errors" for node in nodes], url="letters.jsonl")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_record_leaves_no_effects_and_its_neighbours_are_processed_once(job, fault):
    bad = (1, 700, 701, 1000) if fault != "loop" else (700,)
    outcome = with_letters(faulty(job, lambda n: fault if n in bad else "", **LETTERS), "faulty").run()
    good = [n for n in range(1, 1001) if n not in bad]
    assert outcome.records == [[n, count, count] for count, n in enumerate(good, 1)]
    letters = job.records("letters.jsonl")
    assert [it["position"] for it in letters] == [f"in.jsonl, line {n}" for n in bad]
    assert [json.loads(it["record"])["n"] for it in letters] == list(bad)
    assert FAULTS[fault] in letters[bad.index(700)]["reason"]
    assert f"{len(bad)} to errors" in outcome.said


def test_a_job_that_failed_goes_on_with_dead_letters(job):
    job.source([{"k": "a", "n": n, "fault": "panic" if n == 30_000 else ""} for n in range(1, 40_000)])
    job.operator("faulty", key_by="k").sink(url="out/")
    assert "line 30000" in job.failure("--state-dir=state", "--checkpoint-every=0ms")
    job.operator("faulty", input="in", key_by="k", **LETTERS).sink("letters", input="faulty.errors")
    assert len(job.run(*STATE).records) == 1
    assert [count for _, count, _ in job.records("out")] == list(range(1, 39_999))


BAD_LINES = b'{"k": "a", "n": 1}\n{"k": \n{"k": "a", "n": "x"}\n{"k": "caf\xe9", "n": 1}\n{"k": "a", "n": 2}\n'


def test_a_source_takes_each_record_that_its_readers_cannot_decode_once(job):
    job.source(BAD_LINES, **LETTERS).operator("keep", drop="main").operator("number", input="in", key_by="k")
    with_letters(job, "in").sink("copy", input="in", url="copy.jsonl")
    assert [it["count"] for it in job.results()] == [1, 2]
    letters = job.records("letters.jsonl")
    assert [(it["node"], it["position"][-1]) for it in letters] == [("in", "2"), ("in", "3"), ("in", "4")]
    assert "field `n`" in letters[1]["reason"]
    assert base64.b64decode(letters[2]["bytes"]) == BAD_LINES.splitlines()[3]
    assert len(job.records("copy.jsonl")) == 3


@pytest.mark.parametrize("keys", [{"function": "keep"}, {"function": "number", "key_by": "k"}])
def test_an_operator_takes_the_records_that_it_cannot_decode(job, keys):
    with_letters(job.source(BAD_LINES).operator("op", **keys, **LETTERS), "op")
    assert [it["n"] for it in job.results()] == [1, 2]
    assert [it["position"][-1] for it in job.records("letters.jsonl")] == ["2", "3", "4"]


def test_a_broadcast_change_that_fails_is_undone_on_every_subtask(job):
    job.source(jsonl(events(("a", 1), ("a", -1), ("b", -3), ("c", 3))) + "junk\n", "rules", follow=True)
    job.source(events(*((key, 0) for key in "abc" * 8)))
    with_letters(job.operator("picky", broadcast="rules", partition="rebalance", **LETTERS), "picky")
    outcome = job.run(p=8)
    assert outcome.records == [1, None, 3] * 8
    assert [it["position"][-1] for it in job.records("letters.jsonl")] == ["2", "3", "5"]
    assert "2 changes" in outcome.said


def test_subtasks_that_would_diverge_stop_the_job(job):
    job.source(events(("a", -2)), "rules").source(events(("a", 0)))
    outcome = with_letters(job.operator("picky", broadcast="rules", **LETTERS), "picky").run(status=1)
    assert "its subtasks did not handle a broadcast change alike" in outcome.said
    assert outcome.text == ""


def test_an_update_that_does_not_decode_is_no_delete(job):
    changes = [(1, "+I"), (1, "-U"), ("x", "+U")]
    job.source([{"k": "a", "n": n, "op": op} for n, op in changes], "rules", change_field="op", **LETTERS)
    with_letters(job.source([{}]).operator("mirror", broadcast="rules"), "rules")
    assert job.run(p=1).records == ["insert a=1", "subtask 0 has a=1"]


def test_a_timer_that_fails_is_a_dead_letter(job):
    job.source([{"k": "a", "n": 10, "t": 47}], event_time="t").operator("scripted", key_by="k", **LETTERS)
    assert len(with_letters(job, "scripted").results()) == 1
    assert job.records("letters.jsonl")[0]["position"] == 'the timer for 1970-01-01T00:00:00.058Z, of key "a"'


def test_a_window_is_as_if_its_failed_records_had_not_come(job):
    job.source(events(("a", 1), ("a", 13), ("b", 13), ("c", 100)), event_time="n")
    job.operator("picky-sum", key_by="k", window={"tumbling": "1s"}, drop="late", **LETTERS)
    assert with_letters(job, "picky-sum").results() == [1]
    assert [it["position"][:16] for it in job.records("letters.jsonl")] == [
        "in.jsonl, line 2",
        "in.jsonl, line 3",
        "the window from ",
    ]


def test_either_half_of_a_lookup_can_fail(job):
    job.sql("CREATE TABLE customers (id, name)")
    job.source(events(("a", 1), ("a", -1), ("a", -2), ("a", 2))).lookup(query="SELECT name FROM customers WHERE id = ?")
    assert [it["n"] for it in with_letters(job.operator("customer", lookup="db", **LETTERS), "customer").results()] == [
        1,
        2,
    ]
    assert len(job.records("letters.jsonl")) == 2


def test_dead_letters_must_lead_to_a_sink(job):
    assert "`in.errors` leads nowhere" in job.source([], **LETTERS).errors()
    job.source([]).operator("keep", drop="errors", **LETTERS).sink()
    assert "dead letters cannot be dropped" in job.errors()
    job.operator("keep", input="in").sink("letters", input="keep.errors")
    assert 'it needs `on_error = "dead-letter"`' in job.errors()


def test_subtasks_whose_calls_differ_in_size_still_agree(job):
    job.source("", "rules", follow=True).source()
    running = with_letters(job.operator("picky", broadcast="rules", key_by="k", **LETTERS), "picky").start(*STATE, p=2)
    running.send(*events(("a", 0)) * 200)
    running.take(200)
    job.append("rules.jsonl", *events(("b", -1), *((f"k{n}", n) for n in range(30))))
    eventually(lambda: job.read("letters.jsonl") or running.process.poll())
    running.finish()


def test_a_record_that_fails_in_several_windows_is_one_dead_letter(job):
    job.source(events(("a", 13)), event_time="n")
    job.operator("picky-sum", key_by="k", window={"sliding": "3s", "every": "1s"}, drop="late", **LETTERS)
    assert with_letters(job, "picky-sum").results() == []
    assert len(job.records("letters.jsonl")) == 1


def test_sessions_that_cannot_be_merged_stop_the_job(job):
    records = [{"k": "a", "n": n, "t": t} for n, t in [(1, 0), (6, 1800), (7, 1801), (2, 900)]]
    job.source(records, event_time="t", disorder="1h")
    job.operator("picky-sum", key_by="k", window={"session": "1s"}, drop="late", **LETTERS)
    assert "unlucky" in with_letters(job, "picky-sum").failure()
