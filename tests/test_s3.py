"""Checkpoints on a real S3 server."""

import hashlib
import os
import shutil
import signal
import subprocess
import uuid

import pytest

from harness import events, eventually
from installing import from_conda
from resuming import counting, counts
from servers import free_ports

OPTIONS = [
    "-master.telemetry=false",
    "-s3.port.iceberg=0",
    "-master.volumeSizeLimitMB=256",
    "-volume.max=40",
    "-volume.preStopSeconds=0",
]
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "hunter2"}


def weed():
    return shutil.which("weed") or from_conda("seaweedfs", "weed", "seaweedfs")


class Server:
    def __init__(self, folder):
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names))))
        self.folder, self.url = folder, f"http://127.0.0.1:{ports['s3.port']}"
        self.command = [weed(), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", *OPTIONS]
        self.command += [f"-{name}={port}" for name, port in ports.items()]

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=os.environ | KEYS, stdout=log, stderr=log
            )
        eventually(lambda: self.put("state", "") | self.put("state/probe", "x") and self.put("state/probe", "x"))

    def put(self, path, body):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(KEYS.values())]
        signed += ["--header", f"x-amz-content-sha256: {hashlib.sha256(body.encode()).hexdigest()}", "--data", body]
        command = ["curl", "--fail", "--noproxy", "*", "--max-time", "10", *signed, "-XPUT", f"{self.url}/{path}"]
        return subprocess.run(command, capture_output=True).returncode == 0

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("s3"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def state(job, server):
    job.env = {name: value for name, value in job.env.items() if not name.upper().endswith("_PROXY")}
    job.env |= {"AWS_ENDPOINT": server.url, **KEYS}
    return f"--state-dir=s3://state/{uuid.uuid4()}"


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


def test_the_job_waits_for_a_server_that_is_away(job, state, server):
    running = follow(counting(job, events(("a", 1))), state, 1)
    server.process.terminate()
    server.process.wait()
    job.append("in.jsonl", *events(("a", 2)))
    running.says("restarting from the last checkpoint")
    assert counts(job) == [1]
    server.start()
    eventually(lambda: counts(job) == [1, 2] or running.process.poll())
    running.stop()
    assert "hunter2" not in running.said


def test_credentials_in_the_url_are_refused_and_not_shown(job, state):
    said = counting(job, []).run("--state-dir=s3://key:hunter2@state/job", status=2).said
    assert "holds no credentials" in said and "hunter2" not in said
