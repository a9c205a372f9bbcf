"""Sources and sinks that need no server."""

import pytest

from harness import events, eventually, jsonl


def one(n):
    return events(("a", n))


@pytest.mark.parametrize("url", ["parts", "parts/", "parts/*.jsonl", "file://parts/*.jsonl"])
def test_files_are_read_in_the_order_of_their_names_and_hidden_ones_are_not(job, url):
    for n in (10, 2, 1):
        job.write(f"parts/day-{n}.jsonl", one(n))
    job.write("parts/.day-3.jsonl", one(3))
    assert [it["n"] for it in job.source(url=url).results()] == [1, 2, 10]


def test_each_file_of_a_folder_has_its_own_header(job):
    job.write("parts/1.csv", "k,n\na,1\n")
    job.write("parts/2.csv", "n;k\n2;a\n")
    assert [it["count"] for it in job.source(url="parts/").operator("number", key_by="k").results()] == [1, 2]


def test_a_later_file_with_earlier_times_is_not_late(job):
    job.write("parts/1.jsonl", one(100))
    job.write("parts/2.jsonl", one(1))
    job.source(url="parts/", event_time="n").operator("collect", key_by="k", window={"tumbling": "1s"}, drop="late")
    assert job.results()[0]["values"] == [100, 1]


def test_standard_input_to_standard_output(job):
    outcome = job.source().run(stdin=jsonl(one(1)))
    assert outcome.text == jsonl(one(1))
    assert "1 read" in outcome.said


def test_a_followed_file_is_read_as_it_grows_and_after_its_rotation(job):
    running = job.source(jsonl(one(1)) + '{"k": "a", ', follow=True, poll_every="10ms").start()
    assert running.take() == one(1)
    with (job.folder / "in.jsonl").open("a") as file:
        file.write('"n": 2}\n')
    assert running.take() == one(2)
    job.write("next", one(3)).rename(job.folder / "in.jsonl")
    assert running.take() == one(3)


def test_a_followed_folder_feeds_a_folder_as_files_arrive(job):
    (job.folder / "parts").mkdir()
    job.source(url="parts/", follow=True, poll_every="10ms").sink(url="out/").start()
    for n in (1, 2):
        job.write(f"parts/{n}.jsonl", one(n))
        eventually(lambda n=n: len(job.records("out")) == n)


def test_a_table_or_a_query_is_a_source(job):
    job.sql('''CREATE TABLE "a ""b""" (t, i, r, b, z); INSERT INTO "a ""b""" VALUES ('é', 1, 0.5, x'00ff', NULL)''')
    job.source(url="sqlite:tables.db", table='a "b"')
    assert job.results() == [{"t": "é", "i": 1, "r": 0.5, "b": "AP8=", "z": None}]
    assert job.source(url="sqlite:tables.db", query="SELECT 1 AS n").results() == [{"n": 1}]


@pytest.mark.parametrize("url", ["out.jsonl", "out/"])
def test_a_run_replaces_the_output_of_the_last(job, url):
    job.source(one(1) * 3).sink(url=url).run()
    job.source(one(2)).run()
    assert job.records(url) == one(2)


@pytest.mark.parametrize(("url", "file"), [("out.jsonl", "out.jsonl"), ("out/", "out/part-000000001.jsonl")])
def test_a_sink_does_not_destroy_what_it_did_not_write(job, url, file):
    job.write(file, "precious\n")
    assert "Penstock did not write" in job.source(one(1)).sink(url=url).run(status=2).said
    assert job.read(file) == "precious\n"
    job.run("--set", "out.overwrite=true")
    assert job.records(url) == one(1)


def test_a_sink_does_not_destroy_its_own_file_once_that_was_edited(job):
    job.source(one(1)).sink(url="out.jsonl").run()
    job.append("out.jsonl", "a note")
    assert "Penstock did not write" in job.errors()


def test_a_sink_cannot_write_where_a_source_reads(job):
    assert "the source `in` reads from there" in job.source(one(1)).sink(url="./in.jsonl", overwrite=True).errors()


def test_a_failed_run_leaves_a_folder_as_it_was(job):
    job.source(one(1)).operator("keep").sink(url="out/").run()
    job.write("in.jsonl", jsonl(one(2)) + "bad\n")
    job.failure()
    assert job.records("out") == one(1)


@pytest.mark.parametrize("url", ["kept.jsonl", "kept/"])
def test_two_jobs_cannot_write_one_place(job, url):
    running = job.source().sink().sink("kept", url=url).start()
    running.send(*one(1))
    running.take()
    assert "another job is writing it" in job.failure()


def test_a_full_disk_fails_the_job(job):
    assert "cannot write /dev/full: No space left" in job.source(one(1)).sink(url="/dev/full").failure()
