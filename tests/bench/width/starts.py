"""How long a job takes to start, with many operators or with many keys."""

import json
from itertools import islice
from statistics import median

from runs import Run

from . import jobs
from .data import Data
from .jobs import OUT, TOTALS, Answer


def start_up(operators: int) -> Run:
    def once() -> Run:
        jobs.reset()
        (OUT / "one.jsonl").write_text('{"key":1,"value":7}\n')
        done = jobs.run(jobs.chain({"url": "one.jsonl"}, *jobs.steps(operators)))
        jobs.expect((1, 7 * operators))
        return done

    # One run is too short to stand out from the noise.
    return Run(*map(median, zip(*(once() for _ in range(3)))))


def probes(data: Data, size: int) -> tuple[str, Answer]:
    """The first thousand keys again, which hash all over the state, and all results once they have been added."""
    facts = data.prepare(size)
    with data.files(size)[0].open() as file:
        lines = list(islice(file, 1000))
    return "".join(lines), (size + len(lines), facts.values + 2 * sum(json.loads(line)["value"] for line in lines))


def restore(data: Data, size: int) -> Run:
    """A finished job is run again with one more source, whose records find the state of the first run."""
    lines, right = probes(data, size)
    jobs.reset()
    jobs.run(jobs.chain(jobs.files(data, size), TOTALS))
    (OUT / "again.jsonl").write_text(lines)
    job = jobs.chain(jobs.files(data, size), TOTALS | {"input": ["in", "again"]})
    done = jobs.run(job | {"source.again": {"url": "again.jsonl"}})
    jobs.expect(right)
    return done
