"""Savepoints, and jobs that have changed since their state was stored."""

import json

import pytest

from harness import STATE, events, eventually
from resuming import counting, counts, until


def savepoint(job, *arguments, status=0):
    return job.call("savepoint", *arguments, "--state-dir=state", status=status)


def test_a_savepoint_is_taken_listed_inspected_and_started_from(job):
    running = counting(job, events(("a", 1), ("a", 2)), follow=True).start(*STATE)
    eventually(lambda: len(counts(job)) == 2)
    savepoint(job, "take", "two")
    job.append("in.jsonl", *events(("a", 3)))
    eventually(lambda: len(counts(job)) == 3)
    running.stop()
    savepoint(job, "take", "three")
    assert [it["name"] for it in savepoint(job, "list").records] == ["two", "three"]
    number = job.stored("two")["operators"]["number"]
    assert number["states"] == {"count": {"kind": "value", "type": "u64", "entries": 1}}
    assert number["component"].startswith("sha256:")
    assert savepoint(job, "inspect", "two", "--operator=number").records == [{"key": "a", "state": "count", "value": 2}]

    ends = "--set=in.follow=false"
    assert "holds output from after the point" in job.failure(*STATE, ends, "--from-savepoint=two")
    assert savepoint(job, "inspect", "--operator=number").records[0]["value"] == 3
    for _ in range(2):
        job.run("--state-dir=fork", ends, "--from-savepoint=state/savepoints/two", "--set=out.url=forked/", p=8)
    assert counts(job, "forked") == [3]
    job.write("state/checkpoint", job.read("state/checkpoint")[:50])
    job.append("in.jsonl", *events(("a", 4)))
    job.run(*STATE, ends, "--from-savepoint=three")
    assert counts(job) == [1, 2, 3, 4]
    savepoint(job, "delete", "two")
    assert [it["name"] for it in savepoint(job, "list").records] == ["three"]


def test_wrong_savepoints(job):
    assert "state holds no checkpoint" in savepoint(job, "take", "x", status=1).said
    counting(job, []).run(*STATE)
    savepoint(job, "take", "first")
    assert "exists already" in savepoint(job, "take", "first", status=1).said
    assert "a savepoint's name is" in savepoint(job, "take", "../x", status=1).said
    assert "did you mean `first`?" in savepoint(job, "delete", "frist", status=1).said
    assert "state/savepoints/other holds no checkpoint" in job.failure(*STATE, "--from-savepoint=other")
    assert "needs a `--state-dir`" in job.run("--from-savepoint=first", status=2).said


def stopped(job, function, count=1, **keys):
    job.source([{"k": "a", "user": "u", "n": 1}] * count, event_time="n").sink("seen", url="seen/")
    until(job.operator("op", function=function, key_by="k", **keys).sink(url="out/"), count, out="seen")
    job.append("in.jsonl", {"k": "a", "user": "u", "n": 2})


@pytest.mark.parametrize(
    ("function", "fields"),
    [
        ("tally-added", {"note": "old", "extra": None, "defaulted": 7}),
        ("tally-removed", {}),
        ("tally-migrated", {"note": 3}),
    ],
)
def test_state_follows_its_type(job, function, fields):
    stopped(job, "tally")
    until(job, 2, f"--set=op.function={function}", p=2)
    job.append("in.jsonl", *events(("a", 3)))
    job.run(*STATE, f"--set=op.function={function}")
    assert job.records("out")[-1] == [{"count": count, **fields} for count in (1, 2, 3)]


def test_an_accumulator_is_migrated(job):
    stopped(job, "total", window={"tumbling": "1s"}, drop="late")
    job.run(*STATE, "--set=op.function=total-migrated")
    assert job.records("out") == [3.5]


def test_a_migration_that_fails_changes_nothing(job):
    stopped(job, "tally", 3)
    said = job.failure(*STATE, "--set=op.function=tally-migrated")
    assert 'cannot convert the state of `op`: `tally` of key "a": its migration failed: 3 is too many' in said
    job.run(*STATE)
    assert len(job.records("out")[-1]) == 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("op.function=tally-required", "`op.tally`: the new field `needed` is neither optional nor has a default"),
        ("op.function=tally-retyped", "`op.tally`: in `note`, string has become u32"),
        ("op.function=number", "`op.history`: the function no longer has it"),
        ("op.key_by=user", "`op`: its key has changed from string `k` to string `user`"),
    ],
)
def test_a_change_that_would_misread_state_is_refused_unless_it_is_dropped(job, change, cause):
    stopped(job, "tally")
    assert cause in job.run(*STATE, "--set", change, status=2).said
    assert len(job.records("out")) == 1
    job.run(*STATE, "--set", change, "--drop-state=op")
    assert json.dumps(job.records("out")[1]).count('"count": 1') == 1


def test_other_windows_are_refused(job):
    stopped(job, "total", window={"tumbling": "1s"}, drop="late")
    assert "`op`: its windows" in job.run(*STATE, "--set=op.window.tumbling=2s", status=2).said


def test_state_is_matched_by_name_and_dropped_only_when_it_must_be(job):
    until(counting(job, events(("a", 1))), 1)
    job.append("in.jsonl", *events(("a", 2)))
    job.operator("keep", input="in").operator("number", key_by="k")
    until(job, 2, "--drop-state=number")
    del job.nodes["keep"], job.nodes["number"]
    job.operator("renamed", function="number", input="in", key_by="k").sink(url="out/")
    assert "`number`: the job no longer has it; to drop its state, pass" in job.run(*STATE, status=2).said
    job.append("in.jsonl", *events(("a", 3)))
    job.run(*STATE, "--drop-state=number")
    assert counts(job) == [1, 2, 1]


def test_a_new_broadcast_state_is_not_left_empty(job):
    job.source(events(("a", 5)), "rules").source(events(("a", 0))).operator("picky", broadcast="rules")
    until(job.sink(url="out/"), 1)
    job.append("in.jsonl", *events(("a", 0)))
    job.operator("more", function="picky", input="in", broadcast="rules").sink("second")
    assert "`rules`: it must be read again from its start to fill `more.rows`" in job.run(*STATE, status=2).said
    assert job.run(*STATE, "--drop-state=rules").records == [5]


def test_a_new_ttl_applies_to_what_is_stored(job):
    stopped(job, "remember")
    job.write("in.jsonl", job.read("in.jsonl").splitlines(True)[0])
    running = job.start(*STATE, "--set=in.follow=true", "--set=op.ttl.all=1ms")
    eventually(lambda: job.stored()["operators"]["op"]["states"]["all"]["entries"] == 0)
    running.stop()
    assert job.stored()["operators"]["op"]["states"]["last"]["entries"] == 1


def test_other_files_in_a_state_folder_are_left_alone(job):
    counting(job, events(("a", 1))).run(*STATE)
    savepoint(job, "take", "first")
    for name in ("runs/results.csv", "lock", "checkpoint"):
        job.write(f"mine/{name}", "precious")
    options = "--state-dir=mine", "--from-savepoint=state/savepoints/first"
    assert "mine/checkpoint is not a checkpoint" in job.failure(*options)
    (job.folder / "mine/checkpoint").unlink()
    job.run(*options)
    assert job.read("mine/runs/results.csv") == job.read("mine/lock") == "precious"


def test_less_lateness_does_not_fire_a_window_again(job):
    stopped(job, "total", window={"tumbling": "1s", "allowed_lateness": "1h"}, drop="late")
    job.append("in.jsonl", *events(("a", 5000)))
    until(job, 1)
    job.run(*STATE, "--set=op.window.allowed_lateness=0s")
    assert job.records("out") == [3, 5000]


def test_new_input_for_a_finished_job_is_not_late(job):
    job.source(events(("a", 1)), event_time="n").operator("total", key_by="k", window={"tumbling": "1s"}, drop="late")
    job.run(*STATE)
    job.write("in.jsonl", events(("a", 5000)))
    assert job.run(*STATE, "--drop-state=in").records == [5000]


@pytest.mark.parametrize("change", ["rules.follow=true", "rules.table=other"])
def test_a_table_that_had_been_read_is_read_again_when_its_settings_change(job, change):
    job.sql("CREATE TABLE t (k PRIMARY KEY, n); INSERT INTO t VALUES ('a', 1); CREATE VIEW other AS SELECT * FROM t")
    job.source(name="rules", url="sqlite:tables.db", table="t").source(events(("a", 0)))
    until(job.operator("picky", broadcast="rules").sink(url="out/"), 1)
    job.sql("UPDATE t SET n = 2")
    job.append("in.jsonl", *events(("a", 0)))
    job.run(*STATE, "--set", change)
    assert job.records("out") == [1, 2]
