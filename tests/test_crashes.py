"""A job is killed, or a call to the system fails, and the output is still what an undisturbed run gives."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path
from random import Random

import pytest

import workloads
from harness import PATIENCE, PENSTOCK, check, example, jsonl

# For each workload. Raise it for a long run.
KILLS = int(os.environ.get("PENSTOCK_TEST_KILLS", 8))


def committed(out):
    return {file: file.read_bytes() for file in out.glob("*/[!.]*")}


@pytest.mark.parametrize(
    ("name", "records", "keys"),
    [
        ("traffic-by-user", 300_000, None),
        ("sensor-config", 150_000, 20_000),
        ("order-goods", 200_000, None),
        ("even-keys", 150_000, 40),
        ("async-lookup", 20_000, None),
    ],
)
def test_a_workload_is_killed_at_random_and_resumed_at_another_parallelism(job, name, records, keys):
    data, out, random, kills = job.folder / "data", job.folder / "results", Random(name), 0
    workloads.generate(name, data, records, keys, seed=3)
    while kills < KILLS:
        seen, parallelism, patience = {}, None, 0.02
        for folder in (out, job.folder / "state"):
            shutil.rmtree(folder, ignore_errors=True)
        while True:
            parallelism = random.choice([p for p in (1, 2, 3, 5, 8) if p != parallelism])
            every = f"--checkpoint-every={random.choice([0, 5, 20])}ms"
            running = job.start(*example(name, data, out), "--state-dir=state", every, p=parallelism)
            # Lives grow longer, so that the job ends however slow the machine is.
            patience *= 1.15
            try:
                running.process.wait(patience * random.uniform(0.5, 1.5))
            except subprocess.TimeoutExpired:
                running.kill()
            before, seen = seen, committed(out)
            assert before.items() <= seen.items(), "committed output was taken back"
            if running.process.returncode != -signal.SIGKILL:
                running.end()
                break
            kills += job.checkpoint() > 0
        check(name, data, out)


@pytest.fixture(scope="session")
def breaker(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    source = Path(__file__).with_name("faults.c")
    subprocess.run(["cc", "-Wall", "-Werror", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library


RECORDS = [{"k": f"k{n % 50}", "n": n} for n in range(3000)]
RIGHT = jsonl({**record, "count": record["n"] // 50 + 1} for record in RECORDS).replace(" ", "")
OPTIONS = ["--state-dir=run/state", "--checkpoint-every=0ms"]
CALLS = ["write", "fdatasync", "fsync", "rename", "copy_file_range", "unlink", "ftruncate64"]


def broken_runs(job, breaker, step=1, **fault):
    """Runs a job from its start with each call broken in turn, until there are no more calls."""
    job.source(RECORDS).operator("number", key_by="k").sink(url="run/out/").sink("file", url="run/out.jsonl")
    job.run(*OPTIONS)
    # Threads race, so a count of all calls together could pass over one that is made only once.
    for call in CALLS:
        for nth in itertools.count(1, step):
            shutil.rmtree(job.folder / "run", ignore_errors=True)
            env = job.env | {"LD_PRELOAD": str(breaker), "FAULT_IN": call, "FAULT_AT": str(nth), **fault}
            command = [PENSTOCK, "run", "--parallelism=1", *OPTIONS]
            done = subprocess.run(command, cwd=job.folder, env=env, capture_output=True, text=True, timeout=PATIENCE)
            if "broke " not in done.stderr:
                break
            yield done


def assert_it_recovers(job):
    assert RIGHT.startswith(job.read("run/out")) and RIGHT.startswith(job.read("run/out.jsonl"))
    job.run(*OPTIONS)
    assert job.read("run/out") == job.read("run/out.jsonl") == RIGHT
    hidden = {file.name for file in (job.folder / "run").rglob("*") if file.name[0] == "." or "#" in file.name}
    assert hidden == {".penstock", ".out.jsonl.penstock"}


def test_a_crash_at_every_step_of_the_commit(job, breaker):
    calls = set()
    for done in broken_runs(job, breaker):
        assert done.returncode == -signal.SIGKILL
        calls.add(done.stderr.split()[-1])
        assert_it_recovers(job)
    assert calls == set(CALLS)


def test_a_full_disk_at_every_step_gives_a_clear_error_and_loses_nothing(job, breaker):
    failures = 0
    for done in broken_runs(job, breaker, FAULT_ERRNO=str(errno.ENOSPC)):
        # The job does without a few calls, such as those for its cache of compiled code.
        assert done.returncode == 0 or (done.returncode == 1 and "No space left on device" in done.stderr)
        failures += done.returncode
        assert_it_recovers(job)
    assert failures > 20


def test_a_passing_fault_restarts_the_job_from_its_checkpoint(job, breaker):
    restarts = 0
    for done in broken_runs(job, breaker, step=3, FAULT_ERRNO=str(errno.EIO)):
        assert done.returncode == 0, done.stderr
        assert job.read("run/out") == job.read("run/out.jsonl") == RIGHT
        restarts += "restarting from the last checkpoint in 200ms" in done.stderr
    assert restarts > 5
