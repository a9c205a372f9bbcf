"""Broadcast inputs and the gate."""

import pytest

from harness import events, eventually, jsonl

TABLE = {"url": "sqlite:tables.db", "table": "limits"}


def test_events_wait_for_rules_that_come_late(job):
    rules = job.pipe("rules.pipe")
    job.source(name="rules", url="rules.pipe").source(events(("a", 150)))
    running = job.operator("alert", key_by="k", broadcast="rules").start()
    running.says("`alert` is waiting for its broadcast input: source `rules` has not finished loading")
    rules.write(jsonl(events(("a", 100))))
    rules.close()
    assert running.end() == ["150 is over 100"]


@pytest.mark.parametrize("rules", [{"content": ""}, {"content": "", "follow": True}, TABLE, {**TABLE, "follow": True}])
def test_an_empty_table_opens_the_gate(job, rules):
    job.sql("CREATE TABLE limits (k TEXT, n INTEGER)")
    job.source(name="rules", **rules).source(events(("a", 1))).operator("alert", key_by="k", broadcast="rules")
    assert job.results() == ["a has no limit"]


def test_completion_passes_through_operators(job):
    job.source([{"k": f"k{n}", "n": n} for n in range(50_000)], "rules", follow=True)
    job.operator("keep", params={"every": 2}).operator("number", key_by="k")
    job.source(events(("k49998", 50_000), ("k49999", 0))).operator("alert", key_by="k", broadcast="number")
    assert job.results() == ["50000 is over 49998", "k49999 has no limit"]


def test_the_gate_times_out_with_the_reason(job):
    job.source(name="rules").source(events(("a", 1)))
    running = job.operator("alert", key_by="k", broadcast="rules", gate_timeout="200ms").start()
    assert running.end(status=1) == []
    assert "`alert` waited 200ms for its broadcast input: source `rules` has not finished loading" in running.said


def test_the_gate_can_be_turned_off(job):
    job.source(name="rules").source(events(("a", 1)), follow=True)
    running = job.operator("alert", key_by="k", broadcast="rules", gate=False).start()
    assert running.take() == ["a has no limit"]


def test_a_gate_that_could_never_open_is_refused(job):
    job.source([]).operator("keep").operator("alert", input="in", key_by="k", broadcast="keep")
    assert "the gate of `alert` could never open" in job.errors()


def test_two_gates_that_wait_for_each_other_are_refused(job):
    job.source([], "a").source([], "b").operator("one", function="mirror", input="a", broadcast="b")
    job.operator("two", function="mirror", input="b", broadcast="a").sink(input=["one", "two"])
    assert "could never open" in job.errors()


def test_rules_do_not_hold_back_event_time(job):
    job.source(events(("a", 0)), "rules", follow=True, event_time="n").source(event_time="n")
    running = job.operator("alert", key_by="k", broadcast="rules", params={"timer": True}).start()
    running.send(*events(("a", 1), ("a", 100)))
    assert running.take(3) == ["1 is over 0", "100 is over 0", "timer"]


def test_rules_hold_back_event_time_when_asked_to(job):
    job.source(events(("a", 0)), "rules", follow=True, event_time="n").source(event_time="n")
    job.operator("alert", key_by="k", broadcast="rules", params={"timer": True}, broadcast_in_watermark=True)
    running = job.start()
    running.send(*events(("a", 1), ("a", 100)))
    running.take(2)
    running.send(*events(("a", 101)))
    assert running.take() == ["101 is over 0"]
    job.append("rules.jsonl", *events(("b", 70)))
    assert running.take() == ["timer"]


def test_every_subtask_applies_several_streams_in_one_order(job):
    job.source(events(("same", 1)) * 20_000, "one").source(events(("same", 2)) * 20_000, "two")
    job.source([{}] * 8).operator("mirror", broadcast=["one", "two"], partition="rebalance")
    outcome = job.run(p=8)
    changes, tables = outcome.records[:-8], outcome.records[-8:]
    assert sorted(tables) == [f"subtask {index} has {changes[-1].split()[1]}" for index in range(8)]
    assert len(changes) == 40_000
    assert "40,000 changes" in outcome.said


def test_a_field_says_what_kind_of_change_a_record_is(job):
    changes = [("a", 1, "insert"), ("b", 2, "+I"), ("a", 1, "-U"), ("a", 5, "+U"), ("b", 2, "d"), ("a", 6, "UPDATE")]
    job.source([{"k": k, "n": n, "op": op} for k, n, op in changes], "rules", change_field="op")
    assert job.source([{}]).operator("mirror", broadcast="rules").run(p=1).records == [
        "insert a=1",
        "insert b=2",
        "update a=5 from Some(1)",
        "delete b",
        "update a=6 from None",
        "subtask 0 has a=6",
    ]


def test_a_followed_table_sends_inserts_updates_and_deletes(job):
    job.sql("CREATE TABLE limits (k TEXT PRIMARY KEY, n INTEGER); INSERT INTO limits VALUES ('a', 1), ('b', 2)")
    job.source(name="rules", follow=True, poll_every="20ms", **TABLE)
    running = job.source().operator("mirror", broadcast="rules", partition="rebalance").start(p=2)
    assert running.take(2) == ["insert a=1", "insert b=2"]
    job.sql("BEGIN; UPDATE limits SET n = 5; DELETE FROM limits WHERE k = 'b'; INSERT INTO limits VALUES ('c', 3); END")
    assert running.take(3) == ["delete b", "update a=5 from Some(1)", "insert c=3"]
    running.send({}, {})
    assert sorted(running.finish()) == ["subtask 0 has a=5 c=3", "subtask 1 has a=5 c=3"]


def test_a_table_larger_than_the_guest_s_cache_is_read_as_it_changes(job):
    keys = [str(index).ljust(50_000) for index in range(400)]
    job.sql("CREATE TABLE limits (k TEXT PRIMARY KEY, n INTEGER)")
    job.sql("INSERT INTO limits VALUES " + ",".join(f"('{key}', 1)" for key in keys))
    job.source(name="rules", follow=True, poll_every="20ms", **TABLE)
    running = job.source().operator("alert", key_by="k", broadcast="rules").start(p=1)

    def alerts():
        running.send(*events(*((key, 9) for key in keys)))
        return set(running.take(len(keys)))

    assert alerts() == alerts() == {"9 is over 1"}
    job.sql("UPDATE limits SET n = 5")
    eventually(lambda: alerts() == {"9 is over 5"})


def test_tables_of_different_types(job):
    job.source(events(("a", 7)), "limits").source([{"k": "a", "name": "Ay"}], "people")
    job.source(events(("a", 0), ("b", 0))).operator("label", broadcast={"limits": "limits", "names": "people"})
    assert job.results() == ['Some("Ay") Some(7)', "None None"]


def test_the_broadcast_side_visits_every_key(job):
    job.source("", "rules", follow=True).source().sink("seen", url="seen.jsonl")
    running = job.operator("quota", key_by="k", broadcast="rules").start()
    running.send(*({"k": f"k{n}", "n": n} for n in range(5000)))
    eventually(lambda: job.read("seen.jsonl").count("\n") == 5000)
    job.append("rules.jsonl", *events(("", 999), ("", 997)))
    assert sorted(running.take(4000)) == [f"k{n} used {n} of 999" for n in range(1000, 5000)]
    assert sorted(running.take(2)) == ["k998 used 998 of 997", "k999 used 999 of 997"]
    assert running.finish() == []
