"""A server's components and jobs."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness import COMPONENTS, ROOT, check, events, eventually, example
from resuming import counts
from serving import Server

EMPTY_COMPONENT = b"\0asm\x0d\0\x01\0"
# Its sections declare an instance with one function, and import one under the name `evil:net/dial`.
IMPORTER = (
    EMPTY_COMPONENT
    + b"\x07\x0f\x01\x42\x02\x01\x40\x00\x01\x00\x04\x00\x02go\x01\x00\x0a\x12\x01\x00\x0devil:net/dial\x05\x00"
)


def numbering(server, **source):
    server.job.source(**{"url": "http:"} | source).operator("op", function="number", key_by="k")
    return server.put()


def test_components_are_versioned_by_name_and_stored_by_digest(server):
    wasm = (COMPONENTS / "counter_v1.wasm").read_bytes()
    first = server.call("PUT", "/v1/components/c", wasm, 201)
    assert (first["version"], first["digest"]) == (1, f"sha256:{hashlib.sha256(wasm).hexdigest()}")
    assert first["functions"][0]["states"] == {"tally": "value of {count: u64}"}
    assert server.upload("c", "counter_v2")["version"] == server.call("GET", "/v1/components/c")["version"] == 2
    assert server.call("PUT", "/v1/components/c", wasm, 200) == server.call("GET", "/v1/components/c@1") == first
    server.upload("same", "counter_v1")
    assert len(list((server.data / "components").iterdir())) == 3
    server.call("DELETE", "/v1/components/c")
    assert server.call("GET", "/v1/components/same/wasm") == wasm
    assert [it["name"] for it in server.call("GET", "/v1/components")] == ["same", "test-functions"]
    assert len(list((server.data / "components").iterdir())) == 2
    assert server.upload("c", "counter_v1")["version"] == 3
    assert "did you mean `same`?" in server.call("GET", "/v1/components/sane", status=404)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"<html>", "expected the bytes `\\0asm`, found `<html>`"),
        (b"\0asm\x01\0\0\0", "it is a core module, where a component is needed"),
        (EMPTY_COMPONENT + b"\xff\xff", "it is not a valid component"),
        (EMPTY_COMPONENT, "expected the exports `describe`, `open`, `process` and `migrate`, found none"),
        (IMPORTER, "evil:net/dial"),
    ],
)
def test_a_wrong_upload_says_what_was_expected_and_found(server, content, cause):
    assert cause in server.call("PUT", "/v1/components/c", content, 422)
    assert len(list((server.data / "components").iterdir())) == 1


def test_a_component_in_use_cannot_be_deleted(server):
    server.upload("c", "counter_v1"), server.upload("c", "counter_v2")
    server.job.source(url="http:").operator("op", component="c@1", key_by="key")
    server.put()
    server.call("PUT", "/v1/jobs/j/operators/op/shadow", {"component": "c@2"})
    for reference in ("c", "c@1", "c@2"):
        assert "in use by `j`" in server.call("DELETE", f"/v1/components/{reference}", status=409)
    server.swap(component="c")
    assert "roll back to" in server.call("DELETE", "/v1/components/c@1", status=409)
    server.swap("?rollback_within=0s", component="c@1")
    server.call("DELETE", "/v1/components/c@2")
    assert "there is no component `c@2`" in server.post("/rollback", status=422)


@pytest.mark.parametrize("name", ["sensor-config", "traffic-by-user", "order-goods", "even-keys", "async-lookup"])
def test_the_examples_deploy_and_finish(server, name):
    data, out = server.job.folder / "data", server.job.folder / "out"
    shutil.copytree(ROOT / "examples" / name / "data", data)
    assert (
        json.loads(server.job.call("deploy", *example(name, data, out), "--name=j", "--json").text)["action"]
        == "create"
    )
    assert server.until("finished")["stats"]["sinks"][0]["records"] > 0
    check(name, data, out)


def test_a_job_as_json(server):
    job = {"source": {"in": {"url": "http:"}}, "sink": {"out": {"input": "in", "url": "out/"}}}
    assert server.call("PUT", "/v1/jobs/j?dry_run=true", job, 200)["action"] == "create"
    assert server.call("GET", "/v1/jobs") == [] and not (server.job.folder / "out").exists()
    server.call("PUT", "/v1/jobs/j", job, 201)
    server.send([{"any": "thing"}])
    assert (server.output(1), server.get()["definition"]) == ([{"any": "thing"}], job)


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("j", "[source.in]\nurl = 'http:'\nfolow = 1", 422, "j:3:1"),
        ("j", "[source", 422, "unclosed table"),
        ("j", "{", 400, "not JSON"),
        ("j", '{"name": null}', 422, "wrong value"),
        ("j", b"\xff", 400, "not UTF-8"),
        ("j", "#" * (2 << 20) + "\n", 413, "over the limit"),
        ("j", "[source.in]\nurl = '-'", 422, "no standard input"),
        ("j?dryrun=true", "", 400, "unknown field `dryrun`"),
        ("a.b", "", 422, "cannot name a job"),
    ],
    ids=range(9),
)
def test_a_wrong_job_is_not_created(server, path, body, status, cause):
    assert cause in server.call("PUT", f"/v1/jobs/{path}", body, status)
    assert server.call("GET", "/v1/jobs") == []


def test_pause_resume_rescale_stop_and_delete(server):
    numbering(server), server.send(events(("a", 1)))
    assert server.post("/pause")["pid"] is None
    server.send(events(("a", 2)))
    assert (counts(server.job), server.state("a")["state"], len(server.get("/checkpoints")) > 0) == (
        [1],
        {"count": 1},
        True,
    )
    assert server.post("/resume")["state"] == "running"
    assert server.post("/rescale", {"parallelism": 5})["action"] == "restart"
    server.send(events(("a", 3)))
    assert (server.post("/stop")["parallelism"], counts(server.job)) == (5, [1, 2, 3])
    assert "has stopped" in server.send(events(("a", 4)), status=409)
    server.call("DELETE", "/v1/jobs/j")
    assert "there is no job `j`" in server.get(status=404)
    assert server.states() == []
    assert "holds output that was committed" in server.put(status=422)
    assert server.call("GET", "/v1/jobs") == []


def test_a_change_that_cannot_start_leaves_the_job_as_it_was(server):
    numbering(server), server.send(events(("a", 1)))
    server.job.sink("more", url="more/")
    assert server.put()["action"] == "restart"
    server.job.sink(url="elsewhere/")
    assert "pass `--drop-state out`" in server.put(status=422)
    server.send(events(("a", 2)))
    assert (len(server.output(2)), server.get()["revision"]) == (2, 2)
    server.put("?drop_state=out"), server.send(events(("a", 3)))
    assert server.output(1, "elsewhere")[0]["count"] == 3


def test_a_job_starts_from_the_savepoint_of_another(server):
    numbering(server), server.send(events(("a", 1), ("a", 2)))
    server.post("/savepoints", {"name": "two"})
    assert "exists already" in server.post("/savepoints", {"name": "two"}, status=409)
    server.job.sink(url="fork/")
    assert "did you mean `two`?" in server.put("?from_savepoint=j/tow", "fork", status=404)
    assert "only a new job" in server.put("?from_savepoint=j/two", status=409)
    server.put("?from_savepoint=j/two", "fork")
    server.call("POST", "/v1/jobs/fork/sources/in", '{"k": "a", "n": 3}')
    assert server.output(1, "fork")[0]["count"] == 3
    assert "savepoints would go too: `two`" in server.call("DELETE", "/v1/jobs/j", status=409)
    server.call("DELETE", "/v1/jobs/j/savepoints/two"), server.call("DELETE", "/v1/jobs/j")


@pytest.mark.parametrize("end", [Server.kill, Server.stop])
def test_jobs_come_back_as_they_were(server, end):
    numbering(server), server.send(events(("a", 1)))
    server.swap(function="sloppy")
    server.job.sink(url="idle/")
    server.put(name="idle"), server.call("POST", "/v1/jobs/idle/pause"), server.send(events(("a", 5)))
    pid = server.get()["pid"]
    end(server)
    server.start().send(events(("a", 1)))
    assert [it["count"] for it in server.output(3)] == [1, 3, 3]
    assert [it["state"] for it in server.call("GET", "/v1/jobs")] == ["paused", "running"]
    assert not Path(f"/proc/{pid}/fd/0").exists()


def test_two_servers_cannot_share_their_data(server):
    said = server.job.call("serve", "--listen=127.0.0.1:0", "--data-dir", server.data, status=1).said
    assert "another server is using" in said


@pytest.mark.parametrize(
    ("fault", "limits", "cause"),
    [("panic", {}, "at a loss"), ("loop", {"time": "200ms"}, "time limit"), ("hoard", {}, "`--job-memory`")],
)
def test_one_job_cannot_stop_another(server, fault, limits, cause):
    server.stop()
    numbering(server.start("--job-memory=150MiB"))
    job = server.job.sink(url="bad/")
    if fault == "hoard":
        job.operator(
            "op",
            function="hoard",
            input="in",
            key_by="k",
            params={"bytes": 150 << 20},
            limits={"memory": "2GiB", "output": "512MiB"},
        )
    else:
        job.operator("op", function="faulty", input="in", key_by="k", limits=limits)
    server.put(name="bad")
    server.call("POST", "/v1/jobs/bad/sources/in", json.dumps({"k": "a", "n": 1, "fault": fault}))
    assert cause in eventually(lambda: (it := server.call("GET", "/v1/jobs/bad"))["state"] == "failed" and it)["error"]
    assert cause in server.call("GET", "/v1/jobs/bad/errors")[0]["reason"]
    server.send(events(("a", 1)))
    assert len(server.output(1)) == 1


def test_limits_on_jobs_and_compiling(server):
    server.stop()
    numbering(server.start("--max-jobs=1", "--compile-time=1ms"))
    assert "`--max-jobs`" in server.put(name="second", status=409)
    assert "`--compile-time`" in server.call(
        "PUT", "/v1/components/c", (COMPONENTS / "counter_v1.wasm").read_bytes(), 422
    )


def test_a_catalog_of_a_newer_format_is_refused(server):
    server.stop()
    with closing(sqlite3.connect(server.data / "catalog.db")) as catalog:
        catalog.executescript("INSERT INTO formats SELECT max(version) + 1 FROM formats")
    assert (
        "a newer Penstock" in server.job.call("serve", "--listen=127.0.0.1:0", "--data-dir", server.data, status=1).said
    )


def test_what_the_first_server_stored_still_opens(job):
    """`stored/2` has its catalog, its components, and a paused job in checkpoint format 2. Never make it again."""
    server = Server(job)
    shutil.copytree(ROOT / "tests/stored/2", server.data)
    assert server.start().get(token="72535db4374478caf0acfb7842cbf014810a21c1dcec8db8")["state"] == "paused"
    assert [it["cause"] for it in server.get("/history")] == ["rollback", "swap", "created"]
    assert server.send([{"key": 3, "value": 40}], Idempotency_Key="last")["duplicate"]
    server.post("/resume"), server.post("/rollback", {"to": 2})
    tallies = [server.state(key)["state"]["tally"] for key in (1, 2, 3)]
    assert tallies == [{"count": 1, "sum": 0}, {"count": 2, "sum": 20}, {"count": 4, "sum": 20}]
    assert job.records(".stdout") == [{"key": 3, "value": 40, "count": 4, "version": 1}]
    assert [it["name"] for it in server.get("/savepoints")] == ["wide"]
