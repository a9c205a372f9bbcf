"""What checkpoints, restoring, spilling and dead letters cost."""

import json
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import runs
from inputs import CACHE, Inputs, blocks
from runs import OUT, PENSTOCK, ROOT, STATE, Run

FUNCTIONS = ROOT / "target/components/test-functions.wasm"


def in_turn(rounds: int, *ways: Callable[[], Run]) -> list[float]:
    """Each way's median time."""
    times = [[way().seconds for way in ways] for _ in range(rounds)]
    return [median(column) for column in zip(*times)]


def checkpoints(inputs: Inputs, rounds: int) -> str:
    ways = [[STATE], [], [STATE, "--checkpoint-every=1h"]]
    each_second, none, last = in_turn(rounds, *(partial(runs.penstock, inputs, *options) for options in ways))
    costs = f"{each_second / none - 1:+.0%} against none, {each_second / last - 1:+.0%} against one at the end"
    return f"| A checkpoint each second on {inputs.name} | {each_second:.2f} s: {costs} |"


def restore(inputs: Inputs, rounds: int) -> str:
    """A finished job that is run again restores all its state, reads nothing, and exits."""
    runs.penstock(inputs, STATE)
    again = [*runs.example_arguments(inputs), STATE]
    same, other = in_turn(rounds, lambda: runs.timed(again), lambda: runs.timed([*again, "--parallelism=3"]))
    return f"| Restoring {inputs.keys:,} keys | {same:.2f} s, and {other:.2f} s at another parallelism |"


def input_file(name: str, lines: Callable[[], Iterable[str]]) -> Path:
    file = CACHE / f"{name}.jsonl"
    if not file.exists():
        with file.with_suffix(".part").open("w") as out:
            out.writelines(lines())
        file.with_suffix(".part").rename(file)
    return file


def run_function(function: str, file: Path, *options: str) -> Run:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    runs.warm(file)
    (OUT / "job.toml").write_text(f"""
        source.in.url = {json.dumps(str(file))}
        sink.out = {{ input = "{function}", url = "out/" }}
        sink.letters = {{ input = "{function}.errors", url = "letters/" }}
        [operator.{function}]
        component = {json.dumps(str(FUNCTIONS))}
        input = "in"
        key_by = "k"
        on_error = "dead-letter"
    """)
    return runs.timed(["run", OUT / "job.toml", *options])


def count(sink: str, ending: bytes = b"") -> int:
    return sum(line.endswith(ending) for lines in blocks(OUT / sink) for line in lines)


def spill(keys: int) -> str:
    """Each key comes twice, so that every value is read back from the disk. The function checks its bytes."""
    file = input_file(f"hoard-{keys}", lambda: (f'{{"k": "k{n * 7919 % keys}", "n": {n}}}\n' for n in range(2 * keys)))
    run = run_function("hoard", file, STATE, "--state-memory=256MB")
    if (count("out", b'"count":1}'), count("out", b'"count":2}'), count("letters")) != (keys, keys, 0):
        raise SystemExit("the results with state on disk are wrong")
    speed = f"{run.seconds:.0f} s, {2 * keys / run.seconds:,.0f} records a second, {run.resident_mb:.0f} MB resident"
    return f"| {keys / 1e6:g} GB of state under a budget of 256 MB | {speed} |"


def dead_letters(records: int, rounds: int) -> Iterator[str]:
    faults = {"no fault": "1", "a decode error": '"x"', "a returned error": "-1", "a panic": "-2"}

    def way(fault: str, n: str) -> Callable[[], Run]:
        def lines() -> Iterator[str]:
            return (f'{{"k": "k{i % 997}", "n": {i if i % 1000 else n}}}\n' for i in range(records))

        def run() -> Run:
            done, bad = run_function("fussy", file), 0 if fault == "no fault" else len(range(0, records, 1000))
            if (count("out"), count("letters")) != (records - bad, bad):
                raise SystemExit(f"the results with {fault} are wrong")
            return done

        file = input_file(f"{fault.replace(' ', '-')}-{records}", lines)
        return run

    clean, *others = in_turn(rounds, *(way(fault, n) for fault, n in faults.items()))
    for fault, seconds in zip(list(faults)[1:], others):
        yield f"| One record in 1,000 dead-lettered for {fault} | {clean / seconds:.0%} of the throughput |"


def report(sensors: Inputs, keyed: Inputs, rounds: int) -> Iterator[str]:
    subprocess.run([PENSTOCK, "build", ROOT / "tests/functions"], check=True, stdout=subprocess.DEVNULL)
    yield "| Measure | Result |\n|---|---|"
    yield checkpoints(sensors, rounds)
    yield checkpoints(keyed, rounds)
    yield restore(keyed, rounds)
    yield spill(sensors.records // 10)
    yield from dead_letters(sensors.records // 2, rounds)
