"""`http:` sources, and what a server shows of a running job."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PENSTOCK, events, eventually
from serving import next_event


def numbering(server, **source):
    server.job.source(url="http:", **source).operator("op", function="number", key_by="k").sink(url="out/")
    if source:
        server.job.sink("bad", input="in.errors", url="bad/")
    server.put()
    return server


def test_a_request_is_taken_once_for_its_key_even_across_a_crash(server):
    first = numbering(server).send(events(("a", 1), ("a", 2)), Idempotency_Key="x")
    assert first == {"records": 2, "first_line": 1, "duplicate": False}
    server.output(2), server.kill(), server.start()
    assert server.send(events(("a", 1), ("a", 2)), Idempotency_Key="x") == first | {"duplicate": True}
    assert "with other lines" in server.send(events(("a", 9)), Idempotency_Key="x", status=422)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: server.send(events(("a", n // 4)), Idempotency_Key=f"y{n // 4}"), range(80)))
    server.post("/stop")
    assert sorted(it["n"] for it in server.job.records("out")) == sorted([1, 2, *range(20)])


def test_lines_as_people_send_them(server):
    assert numbering(server).post("/sources/in", '\ufeff{"n": 1}\r\n\r\n  \n{"n": 2}')["records"] == 2
    assert server.post("/sources/in", "")["records"] == 0
    big = events(*(("é" * 50, n) for n in range(50_000)))
    assert server.send(big)["first_line"] == 5
    server.kill_job()
    assert [it["n"] for it in server.output(50_002)] == [1, 2, *range(50_000)]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"n": 1}\n{"n": "x"}', 422, "line 2: field `n`: expected a whole number"),
        ('{"n": 1}\n{"n": 1', 422, "line 2"),
        ('[{"n": 1}]', 422, "line 1"),
        (b'{"n": 1, "k": "\xff"}', 422, "not UTF-8"),
        ('{"n": 1}\n' * (2 << 20), 413, "over the limit of 16 MiB"),
    ],
    ids=range(5),
)
def test_a_line_that_would_stop_the_job_is_refused_with_its_request(server, body, status, cause):
    assert cause in numbering(server).post("/sources/in", body, status=status)
    assert server.send(events(("a", 7)))["first_line"] == 1
    assert "did you mean `in`?" in server.send([], "inn", status=404)


def test_with_dead_letters_a_bad_line_is_taken(server):
    numbering(server, on_error="dead-letter").post("/sources/in", '{"n": 1}\nnonsense')
    assert server.output(1, "bad")[0]["position"] == "`in`, line 2"
    assert eventually(lambda: server.get("/errors"))[0]["record"] == "nonsense"


def test_back_pressure_answers_429_and_loses_nothing(server):
    numbering(server).post("/pause")
    body, taken = json.dumps({"n": 1, "padding": "x" * (4 << 20)}), 0
    while (answer := server.open("POST", "/v1/jobs/j/sources/in", body, Idempotency_Key=str(taken))).status == 200:
        taken += 1
    assert (answer.status, answer.getheader("Retry-After"), taken) == (429, "1", 8)
    assert server.post("/sources/in", body, Idempotency_Key="0")["duplicate"]
    server.post("/resume"), server.output(taken), server.post("/sources/in", body)
    assert len(server.output(taken + 1)) == taken + 1


@pytest.mark.parametrize("key", ["a/b c?é", "7", "", ".."])
def test_the_state_of_a_key(server, key):
    server.job.source(url="http:").operator("op", function="remember", key_by="k")
    server.put(), server.send(events((key, 1), (key, 2), ("other", 3)))
    state = json.loads(server.job.call("state", "j", "op", key, "--json").text)
    assert state["state"] == {"last": 2, "all": [1, 2], "by_parity": [{"key": 0, "value": 2}, {"key": 1, "value": 1}]}
    assert (state["key"], state["subtask"]) == (key, state["key_group"] * 3 // 4096)
    assert server.state("unknown")["state"] == {}


def test_a_key_of_several_fields(server):
    server.job.source(url="http:").operator("op", function="number-pairs", key_by=["k", "n"])
    server.put(), server.send(events(("a", 1)))
    assert server.state('["a", 1]')["state"] == {"count": 1}
    assert "not a key of type (string, i32)" in server.state("a", status=422)
    assert "did you mean `op`?" in server.state("a", "opp", status=404)


def test_broadcast_state_in_pages(server):
    server.job.source(events(*((f"k{n}", n) for n in range(250))), "rules").source(url="http:")
    server.job.operator("op", function="picky", broadcast="rules")
    server.put(), server.send(events(("k3", 0))), server.output(1)
    entries, start = [], 0
    while start is not None:
        page = server.get(f"/operators/op/broadcast?from={start}")
        entries, start = entries + page["entries"], page["next"]
    assert sorted(it["value"] for it in entries) == list(range(250)) and len(page["entries"]) == 50
    assert server.get("/operators/op/broadcast?key=k3")["entries"] == [{"state": "rows", "key": "k3", "value": 3}]


def test_a_tap_and_the_logs_go_on_across_swaps_and_restarts(server):
    server.job.source(url="http:").operator("op", function="greet", params={"greeting": "hi"})
    server.put()
    source, tap, logs = (server.open("GET", f"/v1/jobs/j/{path}") for path in ("tap/in", "tap/op", "logs/follow"))
    server.state("a", status=422), server.send(events(("a", 1)))
    assert (next_event(source), next_event(tap)) == ({"k": "a", "n": 1}, "hi a!")
    server.swap(params={"greeting": "ho"}), server.kill_job(), server.until("running")
    server.state("a", status=422), server.send(events(("b", 1)))
    assert next_event(tap) == "ho b!"
    eventually(lambda: "greeting b" in next_event(logs)["message"])
    assert "did you mean `op`?" in server.get("/tap/opp", status=404)


def test_a_tap_that_nobody_reads_does_not_slow_the_job(server):
    _unread = numbering(server).open("GET", "/v1/jobs/j/tap/op")
    server.send(events(*(("k" * 200, n) for n in range(60_000))))
    assert len(server.output(60_000)) == 60_000


def test_metrics(server):
    server.job.source(url="http:", event_time="n").operator("op", function="number", key_by="k")
    server.job.operator("greet", params={"greeting": "hi"})
    server.put(), server.send(events(*(('h"\not', n) for n in range(5001)))), server.output(5001)
    server.swap(operator="greet", params={"greeting": "ho"})
    metrics, own = server.metrics(), 'job_name="j",operator="op"'
    total = lambda name: sum(value for key, value in metrics.items() if key.startswith(f"penstock_{name}"))  # noqa: E731
    assert (
        total("source_records_total") == total(f"subtask_records_total{{{own}") == total("sink_records_total") == 5001
    )
    assert metrics['penstock_guest_counter_total{job_name="j",operator="greet",counter="greeted"}'] == 5001
    assert (metrics[f"penstock_watermark_seconds{{{own}}}"], total("source_lag"), total("state_keys")) == (4.999, 0, 1)
    assert total("hot_key_share") > 0.9 and any(r'key="\"h\\\"\\not\""' in key for key in metrics)
    assert all(total(name) > 0 for name in ("wasm_seconds_total", "state_bytes", "checkpoint_bytes", "job_up"))
    assert 'penstock_source_back_pressure_seconds_total{job_name="j",source="in"}' in metrics


def test_the_commands_print_json(server):
    job = server.job.source(url="http:").operator("op", function="greet", params={"greeting": "hi"}).sink(url="out/")

    def command(*arguments):
        return job.call(*arguments, "--json").records[-1]

    assert [command("deploy", "--name=j")["action"] for _ in range(2)] == ["create", "none"]
    assert command("swap", "j", "op", "--param=greeting=\x1b[2J", "--param=marks=2")["revision"] == 2
    tap = subprocess.Popen([PENSTOCK, "tap", "j", "op", "-n1"], env=job.env, stdout=subprocess.PIPE)
    eventually(lambda: server.send(events(("a", 1))) and tap.poll() is not None)
    assert tap.stdout.read() == b'"\\u001b[2J a!!"\n'
    assert command("shadow", "j", "op", "functions.wasm")["component"] == "functions@1"
    assert command("shadow", "j", "op", "--discard")["ended"] == "it was discarded"
    assert (
        command("rollback", "j")["revision"] == command("status", "j")["revision"] == len(command("history", "j")) == 3
    )
    assert command("logs", "j")["message"].startswith("revision 3 (rollback)")
    assert [command(verb, "j")["state"] for verb in ("pause", "resume", "stop")] == ["paused", "running", "stopped"]
    assert command("delete", "j") and command("status") == []
    assert "there is no job `j`" in job.call("status", "j", status=2).said
    server.stop()
    assert "start one with `penstock serve`" in job.call("status", status=1).said
    assert "`http:` needs a server" in job.run(status=2).said and job.call("check")


def test_lines_that_were_accepted_are_not_deleted_by_a_slip(server):
    server.job.source(url="http:").operator("op", function="number", key_by="k")
    server.put()
    assert "dry_run" in server.post("/pause?dry_run=true", status=400)
    assert "dry_run" in server.post("/sources/in?dry_run=true", "{}", status=400)
    server.post("/pause")
    server.send(events(("a", 1)))
    assert "lines that it has not read" in server.call("DELETE", "/v1/jobs/j", status=409)
    server.call("DELETE", "/v1/jobs/j?force=true")


def test_the_lines_of_a_failed_job_are_not_deleted_by_a_slip(server):
    server.job.source(url="http:", event_time="n")
    server.job.operator("op", function="picky-sum", key_by="k", window={"tumbling": "1s"}, drop="late")
    server.put()
    server.send(events(("a", 13)))
    server.until("failed")
    assert "lines that it has not read" in server.call("DELETE", "/v1/jobs/j", status=409)


@pytest.mark.parametrize("path", ["components/test-functions", "tokens/any", "jobs/j/operators/op/shadow"])
def test_a_deletion_that_has_no_dry_run_refuses_one(server, path):
    assert "dry_run" in server.call("DELETE", f"/v1/{path}?dry_run=true", status=400)


def test_a_deploy_that_sets_a_parameter_is_a_swap(server):
    job = server.job.source(url="http:").operator("op", function="greet", params={"greeting": "hi"}).sink(url="out/")
    job.write("sub/job.toml", job.text("out/").replace('"functions.wasm"', '"test-functions"'))
    deploy = [PENSTOCK, "deploy", "--name=j", "--json"]
    for options, action in [([], "create"), (["--set=op.params.marks=2"], "swap")]:
        done = subprocess.run(deploy + options, cwd=job.folder / "sub", env=job.env, capture_output=True, check=True)
        assert json.loads(done.stdout)["action"] == action
