"""Guests that fail, go over their limits or break the contract."""

import pytest

from harness import COMPONENTS

FAULTS = {
    "error": "no good: 700",
    "panic": "it panicked: at a loss: 700 (at tests/functions/src/faults.rs:",
    "overflow": "attempt to add with overflow",
    "loop": "it went over its time limit of 300ms (`limits.time`)",
    "recurse": "overflowed its stack",
    "allocate": "it went over its memory limit of 32 MiB (`limits.memory`)",
    "flood": "it went over its output limit of 1 MiB (`limits.output`)",
}
LIMITS = {"time": "300ms", "memory": "32 MiB", "output": "1 MiB"}


def faulty(job, faults, **keys):
    job.source([{"k": "a", "n": n, "fault": faults(n)} for n in range(1, 1001)])
    return job.operator("faulty", key_by="k", limits=LIMITS, **keys)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_names_its_cause_and_its_record_and_leaves_no_effects(job, fault):
    outcome = faulty(job, lambda n: fault if n == 700 else "").run(status=1)
    assert outcome.records == [[n, n, n] for n in range(1, 700)]
    assert "operator `faulty` failed: " in outcome.said
    assert FAULTS[fault] in outcome.said
    assert f'at in.jsonl, line 700\n  record: {{"k": "a", "n": 700, "fault": "{fault}"}}' in outcome.said


def test_a_fresh_instance_carries_on_with_intact_state(job):
    assert faulty(job, lambda _: "wear").results() == [[n, n, n] for n in range(1, 1001)]


def test_a_limit_that_only_a_batch_goes_over_fails_no_record(job):
    assert len(faulty(job, lambda n: "bulky" if n > 500 else "").results()) == 500 + 500 * 101


def test_the_first_bad_record_of_the_input_is_the_one_reported(job):
    job.source([{"k": f"k{n}", "n": n, "fault": "error" if n > 20_000 else ""} for n in range(1, 40_000)])
    outcome = job.operator("faulty", key_by="k").run(p=8, status=1)
    assert "line 20001\n" in outcome.said
    assert len(outcome.records) == 20_000


def rogue(job, function):
    return job.source([{}]).operator(function, component=str(COMPONENTS / "rogue.wasm"), limits={"time": "300ms"})


def test_a_guest_sees_no_files_or_environment(job):
    assert rogue(job, "looks-around").run().records == ["0 variables, 0 folders"]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("sleeps", "time limit"),
        ("handles-nothing", "it handled no event"),
        ("handles-too-much", "more than it was given"),
        ("names-no-event", "a record names the wrong event"),
        ("cuts-a-row-short", "broke the contract"),
        ("emits-bad-text", "a string is not UTF-8"),
        ("adds-an-output", "not those that it declared"),
        ("writes-no-slot", "a write names no slot"),
        ("times-no-event", "a timer belongs to no keyed event"),
        ("uses-no-state", "there is no state 5"),
        ("undoes-too-much", "more writes than it had made"),
        ("fails-no-event", "an error names the wrong event"),
        ("writes-broadcast-state", "can be written only from the broadcast side"),
    ],
)
def test_the_host_refuses_what_breaks_the_contract(job, function, cause):
    outcome = rogue(job, function).run(status=1)
    assert cause in outcome.said
    assert outcome.text == ""


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"junk", "it is not WebAssembly"),
        (b"\0asm\x01\0\0\0", "it is a core module"),
        (b"\0asm\x0d\0\x01\0", "it is not of the world `penstock:function/functions`"),
        (b"\0asm\x0d\0\x01\0\xff\xff", "cannot load other.wasm"),
    ],
)
def test_a_file_that_is_no_component_is_refused(job, content, cause):
    job.write("other.wasm", content)
    assert cause in job.source([]).operator("any", component="other.wasm").errors()
