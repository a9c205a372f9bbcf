"""Job files, one timed run of one, and the check of its results."""

import json
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import runs
from runs import PENSTOCK, ROOT, Run

from .data import FOLDER, Data, Facts

OUT = FOLDER / "out"
PROJECTS = {"even-keys": "examples/even-keys", "bench-functions": "tests/bench/functions"}

# The keys of a source, an operator, a lookup or a sink; and those of a job, by their table's name.
Table = dict[str, object]
Job = dict[str, Table]
# The number of results, and the sum of their field `sum`.
Answer = tuple[int, int]

TOTALS: Table = {"component": "even-keys", "function": "totals", "key_by": "key"}


def function(name: str, **keys: object) -> Table:
    return {"component": "bench-functions", "function": name, **keys}


def steps(count: int) -> list[Table]:
    """Every third has a key, so that records are exchanged on their way."""
    return [function("step", key_by="key") if n % 3 == 2 else function("step") for n in range(count)]


def build() -> None:
    for project in PROJECTS.values():
        subprocess.run([PENSTOCK, "build", ROOT / project], check=True, stdout=subprocess.DEVNULL)


def chain(source: Table, *operators: Table) -> Job:
    job, before = {"source.in": source}, "in"
    for n, operator in enumerate(operators):
        job[f"operator.op{n}"], before = {"input": before, **operator}, f"op{n}"
    return job | {"sink.out": {"input": before, "url": f"{OUT}/results/"}}


def files(data: Data, size: int) -> Table:
    """A lone file is named, since only then does it have a watermark from its start."""
    first, *others = data.files(size)
    return {"url": f"{first.parent}/" if others else str(first)}


def inline(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def toml(job: Job) -> str:
    return "".join(f"{name} = {inline(table)}\n" for name, table in job.items())


def reset() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)


def run(job: Job) -> Run:
    def located(table: Table) -> Table:
        name = table.get("component")
        return table | {"component": f"{ROOT}/target/components/{name}.wasm"} if name else table

    file = OUT / "job.toml"
    file.write_text(toml({name: located(table) for name, table in job.items()}), encoding="utf-8")
    # This compiles the components, which the timed run then finds in the cache.
    runs.timed(["check", file])
    return runs.timed(["run", file, f"--state-dir={OUT / 'state'}"])


def numbers(field: str) -> Iterator[list[int]]:
    """One field of all committed results, in their order, a block at a time."""
    pattern = re.compile(rb'"%b":(\d+)' % field.encode())
    for part in sorted((OUT / "results").glob("part-*")):
        with part.open("rb") as lines:
            while block := lines.read(1 << 20) + lines.readline():
                yield list(map(int, pattern.findall(block)))


def expect(right: Answer, found: Answer | None = None) -> None:
    if found is None:
        blocks = [(len(block), sum(block)) for block in numbers("sum")]
        found = sum(count for count, _ in blocks), sum(total for _, total in blocks)
    if found != right:
        raise SystemExit(f"the job in {OUT} gave a count and sum of {found}, where {right} is right")


def running(facts: Facts) -> Answer:
    return facts.records, facts.running


def each_once(facts: Facts) -> Answer:
    return facts.records, facts.values


def priced(facts: Facts) -> Answer:
    """A product's price is its key."""
    return facts.records, facts.values + facts.keys


@dataclass(frozen=True)
class FromFiles:
    """A job from files to a folder."""

    data: Data
    operators: list[Table]
    answer: Callable[[Facts], Answer] = running
    event_time: bool = False

    def __call__(self, size: int) -> Run:
        facts = self.data.prepare(size)
        reset()
        source = files(self.data, size) | ({"event_time": "time"} if self.event_time else {})
        done = run(chain(source, *self.operators))
        expect(self.answer(facts))
        return done
