"""Times Penstock beside Flink. The two take turns on the same inputs, and every run's results are checked."""

import argparse
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

import authoring
import capture
import cluster
import endurance
import idle
import kafka
import latency
import lookup
import runs
import state
import swap
import width
from compare import beside_flink
from inputs import Inputs

# Each with its number of keys, where that is not the workload's default.
WORKLOADS = {"traffic-by-user": None, "sensor-config": None, "order-goods": None, "even-keys": 1_000_000}
PARTS = [*WORKLOADS, "state", "server", "kafka", "lookup", "capture", "cluster", "authoring"]
PARTS += ["latency", "idle", "width", "endurance"]


def short_run(name: str) -> str:
    inputs = Inputs(name, 100)
    inputs.prepare()
    return f" {median(runs.penstock(inputs, runs.STATE).seconds for _ in range(11)) * 1000:.0f} ms |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part alone")
    parser.add_argument("--records", type=int, default=20_000_000)
    parser.add_argument("--kafka-records", type=int, default=5_000_000)
    parser.add_argument("--lookup-records", type=int, default=200_000)
    parser.add_argument("--lookup-rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    parts = args.only or PARTS
    inputs = {name: Inputs(name, args.records, keys) for name, keys in WORKLOADS.items()}
    compared = [inputs[name] for name in parts if name in WORKLOADS]
    stateful = [inputs["sensor-config"], inputs["even-keys"]] if "state" in parts else []
    with ProcessPoolExecutor() as pool:
        list(pool.map(Inputs.prepare, {*compared, *stateful}))
    if compared:
        print("| Workload | Flink (parallelism) | Penstock | Ratio | Penstock's memory | A native loop | 100 records |")
        print("|---|---|---|---|---|---|---|")
    for workload in compared:
        short = short_run(workload.name)
        ways = {workload.name: partial(runs.penstock, workload, runs.STATE)}
        for row in beside_flink(ways, partial(runs.flink, workload), args.rounds):
            native = median(runs.native(workload) for _ in range(args.rounds))
            print(f"{row} {native:.2f} s |{short}", flush=True)
    # Generators: nothing runs until its lines are asked for.
    reports = {
        "state": state.report(inputs["sensor-config"], inputs["even-keys"], 2 * args.rounds + 1),
        "server": swap.report(),
        "kafka": kafka.report(args.kafka_records, args.rounds),
        "lookup": lookup.report(args.lookup_records, args.lookup_rows, args.rounds),
        "capture": capture.report(),
        "cluster": cluster.report([inputs["sensor-config"], inputs["order-goods"]], args.kafka_records, args.rounds),
        "latency": latency.report(),
        "idle": idle.report(),
        "width": width.report(),
        "endurance": endurance.report(),
        "authoring": authoring.report(args.rounds),
    }
    for part in filter(parts.__contains__, reports):
        print()
        for line in reports[part]:
            print(line, flush=True)
    shutil.rmtree(runs.OUT, ignore_errors=True)


if __name__ == "__main__":
    main()
