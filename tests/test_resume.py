"""Checkpoints, and what a run makes of them."""

import re
import shutil
import signal
import time

import pytest

from harness import ROOT, STATE, events, eventually, jsonl
from resuming import counting, counts, until


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("url", ["out/", "out"])
def test_a_job_goes_on_where_it_stopped(job, how, url):
    until(counting(job, events(("a", 1), ("b", 1)), url), 2, how=how)
    job.append("in.jsonl", *events(("a", 2)))
    assert "resuming from checkpoint" in job.run(*STATE, p=8).said
    assert counts(job) == [1, 1, 2]


def test_a_signal_takes_a_checkpoint_and_leaves_timers_for_the_next_run(job):
    job.source([{"k": "a", "t": 0, "set": [10], "after": 3_600_000, "say": "set"}], event_time="t", follow=True)
    running = job.operator("alarm", key_by="k").start("--state-dir=state", "--checkpoint-every=1h")
    assert running.take() == ["set"]
    assert running.stop() == []
    assert job.stored()["operators"]["alarm"]["timers"] == 2
    assert job.run(*STATE, "--set=in.follow=false").records == ["a 10 at the end", "a clock at the end"]


def test_a_timer_that_came_due_in_between_fires_at_once(job):
    running = job.source().operator("alarm", key_by="k").start(*STATE)
    running.send({"k": "a", "after": 1000, "say": "set"})
    running.take()
    fired = running.stop()
    time.sleep(1)
    running = job.start(*STATE)
    assert (fired or running.take()) == ["a clock"]
    running.says("`in` is a stream, so what came after the checkpoint is not read again")


@pytest.mark.parametrize("url", ["out/", "out.csv", "-"])
def test_a_finished_job_adds_nothing(job, url):
    job.source([{"k": "a", "t": 0, "set": [10]}], event_time="t").operator("alarm", key_by="k", params={"again": 1})
    job.sink(url=url, **({"input": "in", "columns": ["k"]} if url == "out.csv" else {})).sink("fired")
    first = job.run(*STATE).text, job.read(url)
    job.append("in.jsonl", {"k": "a", "t": 0, "say": "more"})
    again = job.run(*STATE)
    assert (again.text, job.read(url)) == ("", first[1])
    assert "had already finished" in again.said


def test_a_job_that_follows_a_source_has_checkpoints_by_default(job):
    counting(job, events(("a", 1)), follow=True)
    for count in (1, 2):
        running = job.start()
        eventually(lambda count=count: len(counts(job)) == count)
        running.stop()
        job.append("in.jsonl", *events(("a", 2)))
    assert counts(job) == [1, 2]
    assert job.stored(state=".penstock/job")["operators"]["number"]["states"]["count"]["entries"] == 1


def test_two_processes_cannot_use_one_state(job):
    counting(job, events(("a", 1)), follow=True).start(*STATE)
    eventually(job.checkpoint)
    assert "another process is using the state in state" in job.failure(*STATE, "--set=out.url=other/")


def test_a_csv_file_goes_on_with_its_header_and_line_numbers(job):
    until(counting(job, "\ufeffTitle\nn;k\n1;a\n", url="out/").source(url="in.jsonl", format="csv"), 1)
    with (job.folder / "in.jsonl").open("a") as file:
        file.write("2;a\nx;a")
    assert "in.jsonl, line 5" in job.failure(*STATE)
    job.write("in.jsonl", job.read("in.jsonl").replace("x;a", "3;a"))
    job.run(*STATE)
    assert counts(job) == [1, 2, 3]


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    "change", [lambda text: text.replace("500", "501"), lambda text: text[:100]], ids=["edited", "cut"]
)
def test_a_replaced_input_is_noticed(job, change, finished):
    counting(job, events(*(("a", n) for n in range(1000))))
    job.run(*STATE) if finished else until(job, 1000)
    job.write("in.jsonl", change(job.read("in.jsonl")).rsplit("\n", 1)[0] + "\n")
    assert "in.jsonl has been replaced" in job.failure(*STATE)
    assert len(counts(job)) == 1000
    job.run(*STATE, "--drop-state=in")
    assert counts(job) == list(range(1, 1001 + len(job.records("in.jsonl"))))


@pytest.mark.parametrize("url", ["parts/", "./parts/*.jsonl"])
def test_files_may_be_moved_together_added_or_deleted_once_read(job, url):
    for name in "12":
        job.write(f"parts/{name}.jsonl", events(("a", 0)))
    until(counting(job, None).source(url=url), 2)
    shutil.copytree(job.folder / "parts", job.folder / "deeper/moved")
    (job.folder / "deeper/moved/1.jsonl").unlink()
    job.write("deeper/moved/0.jsonl", events(("a", 0)))
    job.run(*STATE, "--set", f"in.url={job.folder}/deeper/{url.replace('parts', 'moved').removeprefix('./')}")
    assert counts(job) == [1, 2, 3]


@pytest.mark.parametrize("url", ["out/", "out"])
def test_lost_output_or_lost_state_is_never_a_silent_fresh_start(job, url):
    until(counting(job, events(("a", 1)), url), 1)
    assert "does not hold the output that the job has committed" in job.failure(*STATE, "--set=out.url=elsewhere/")
    assert "committed with checkpoints which this run lacks" in job.failure("--state-dir=other")
    assert "committed with checkpoints which this run lacks" in job.failure()
    assert counts(job) == [1]
    job.run("--state-dir=other", "--set=out.overwrite=true")
    assert counts(job) == [1]


def test_a_file_that_someone_has_added_to_is_left_alone(job):
    until(counting(job, events(("a", 1)), "out"), 1)
    job.append("out", "a note")
    assert "where the job had committed" in job.failure(*STATE)
    assert job.records("out")[-1] == "a note"


@pytest.mark.parametrize(
    ("meddle", "error"),
    [
        (lambda folder: shutil.rmtree(folder / "state"), "state was removed while the job ran"),
        (lambda folder: (folder / "out").rename(folder / "old"), "out has been moved or changed"),
        (lambda folder: (folder / "out").write_text("a note"), "out has been moved or changed"),
    ],
    ids=["state", "moved", "changed"],
)
def test_meddling_with_a_running_job_is_noticed(job, meddle, error):
    running = counting(job, events(("a", 1)), "out", follow=True).start(*STATE)
    eventually(lambda: job.read("out"))
    meddle(job.folder)
    job.append("in.jsonl", *events(("a", 2)))
    running.end(status=1)
    assert error in running.said


def test_state_cannot_be_kept_where_a_source_reads(job):
    job.write("logs/1.jsonl", [1])
    assert "would read the state" in job.source(url="logs/").run("--state-dir=logs/state", status=2).said
    assert job.run("--state-dir=logs/.state").records == [1]


def test_a_source_that_had_ended_stays_so_behind_a_closed_gate(job):
    rules = job.pipe("rules.pipe")
    job.source([], "rules").source(events(("a", 0))).operator("picky", broadcast="rules").sink(url="out/").run(*STATE)
    job.append("in.jsonl", *events(("a", 0)))
    running = job.start(*STATE, "--set=rules.url=rules.pipe", "--set=rules.follow=true")
    running.says("is waiting for its broadcast input")
    running.stop()
    rules.close()
    job.run(*STATE)
    assert job.records("out") == [None]


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "flipped": flip,
    "torn": lambda file: file.write_bytes(file.read_bytes()[:-7]),
    "emptied": lambda file: file.write_bytes(b""),
    "deleted": lambda file: file.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["checkpoint", "runs/*"])
def test_a_damaged_checkpoint_is_a_clear_error(job, pattern, damage):
    until(counting(job, events(*((f"k{n}", n) for n in range(5000)))), 5000)
    job.append("in.jsonl", *events(("k0", 0)))
    DAMAGE[damage](max((job.folder / "state").glob(pattern), key=lambda file: file.stat().st_size))
    for _ in range(2):
        assert re.search("the checkpoint is damaged: state/(checkpoint|runs/)", job.failure(*STATE))
    assert len(counts(job)) == 5000


def test_a_newer_format_is_refused(job):
    counting(job, []).run(*STATE)
    job.write("state/checkpoint", job.read("state/checkpoint").replace("checkpoint 2", "checkpoint 99", 1))
    assert "written by a newer Penstock" in job.failure(*STATE)


def test_checkpoints_are_incremental_and_compacted(job):
    def sizes():
        return [run["bytes"] for run in job.manifest()["runs"]]

    running = job.source().operator("hoard", key_by="k").start("--state-dir=state", "--checkpoint-every=0ms")
    for _ in range(12):
        running.send(*events(*((f"k{n}", 0) for n in range(1000))))
        running.take(1000)
    for _ in range(60):
        before = job.checkpoint()
        running.send(*events(("k0", 0)))
        running.take()
        eventually(lambda before=before: job.checkpoint() > before)
    assert sizes()[-1] < 100_000
    eventually(lambda: len(sizes()) < 12 and sum(sizes()) < 3_300_000)
    eventually(lambda: len(list((job.folder / "state/runs").iterdir())) == len(sizes()))


def test_broadcast_state_is_stored_once(job):
    job.source(events(*((f"k{n}", n) for n in range(5000))), "rules").source([]).operator("picky", broadcast="rules")
    sizes = [job.run(f"--state-dir={p}", p=p) and job.stored(state=str(p))["bytes"] for p in (1, 8)]
    assert sizes[1] < sizes[0] * 1.1


def test_checkpoints_go_on_behind_a_sink_that_has_stalled(job):
    job.source(events(*(("x" * 100, n) for n in range(200_000)))).sink().sink("kept", url="kept/")
    running = job.start(*STATE, reads=False)
    eventually(lambda: job.read("kept").count("\n") > 5000)
    running.process.terminate()
    time.sleep(0.2)
    running.kill()
    written = running.process.stdout.read().decode().split("\n")[:-1]
    assert len(written) < 1000
    assert {*written, *job.run(*STATE).text.splitlines()} == set(job.read("in.jsonl").splitlines())
    assert job.read("kept") == job.read("in.jsonl")


def test_checkpoints_go_on_while_the_gate_is_closed(job):
    rules = job.pipe("rules.pipe")
    job.source(name="rules", url="rules.pipe").source(events(("a", 0))).operator("picky", broadcast="rules")
    running = job.start(*STATE)
    rules.write(jsonl(events(("a", 5))))
    eventually(lambda: job.checkpoint() and job.stored()["operators"]["picky"]["states"]["rows"]["entries"])
    assert running.stop() == []


def test_a_backlog_of_timers_fires_once_though_the_job_is_killed(job):
    orders = [{"k": f"k{n}", "t": 0, "set": list(range(1, 1001))} for n in range(300)]
    job.source(orders, event_time="t", follow=True).operator("alarm", key_by="k").sink(url="out/")
    running = job.start(*STATE)
    eventually(lambda: job.checkpoint() and job.stored()["operators"]["alarm"]["timers"] == 300_000)
    job.append("in.jsonl", {"k": "k0", "t": 5000})
    eventually(lambda: list(job.folder.glob("out/*part-*")))
    running.kill()
    until(job, 300_000)
    assert len(job.records("out")) == len(set(job.records("out"))) == 300_000


def test_pending_lookups_are_asked_again_in_order(job):
    job.sql("CREATE TABLE customers (id, name); INSERT INTO customers VALUES ('B', 'Bea')")
    job.source(events(*((key, n) for n in range(50) for key in "ACB")), event_time="n")
    retrying = {"retry_on_empty": True, "retries": 10**6, "max_retry_delay": "50ms", "timeout": "1h", "capacity": 500}
    job.lookup(query="SELECT name FROM customers WHERE id = ?", order="per-key", **retrying)
    job.operator("customer", lookup="db", key_by="k").sink(url="out/")
    job.operator("collect", key_by="k", window={"tumbling": "10ms"}).sink("sums", input=["collect", "collect.late"])
    assert until(job, 50, p=8).lines.qsize() == 0
    before = job.checkpoint()
    running = job.start(*STATE, p=2)
    eventually(lambda: job.checkpoint() > before)
    assert running.stop() == []
    job.sql("INSERT INTO customers VALUES ('A', 'Al'), ('C', 'Cy')")
    sums = job.run(*STATE, p=3).records
    for key in "ABC":
        assert [it["n"] for it in job.records("out") if it["k"] == key] == list(range(50))
        assert [it["n"] for it in sums if it["k"] == key] == [45, 145, 245, 345, 445]


def test_the_gate_closes_until_a_table_has_caught_up(job):
    job.sql("CREATE TABLE t (k TEXT PRIMARY KEY, n); INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 3)")
    job.source(name="rules", url="sqlite:tables.db", table="t", follow=True)
    until(job.source([{}]).operator("mirror", broadcast="rules").sink(url="out/"), 4, p=1)
    job.sql("UPDATE t SET n = 9 WHERE k = 'a'; DELETE FROM t WHERE k = 'b'; INSERT INTO t VALUES ('d', 4)")
    job.append("in.jsonl", {})
    job.run(*STATE, p=1)
    assert job.records("out")[4:] == ["delete b", "update a=9 from Some(1)", "insert d=4", "subtask 0 has a=9 c=3 d=4"]


ROWS = "WITH RECURSIVE s(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i < 299999) SELECT 'k' || i, i FROM s"


def interrupt(job):
    job.sql(f"CREATE TABLE t (k TEXT PRIMARY KEY, n); INSERT INTO t {ROWS}")
    running = job.start("--state-dir=state", "--checkpoint-every=0ms")
    eventually(lambda: job.read("out"))
    running.kill()
    assert 0 < job.read("out").count("\n") < 300_000
    job.sql("DELETE FROM t WHERE n < 10")


def test_an_interrupted_snapshot_starts_again_and_rows_that_vanished_are_deleted(job):
    job.source(name="rules", url="sqlite:tables.db", table="t").operator("keep")
    interrupt(job.source([]).operator("mirror", broadcast="keep").sink(url="out/"))
    job.run(*STATE)
    assert job.stored()["operators"]["mirror"]["states"]["rows"]["entries"] == 299_990
    assert "delete k0" in job.records("out")


def test_an_interrupted_table_gives_each_row_to_a_sink_once(job):
    interrupt(job.source(url="sqlite:tables.db", table="t").sink(url="out/"))
    job.run(*STATE)
    assert [it["n"] for it in job.records("out")] == list(range(300_000))


def test_a_database_that_fails_for_a_while_restarts_the_job_with_back_off(job):
    job.sql("CREATE TABLE t (k TEXT PRIMARY KEY, n); INSERT INTO t VALUES ('a', 1)")
    job.source(name="rules", url="sqlite:tables.db", table="t", follow=True, poll_every="10ms")
    running = job.source([], follow=True).operator("mirror", broadcast="rules").sink(url="out/").start(*STATE)
    eventually(lambda: job.records("out"))
    job.sql("ALTER TABLE t RENAME TO away")
    running.says("no such table: t; restarting from the last checkpoint in 400ms")
    job.sql("INSERT INTO away VALUES ('b', 2); ALTER TABLE away RENAME TO t")
    eventually(lambda: job.records("out") == ["insert a=1", "insert b=2"])
    running.stop()


def test_the_first_format_still_opens(job):
    """`stored/1` is what its job left when it was stopped. Never make it again: add a folder for each new format."""
    shutil.copytree(ROOT / "tests/stored/1", job.folder, dirs_exist_ok=True)
    job.sql(job.read("tables.sql") + "INSERT INTO customers VALUES ('a', 'Al');")
    job.write("in.csv", job.read("in.csv") + "a,12\na,8\nb,99\n")
    job.run(*STATE, "--set=in.follow=false", p=2)
    for name in ("out", "limits.jsonl"):
        assert sorted(job.read(name).splitlines()) == job.read(f"right/{name}").splitlines()
