"""Skew, and state that outgrows memory."""

from collections import Counter
from random import Random

import pytest

import workloads
from harness import STATE, check, events, eventually, example
from resuming import until


@pytest.mark.parametrize("options", [(), STATE], ids=["plain", "checkpoints"])
@pytest.mark.parametrize("parallelism", [3, 8])
def test_as_many_keys_as_subtasks_end_up_one_on_each(job, parallelism, options):
    workloads.generate("even-keys", job.folder, 400_000, parallelism)
    job.run(*example("even-keys", job.folder, job.folder), *options, p=parallelism)
    check("even-keys", job.folder, job.folder)
    last = {(it["key"], it["subtask"]) for it in job.records("out")[-50_000:]}
    assert sorted(subtask for _, subtask in last) == list(range(parallelism))


def test_a_balanced_job_is_left_alone_and_stays_so_at_another_parallelism(job):
    keys = [{"key": key, "value": 0} for key in range(150_000)]
    job.write("events.jsonl", keys)
    running = job.start(*example("even-keys", job.folder, job.folder), *STATE, "--set=events.follow=true", p=12)
    eventually(lambda: job.read("out").count("\n") == len(keys))
    running.stop()
    job.append("events.jsonl", *keys)
    said = running.said + job.run(*example("even-keys", job.folder, job.folder), *STATE, p=7).said
    assert "moved" not in said and "warn" not in said
    loads = Counter(it["subtask"] for it in job.records("out") if it["count"] == 2)
    assert len(loads) == 7 and min(loads.values()) > 0.95 * len(keys) / 7


def test_groups_move_with_their_state_and_timers_away_from_a_hot_key(job):
    random = Random(1)
    keys = ["hot" if random.random() < 0.45 else f"k{random.randrange(3000)}" for _ in range(200_000)]
    job.source([{"k": k, "n": 0} for k in keys], event_time="n").source([], "none", event_time="n")
    outcome = job.operator("join", input="in", second_input="none", key_by="k").run(*STATE, p=4)
    assert sorted((key, left) for key, left, _ in outcome.records) == sorted(Counter(keys).items())
    assert "key groups moved" in outcome.said
    assert 'the key "hot" has about' in outcome.said


def test_state_past_its_budget_goes_to_disk_and_survives_a_crash(job):
    keys = 100_000
    job.source(events(*((f"k{n}", 0) for n in range(keys)))).operator("hoard", key_by="k", params={"bytes": 3000})
    running = job.sink(url="out/").start(*STATE, "--state-memory=16MiB", "--set=in.follow=true", p=2)
    eventually(lambda: job.read("out").count("\n") == keys)
    assert running.peak_memory_mb() < 250, "the state is 300 MB"
    running.kill()
    job.append("in.jsonl", *events(*((f"k{n}", 0) for n in range(0, keys, 7))))
    assert "spills to disk" in job.run(*STATE, "--state-memory=16MiB").said
    assert Counter(it["count"] for it in job.records("out")) == {1: keys, 2: len(range(0, keys, 7))}


def test_a_visit_reaches_the_keys_on_disk(job):
    job.source("", "rules", follow=True).source(events(*((f"k{n}", 1) for n in range(20_000))))
    job.sink("seen", url="seen/").operator("quota", key_by="k", broadcast="rules").sink(url="out/")
    assert "spills to disk" in until(job, 20_000, "--state-memory=1KiB", out="seen").said
    job.append("rules.jsonl", *events(("", 0)))
    job.run(*STATE, "--state-memory=1KiB")
    assert len(set(job.records("out"))) == 20_000


@pytest.mark.parametrize("memory", ["1KiB", "1GiB"])
def test_a_ttl_frees_space_though_no_record_comes(job, memory):
    ttl = dict.fromkeys(["last", "all", "by_parity"], "500ms")
    job.source(events(*((f"{n:0200}", n) for n in range(3000))), follow=True).operator("remember", key_by="k", ttl=ttl)
    job.start(*STATE, f"--state-memory={memory}").take(3000)

    def size():
        return sum(run["bytes"] for run in job.manifest().get("runs", []))

    eventually(lambda: size() > 500_000)
    eventually(lambda: size() < 300_000)
    eventually(lambda: not any(it["entries"] for it in job.stored()["operators"]["remember"]["states"].values()))
