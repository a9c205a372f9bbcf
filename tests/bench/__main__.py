"""Times Penstock beside Flink. The two take turns on the same inputs, and every run's results are checked."""

import argparse
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import runs
import state
import swap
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
    parser.add_argument("--only", action="append", choices=[*WORKLOADS, "state", "server"], help="run this part alone")
    parser.add_argument("--records", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    parts = args.only or [*WORKLOADS, "state", "server"]
    inputs = {name: Inputs(name, args.records, keys) for name, keys in WORKLOADS.items()}
    compared = [inputs[name] for name in parts if name in WORKLOADS]
    stateful = [inputs["sensor-config"], inputs["even-keys"]] if "state" in parts else []
    with ProcessPoolExecutor() as pool:
        list(pool.map(Inputs.prepare, {*compared, *stateful}))
    if compared:
        print("| Workload | Flink (parallelism) | Penstock | Ratio | Penstock's memory | 100 records |")
        print("|---|---|---|---|---|---|")
    for workload in compared:
        short = short_run(workload.name)
        print(beside_flink(workload, args.rounds) + short, flush=True)
    for line in state.report(stateful[0], stateful[1], 2 * args.rounds + 1) if stateful else []:
        print(line, flush=True)
    for line in swap.report() if "server" in parts else []:
        print(line, flush=True)
    shutil.rmtree(runs.OUT)


if __name__ == "__main__":
    main()
