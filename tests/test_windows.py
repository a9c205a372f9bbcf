"""Tumbling, sliding and session windows."""

from collections import defaultdict
from random import Random

import pytest

from harness import events


def collect(job, times, disorder="0ms", **window):
    job.source(events(*(("a", n) for n in times)), event_time="n", disorder=disorder)
    job.operator("collect", key_by="k", window=window).sink(input=["collect", "collect.late"])
    return [(it["start"], it["end"], it["values"]) if "start" in it else it["n"] for it in job.results()]


def test_tumbling_windows_before_and_after_the_epoch(job):
    assert collect(job, [-1, 0, 9, 10, 35], tumbling="10ms") == [
        (-10, 0, [-1]),
        (0, 10, [0, 9]),
        (10, 20, [10]),
        (30, 40, [35]),
    ]


def test_an_offset_shifts_the_windows(job):
    assert collect(job, [2, 3], tumbling="10ms", offset="3ms") == [(-7, 3, [2]), (3, 13, [3])]


def test_sliding_windows_overlap(job):
    assert collect(job, [1, 6], sliding="10ms", every="5ms") == [(-5, 5, [1]), (0, 10, [1, 6]), (5, 15, [6])]


def test_a_record_between_two_sessions_merges_them(job):
    assert collect(job, [0, 18, 9, 50], "20ms", session="10ms") == [(0, 28, [0, 18, 9]), (50, 60, [50])]


def test_a_record_exactly_as_late_as_the_disorder_is_on_time(job):
    assert collect(job, [14, 9, 15, 8], "5ms", tumbling="10ms") == [(0, 10, [9]), 8, (10, 20, [14, 15])]


def test_allowed_lateness_fires_a_window_again(job):
    results = collect(job, [1, 12, 2, 15, 3], tumbling="10ms", allowed_lateness="5ms")
    assert results == [(0, 10, [1]), (0, 10, [1, 2]), 3, (10, 20, [12, 15])]


def test_a_function_sets_event_time_and_one_window_feeds_another(job):
    job.source(events(*(("a", n) for n in range(40)))).operator("stamp")
    job.operator("short", function="collect", key_by="k", window={"tumbling": "10ms"}, drop="late")
    job.operator("collect", key_by="k", window={"tumbling": "20ms"}, drop="late")
    assert [it["values"] for it in job.results()] == [[45, 145], [245, 345]]


def test_a_processing_time_window_closes_while_the_input_is_silent(job):
    running = job.source().operator("collect", key_by="k", window={"session": "50ms", "time": "processing"}).start()
    running.send(*events(("a", 1), ("a", 2)))
    assert running.take()[0]["values"] == [1, 2]


def test_late_records_must_lead_somewhere(job):
    job.source([], event_time="n").operator("collect", key_by="k", window={"tumbling": "1s"})
    assert "the output `collect.late` leads nowhere" in job.errors()


def sliding(times):
    windows = defaultdict(list)
    for n in times:
        for start in range(n - n % 20, n - 50, -20):
            windows[start, start + 50].append(n)
    return windows


def sessions(times):
    groups = []
    for n in sorted(times):
        groups += [[]] if not groups or n > groups[-1][-1] + 30 else []
        groups[-1].append(n)
    return {(group[0], group[-1] + 30): group for group in groups}


@pytest.mark.parametrize(
    ("window", "model"), [({"sliding": "50ms", "every": "20ms"}, sliding), ({"session": "30ms"}, sessions)]
)
def test_many_keys_out_of_order_agree_with_a_model(job, window, model):
    random = Random(3)
    records = events(*((f"k{random.randrange(20)}", n - random.randrange(100)) for n in range(20_000)))
    job.source(records, event_time="n", disorder="100ms").operator("collect", key_by="k", window=window, drop="late")
    expected = [
        (key, *bounds, sorted(values))
        for key in {it["k"] for it in records}
        for bounds, values in model([it["n"] for it in records if it["k"] == key]).items()
    ]
    assert sorted((it["k"], it["start"], it["end"], sorted(it["values"])) for it in job.results()) == sorted(expected)
