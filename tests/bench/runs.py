"""One timed run of Penstock or of Flink."""

import json
import os
import shutil
import subprocess
import time
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from inputs import CACHE, Inputs

ROOT = Path(__file__).resolve().parents[2]
PENSTOCK = ROOT / "target/release/penstock"
OUT = CACHE / "out"


class Run(NamedTuple):
    seconds: float
    resident_mb: float


def timed(arguments: Sequence[str | Path]) -> Run:
    """Runs `penstock`, from the start of its process to its exit."""
    started = time.perf_counter()
    with subprocess.Popen([PENSTOCK, *arguments], stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status != 0:
        raise SystemExit(said.decode())
    return Run(seconds, usage.ru_maxrss * 1024 / 1e6)


def example_arguments(inputs: Inputs) -> list[str | Path]:
    """Points an example's job at the inputs, and its sinks at folders."""
    file = ROOT / "examples" / inputs.name / "job.toml"
    job = tomllib.loads(file.read_text())
    readers = job["source"] | job.get("lookup", {})
    urls = {name: node["url"].replace("data/", f"{inputs.folder}/") for name, node in readers.items()}
    urls |= {name: f"{OUT / name}/" for name in job["sink"]}
    return ["run", file, *(f"--set={name}.url={url}" for name, url in urls.items())]


def warm(file: Path) -> None:
    """Puts a file in the page cache, so that no run waits for the disk to read it."""
    with file.open("rb", buffering=0) as data:
        while data.read(1 << 20):
            pass


def reset(inputs: Inputs) -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    for file in inputs.folder.iterdir():
        warm(file)


def penstock(inputs: Inputs, *options: str | Path) -> Run:
    reset(inputs)
    run = timed([*example_arguments(inputs), *options])
    inputs.check(OUT)
    return run


def flink(inputs: Inputs, parallelism: int) -> Run:
    """Takes Flink's net time, which leaves out the start of the JVM and the cluster."""
    reset(inputs)
    command = [ROOT / "tests/workloads/flink/run", inputs.name, inputs.folder, OUT, parallelism]
    said = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    timings = json.loads(said.splitlines()[-1])
    inputs.check(OUT)
    return Run(timings["net_s"], timings["max_rss_mb"])
