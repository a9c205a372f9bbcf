"""Checkpoints on a real S3 server."""

import signal

import pytest

from harness import events, eventually
from resuming import counting, counts


@pytest.fixture
def state(job, s3):
    return s3.state_for(job)


def follow(job, state, count, *options, **keys):
    running = job.start(state, "--checkpoint-every=50ms", "--set=in.follow=true", *options, **keys)
    eventually(lambda: job.read("out").count("\n") >= count or running.process.poll())
    assert running.process.poll() is None, running.said
    return running


def test_a_job_is_killed_resumed_and_started_from_a_savepoint(job, state):
    keys = events(*((f"k{n}", 0) for n in range(20_000)))
    follow(job.source(keys).operator("hoard", key_by="k").sink(url="out/"), state, 20_000).kill()
    job.call("savepoint", "take", "first", state)
    assert [it["name"] for it in job.call("savepoint", "list", state).records] == ["first"]
    job.append("in.jsonl", *keys)
    job.run(state, p=2)
    assert counts(job) == [1] * 20_000 + [2] * 20_000
    job.run("--state-dir=local", f"--from-savepoint={state.split('=')[1]}/savepoints/first", "--set=out.url=fork/")
    assert counts(job, "fork") == [2] * 20_000
    job.call("savepoint", "delete", "first", state)
    assert job.call("savepoint", "list", state).records == []


def test_a_second_process_is_refused_and_one_that_was_frozen_is_fenced(job, state):
    job.source(events(("a", 1))).operator("number", key_by="k").sink(url="out/")
    first = follow(job, state, 1)
    assert "another process is using the state" in job.failure(state)
    first.process.send_signal(signal.SIGSTOP)
    job.append("in.jsonl", *events(("a", 2)))
    job.run(state, "--set=out.url=second/", "--drop-state=out")
    first.process.send_signal(signal.SIGCONT)
    first.end(status=1)
    assert "another process is using the state" in first.said
    assert (counts(job), counts(job, "second")) == ([1], [2])


def test_the_job_waits_for_a_server_that_is_away(job, state, s3):
    running = follow(counting(job, events(("a", 1))), state, 1)
    s3.process.terminate()
    s3.process.wait()
    job.append("in.jsonl", *events(("a", 2)))
    running.says("restarting from the last checkpoint")
    assert counts(job) == [1]
    s3.start()
    eventually(lambda: counts(job) == [1, 2] or running.process.poll())
    running.stop()
    assert "hunter2" not in running.said


def test_credentials_in_the_url_are_refused_and_not_shown(job, state):
    said = counting(job, []).run("--state-dir=s3://key:hunter2@state/job", status=2).said
    assert "holds no credentials" in said and "hunter2" not in said
