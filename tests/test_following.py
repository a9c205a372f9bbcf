"""Files that grow, rotate and are replaced, while a job runs and while it is stopped."""

import pytest

from harness import STATE, eventually

URLS = pytest.mark.parametrize("url", ["logs/app.log", "logs/", "logs/*.log"])


def start(job, url):
    job.source(url=url, format="json", follow=True, poll_every="5ms").sink(url="out/")
    return job.start(*STATE)


def wait_for(job, *numbers):
    eventually(lambda: len(job.records("out")) >= len(numbers) or job.started[-1].process.poll())
    assert job.records("out") == list(numbers), job.started[-1].said


def rotate(job, *records):
    (job.folder / "logs/app.log").rename(job.folder / "logs/app.log.1")
    job.write("logs/app.log", records)


@URLS
def test_a_rotated_file_is_read_once_with_what_its_writer_adds_late(job, url):
    job.write("logs/app.log", [1])
    running = start(job, url)
    wait_for(job, 1)
    rotate(job, 2)
    wait_for(job, 1, 2)
    job.append("logs/app.log.1", 3)
    wait_for(job, 1, 2, 3)
    running.stop()
    job.append("logs/app.log", 4)
    start(job, url)
    wait_for(job, 1, 2, 3, 4)


@URLS
def test_a_file_may_be_rotated_while_the_job_is_stopped(job, url):
    job.write("logs/app.log", [1])
    running = start(job, url)
    wait_for(job, 1)
    running.stop()
    job.append("logs/app.log", 2)
    rotate(job, 3)
    start(job, url)
    eventually(lambda: len(job.records("out")) == 3)
    assert sorted(job.records("out")) == [1, 2, 3]


@pytest.mark.parametrize("content", [[], [3, 4], [3, 4, 5]], ids=["emptied", "as-long", "longer"])
def test_a_file_that_is_written_anew_is_read_from_its_start(job, content):
    job.write("logs/app.log", [1, 2])
    running = start(job, "logs/app.log")
    wait_for(job, 1, 2)
    before = job.checkpoint()
    with (job.folder / "logs/app.log").open("r+" if content else "w") as file:
        file.write("".join(f"{n}\n" for n in content))
    eventually(lambda: job.checkpoint() > before)
    wait_for(job, 1, 2, *content)
    running.stop()
    job.append("logs/app.log", 9)
    start(job, "logs/app.log")
    wait_for(job, 1, 2, *content, 9)


def test_any_of_many_files_may_grow_or_have_its_name_used_again(job):
    for n in range(100):
        job.write(f"logs/{n}.log", [n])
    start(job, "logs/")
    wait_for(job, *range(100))
    job.append("logs/1.log", 100)
    wait_for(job, *range(101))
    job.write("new", [0]).rename(job.folder / "logs/0.log")
    wait_for(job, *range(101), 0)


def test_half_a_line_waits_for_its_rest_across_a_stop(job):
    job.write("logs/a.log", [1])
    job.write("logs/b.log", [2])
    running = start(job, "logs/")
    wait_for(job, 1, 2)
    running.stop()
    job.write("logs/a.log", "1\n3")
    job.append("logs/b.log", 4)
    start(job, "logs/")
    wait_for(job, 1, 2, 4)
    job.append("logs/a.log", 5)
    wait_for(job, 1, 2, 4, 35)


def test_a_database_that_is_replaced_is_read_again(job):
    def publish(n):
        (job.folder / "tables.db").rename(job.folder / f"old-{n}.db")
        job.sql(f"CREATE TABLE t (k PRIMARY KEY, n, name); INSERT INTO t VALUES ('a', {n}, 'v{n}')")

    job.sql("CREATE TABLE t (k PRIMARY KEY, n, name); INSERT INTO t VALUES ('a', 1, 'v1')")
    job.source([], follow=True).lookup(query="SELECT name FROM t WHERE k = ?").operator("customer", lookup="db").sink()
    job.source(name="rules", url="sqlite:tables.db", table="t", follow=True, poll_every="20ms")
    job.operator("mirror", input="in", broadcast="rules").sink("changes", url="changes/")
    running = job.start(*STATE)
    job.append("in.jsonl", {"k": "a", "n": 0})
    assert running.take()[0]["found"] == "v1"
    publish(2)
    eventually(lambda: "update a=2 from Some(1)" in job.records("changes"))
    job.append("in.jsonl", {"k": "a", "n": 0})
    assert running.take()[0]["found"] == "v2"


def test_a_job_that_has_finished_goes_on_once_its_source_is_followed(job):
    job.source([{"k": "a", "n": 1}]).operator("number", key_by="k").run("--state-dir=state")
    job.append("in.jsonl", {"k": "a", "n": 2})
    assert job.start("--state-dir=state", "--set=in.follow=true").take()[0]["count"] == 2
