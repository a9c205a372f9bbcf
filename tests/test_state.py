"""Keyed state, and the other things that a function's fields stand for."""

import time

import pytest

from harness import events

NOTHING = {"last": None, "all": [], "by_parity": []}


def test_value_list_and_map_belong_to_their_key(job):
    job.source(events(("a", 1), ("b", 7), ("a", 2), ("a", 3), ("a", -1), ("a", 0), ("b", 0)))
    assert job.operator("remember", key_by="k").results() == [
        NOTHING,
        NOTHING,
        {"last": 1, "all": [1], "by_parity": [[1, 1]]},
        {"last": 2, "all": [1, 2], "by_parity": [[0, 2], [1, 1]]},
        {"last": 3, "all": [1, 2, 3], "by_parity": [[0, 2], [1, 3]]},
        NOTHING,
        {"last": 7, "all": [7], "by_parity": [[1, 7]]},
    ]


@pytest.mark.parametrize("state", NOTHING)
def test_only_the_state_with_a_ttl_expires(job, state):
    ttl = dict.fromkeys(NOTHING, "1h") | {state: "50ms"}
    running = job.source().operator("remember", key_by="k", ttl=ttl).start()
    running.send(*events(("a", 1)))
    running.take()
    time.sleep(0.1)
    running.send(*events(("a", 2)))
    assert running.take() == [{"last": 1, "all": [1], "by_parity": [[1, 1]], state: NOTHING[state]}]


def test_keyed_state_needs_a_key(job):
    assert "`number` needs `key_by`: the function `number` has the keyed state `count`" in (
        job.source([]).operator("number").errors()
    )


def test_parameters_open_logs_and_counters(job):
    job.source(events(("Ann", 1), ("\x1b[2J", 2))).operator("greet", params={"greeting": "Hi"})
    outcome = job.run("--set", "greet.params.marks=2", p=1)
    assert outcome.records == ["Hi Ann!!", "Hi \x1b[2J!!"]
    assert "info: greet[0]: greeting Ann\n" in outcome.said
    assert "2 greeted" in outcome.said
    assert "its number" not in outcome.said
    assert "\x1b" not in outcome.said
    assert "debug: greet[0]: its number is 1" in job.run("--verbose", p=1).said


@pytest.mark.parametrize(
    ("params", "error"),
    [
        ({}, "needs the parameter `greeting`, of type string"),
        ({"greeting": "Hi", "marks": 300}, "parameter `marks`: 300 is out of range for u8"),
        ({"greeting": "Hi", "mark": 1}, "unknown key `mark`; did you mean `marks`?"),
        ({"greeting": "Hi", "marks": 9}, "failed to open: 9 marks are too many"),
    ],
)
def test_wrong_parameters_are_found_before_the_run(job, params, error):
    assert error in job.source([]).operator("greet", params=params).errors()
