"""`penstock dev`."""

import signal

import pytest

from harness import PENSTOCK, ROOT, Running, eventually


@pytest.fixture
def dev(job):
    job.env["CARGO_TARGET_DIR"] = str(ROOT / "target/projects")

    def start(*arguments, language="rust"):
        job.call("new", "p", "--lang", language)
        job.started.append(Running([PENSTOCK, "dev", "p", *arguments], job.folder, True, job.env))
        return job.started[-1]

    return start


def edit(job, file, old, new):
    assert old in job.read(f"p/{file}")
    job.write(f"p/{file}", job.read(f"p/{file}").replace(old, new))


def test_a_save_is_a_swap_and_a_bad_one_changes_nothing(job, dev):
    running = dev("--set=payments.url=-")

    def pay():
        running.send({"user": "u", "cents": 1000})
        return running.take()[0]

    assert pay() == {"user": "u", "spent": 1000}
    edit(job, "src/lib.rs", "cx.key()", "cx.key().to_uppercase()")
    running.says("swapped after")
    assert pay() == {"user": "U", "spent": 2000}
    edit(job, "src/lib.rs", "to_uppercase()", "shout()")
    running.says("the last version runs on")
    assert "no method named `shout`" in running.said and pay() == {"user": "U", "spent": 3000}
    job.write("p/src/lib.rs", job.read("p/src/lib.rs").replace(".shout()", "").replace("i64", "u32"))
    running.says("i64 has become u32")
    assert pay() == {"user": "U", "spent": 4000}
    running.stop(signal.SIGINT)


def test_a_job_that_has_ended_runs_again_on_a_save(job, dev):
    running = dev()
    assert running.take(2)[0] == {"user": "u1", "spent": 600}
    running.says("the input has ended")
    edit(job, "job.toml", "limit = 500", "limit = 800")
    assert running.take() == [{"user": "u3", "spent": 900}]
    eventually(lambda: running.said.count("the input has ended") == 2)
    job.append("p/data/payments.jsonl", {"user": "u4", "cents": 801})
    assert running.take(2)[1] == {"user": "u4", "spent": 801}
    assert running.stop() == []


def test_followed_files_keep_their_place_through_a_restart_and_a_failure(job, dev):
    running = dev("--follow", language="python")
    running.take(2)
    edit(job, "job.toml", "params =", 'ttl = { spent = "1h" }\nparams =')
    running.says("restarting, with state kept")
    job.append("p/data/payments.jsonl", {"user": "u1", "cents": 1})
    assert running.take() == [{"user": "u1", "spent": 601}]
    edit(job, "main.py", "+ payment.cents", "+ 1 // payment.cents")
    running.says("swapped after")
    job.append("p/data/payments.jsonl", {"user": "u1", "cents": 0})
    running.says("ZeroDivisionError")
    running.says("waiting for a change")
    edit(job, "main.py", "1 // payment.cents", "5")
    assert running.take() == [{"user": "u1", "spent": 606}]


def test_its_output_does_not_stand_in_the_way_of_a_later_run(job, dev):
    running = dev("--set=out.url=alerts.jsonl")
    running.says("the input has ended")
    edit(job, "job.toml", "limit = 500", "limit = 800")
    eventually(lambda: running.said.count("the input has ended") == 2)
    running.stop()
    job.run("p", "--set=out.url=alerts.jsonl")
    assert job.records("alerts.jsonl") == [{"user": "u3", "spent": 900}]
