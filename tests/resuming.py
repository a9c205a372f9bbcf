"""What the tests of checkpoints share."""

import signal

from harness import STATE, eventually


def counting(job, records, url="out/", **source):
    return job.source(records, poll_every="5ms", **source).operator("number", key_by="k").sink(url=url)


def until(job, count, *options, out="out", how=signal.SIGTERM, p=3):
    """Follows the input until that many records are committed, and then stops."""
    running = job.start(*STATE, "--set=in.follow=true", *options, p=p)
    eventually(lambda: job.read(out).count("\n") >= count or running.process.poll())
    running.kill() if how == signal.SIGKILL else running.stop(how)
    return running


def counts(job, out="out"):
    return [it["count"] for it in job.records(out)]
