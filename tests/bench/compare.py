"""Penstock and Flink in turn, and the ratio of their median times."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from statistics import median

from runs import Run

HEADING = "| Workload | Flink (parallelism) | Penstock | Ratio | Penstock's memory |\n|---|---|---|---|---|"


def beside_flink(ways: Mapping[str, Callable[[], Run]], flink: Callable[[int], Run], rounds: int) -> Iterator[str]:
    """A row for each way to run Penstock, against Flink at its better parallelism."""
    ours: dict[str, list[Run]] = {name: [] for name in ways}
    theirs: dict[int, list[float]] = {parallelism: [] for parallelism in (1, os.cpu_count() or 1)}
    for _ in range(rounds):
        for parallelism, times in theirs.items():
            for name, way in ways.items():
                ours[name].append(way())
                print(f"{name}: Penstock {ours[name][-1].seconds:.2f} s", file=sys.stderr)
            times.append(flink(parallelism).seconds)
            print(f"  Flink {times[-1]:.2f} s at parallelism {parallelism}", file=sys.stderr)
    best = min(theirs, key=lambda parallelism: median(theirs[parallelism]))
    peer = median(theirs[best])
    for name, done in ours.items():
        penstock, memory = median(run.seconds for run in done), max(run.resident_mb for run in done)
        yield f"| {name} | {peer:.1f} s ({best}) | {penstock:.2f} s | {peer / penstock:.1f} | {memory:.0f} MB |"
