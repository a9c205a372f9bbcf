"""One timed run of Penstock or of Flink."""

import json
import multiprocessing
import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from example_jobs import redirected
from inputs import CACHE, Inputs

ROOT = Path(__file__).resolve().parents[2]
PENSTOCK = ROOT / "target/release/penstock"
OUT = CACHE / "out"
STATE = f"--state-dir={OUT / 'state'}"


class Run(NamedTuple):
    seconds: float
    resident_mb: float


def timed(arguments: Sequence[str | Path]) -> Run:
    """A child's peak memory starts at its parent's, so a small new process is the parent."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as parent:
        return parent.submit(timed_child, arguments).result()


def timed_child(arguments: Sequence[str | Path]) -> Run:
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


def example_arguments(inputs: Inputs, file: Path | None = None) -> list[str | Path]:
    """Points an example's job, or a variant of it, at the inputs, and its sinks at folders."""
    return ["run", *redirected(file or ROOT / "examples" / inputs.name / "job.toml", inputs.folder, OUT)]


def warm(file: Path) -> None:
    """Puts a file in the page cache, so that no run waits for the disk to read it."""
    with file.open("rb", buffering=0) as data:
        while data.read(1 << 20):
            pass


def reset(inputs: Inputs) -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    for file in inputs.folder.iterdir():
        warm(file)


def penstock(inputs: Inputs, *options: str | Path, file: Path | None = None) -> Run:
    reset(inputs)
    run = timed([*example_arguments(inputs, file), *options])
    inputs.check(OUT)
    return run


def native(inputs: Inputs) -> float:
    reset(inputs)
    started = time.perf_counter()
    subprocess.run([ROOT / "target/release/bench-native", inputs.name, inputs.folder, OUT], check=True)
    seconds = time.perf_counter() - started
    inputs.check(OUT)
    return seconds


def timed_flink(inputs: Inputs, parallelism: int, *options: str) -> Run:
    """Takes Flink's net time, which leaves out the start of the JVM and the cluster."""
    command = [ROOT / "tests/workloads/flink/run", inputs.name, inputs.folder, OUT, parallelism, *options]
    said = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    timings = json.loads(said.splitlines()[-1])
    return Run(timings["net_s"], timings["max_rss_mb"])


def flink(inputs: Inputs, parallelism: int, *options: str) -> Run:
    reset(inputs)
    run = timed_flink(inputs, parallelism, *options)
    inputs.check(OUT)
    return run
