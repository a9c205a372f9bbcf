"""Watermarks, late records and timers."""

import time

import pytest

from harness import events, jsonl


def alarms(job, orders, **keys):
    content = None if orders is None else [{"k": "a", **order} for order in orders]
    return job.source(content, event_time="t").operator("alarm", key_by="k", **keys)


def test_timers_fire_in_order_once_the_watermark_reaches_them(job):
    alarms(job, [{"t": 0, "set": [30, 10, 20, 10, 99]}, {"t": 20, "say": "20"}, {"t": 21, "say": "21"}])
    assert job.results() == ["20", "a 10", "21", "a 20", "a 30 at the end", "a 99 at the end"]


def test_a_timer_can_be_deleted_and_belongs_to_its_key(job):
    alarms(job, [{"t": 0, "set": [5, 6]}, {"k": "b", "t": 0, "set": [5]}, {"t": 1, "delete": [5, 7]}, {"t": 9}])
    assert job.results() == ["b 5", "a 6"]


def test_a_timer_in_the_past_fires_before_the_next_record(job):
    alarms(job, [{"t": 50}, {"t": 50, "set": [5], "say": "set"}, {"t": 50, "say": "next"}])
    assert job.results() == ["set", "a 5", "next"]


def test_a_timer_that_sets_another_catches_up_with_the_watermark(job):
    outcome = alarms(job, [{"t": 0, "set": [10]}, {"t": 35}], params={"again": 10}).run()
    assert outcome.records == ["a 10", "a 20", "a 30", "a 40 at the end"]
    assert "1 of its timers did not fire" in outcome.said


@pytest.mark.parametrize("order", [{"set": [10]}, {"after": 0}])
def test_a_timer_that_sets_itself_again_cannot_prevent_the_exit(job, order):
    assert alarms(job, [{"t": 0, **order}, {"t": 50}], params={"again": 0}).run().records[-1].endswith("at the end")


def test_a_processing_time_timer_fires_while_the_input_is_silent(job):
    running = alarms(job, None).start()
    running.send({"k": "a", "t": 0, "after": 50})
    assert running.take() == ["a clock"]
    assert running.finish() == []


def test_pending_timers_fire_at_the_end_of_input(job):
    records = events(("a", 1), ("a", 2), ("a", 3))
    job.source(records).operator("buffer", key_by="k").sink(url="out/").run()
    assert job.records("out") == records


def test_a_stop_leaves_timers_unfired(job):
    running = alarms(job, None).start()
    running.send({"k": "a", "t": 0, "set": [10], "after": 3_600_000, "say": "set"})
    assert running.take() == ["set"]
    assert running.stop() == []


def test_a_backlog_of_timers_fires_each_once_and_before_the_watermark_goes_on(job):
    orders = [{"k": f"k{n}", "t": 0, "set": list(range(1, 1001))} for n in range(1000)]
    text = alarms(job, [*orders, {"t": 5000}, {"t": 5000, "say": "after"}]).sink(format="text").run().text
    *fired, last = text.splitlines()
    assert (len(fired), len(set(fired)), last) == (1_000_000, 1_000_000, "after")
    times = [int(line.split()[1]) for line in fired]
    assert times == sorted(times)


def test_two_inputs_share_state_and_the_slower_decides_the_watermark(job):
    job.source([{"id": "a", "t": n // 100} for n in range(50_000)], "right", event_time="t")
    job.source(events(("a", 0), ("b", 5)), event_time="n")
    job.operator("join", key_by="k", second_input="right", second_key_by="id")
    assert sorted(job.results(), key=str) == [["a", 1, 50_000], ["b", 1, None]]


def test_late_records_are_counted_and_reach_a_function_unless_they_are_diverted(job):
    job.source(events(("a", 100), ("b", 95), ("b", 89), ("b", 90)), event_time="n", disorder="10ms")
    outcome = job.operator("number", key_by="k").run()
    assert len(outcome.records) == 4
    assert "1 late" in outcome.said
    assert [it["n"] for it in job.sink("tardy", input="number.late", url="late.jsonl").results()] == [100, 95, 90]
    assert job.records("late.jsonl") == events(("b", 89))


def test_what_is_late_does_not_depend_on_parallelism(job):
    times = [n - (n * 7919) % 13 for n in range(60_000)]
    job.source([{"k": f"k{n % 50}", "n": n} for n in times], event_time="n", disorder="5ms")
    job.operator("number", key_by="k", drop="main").sink(input="number.late")
    latest, late = times[0], []
    for n in times:
        late += [n] if n < latest - 5 else []
        latest = max(latest, n)
    assert [it["n"] for it in job.results()] == late


def test_an_input_that_never_had_a_record_becomes_idle(job):
    silent = job.pipe("silent.pipe")
    job.source(name="silent", url="silent.pipe", event_time="t", idle_after="100ms")
    job.source([{"k": "a", "t": 100}], "other", follow=True, event_time="t").source(event_time="t")
    job.operator("alarm", input=["in", "other", "silent"], key_by="k")
    running = job.sink(input=["alarm", "alarm.late"]).start()
    running.send({"k": "a", "t": 0, "set": [60]}, {"k": "a", "t": 100})
    assert running.take() == ["a 60"]
    silent.write(jsonl([{"k": "a", "t": 70, "say": "on time"}]))
    assert running.take() == [{"k": "a", "t": 70, "say": "on time"}]


def test_back_pressure_is_not_idleness(job):
    padded = {"k": "x" * 500}
    job.source([{**padded, "n": n} for n in range(60_000)], "old", follow=True, event_time="n", idle_after="100ms")
    job.source([{**padded, "n": 10**9}], "new", follow=True, event_time="n")
    job.operator("number", input=["old", "new"], key_by="k")
    running = job.sink("tardy", input="number.late", url="late.jsonl").start(p=2, reads=False)
    time.sleep(1.5)
    running.read()
    running.take(60_001)
    running.stop()
    assert job.read("late.jsonl") == ""


def test_an_event_time_timer_needs_event_time(job):
    said = job.source([{"k": "a", "set": [1]}]).operator("alarm", key_by="k").failure()
    assert "its input has no event time" in said


def test_a_record_without_its_event_time_is_named(job):
    said = alarms(job, [{"t": 1}, {"t": "noon"}]).failure()
    assert "field `t`: `noon` is not a real time" in said
    assert "in.jsonl, line 2" in said
