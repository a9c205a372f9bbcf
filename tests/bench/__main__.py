"""Times Penstock beside Flink. The two take turns on the same inputs, and every run's results are checked."""

import argparse
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import runs
from inputs import Inputs

# Each with its number of keys, where that is not the workload's default.
WORKLOADS = {"traffic-by-user": None, "sensor-config": None, "order-goods": None, "even-keys": 1_000_000}


def beside_flink(inputs: Inputs, rounds: int) -> str:
    ours: list[runs.Run] = []
    theirs: dict[int, list[float]] = {parallelism: [] for parallelism in (1, os.cpu_count() or 1)}
    for _ in range(rounds):
        for parallelism, times in theirs.items():
            ours.append(runs.penstock(inputs))
            times.append(runs.flink(inputs, parallelism).seconds)
            pair = f"Penstock {ours[-1].seconds:.2f} s, Flink {times[-1]:.2f} s at parallelism {parallelism}"
            print(f"{inputs.name}: {pair}", file=sys.stderr)
    best = min(theirs, key=lambda parallelism: median(theirs[parallelism]))
    flink, penstock = median(theirs[best]), median(run.seconds for run in ours)
    memory = max(run.resident_mb for run in ours)
    return f"| {inputs.name} | {flink:.1f} s ({best}) | {penstock:.2f} s | {flink / penstock:.1f} | {memory:.0f} MB |"


def short_run(name: str) -> str:
    inputs = Inputs(name, 100)
    inputs.prepare()
    return f" {median(runs.penstock(inputs).seconds for _ in range(11)) * 1000:.0f} ms |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=WORKLOADS, help="run this workload alone")
    parser.add_argument("--records", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    chosen = [Inputs(name, args.records, WORKLOADS[name]) for name in args.only or WORKLOADS]
    with ProcessPoolExecutor() as pool:
        list(pool.map(Inputs.prepare, chosen))
    print("| Workload | Flink (parallelism) | Penstock | Ratio | Penstock's memory | 100 records |")
    print("|---|---|---|---|---|---|")
    for inputs in chosen:
        short = short_run(inputs.name)
        print(beside_flink(inputs, args.rounds) + short, flush=True)
    shutil.rmtree(runs.OUT)


if __name__ == "__main__":
    main()
