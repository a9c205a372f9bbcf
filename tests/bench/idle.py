"""What served jobs cost while no record comes."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from confluent_kafka import Producer

import servers
import services
from api import Api, server
from latency import JOB, events
from runs import OUT
from servers import KAFKA
from swap import upload

JOBS = 100
SETTLE = 5
SECONDS = 20
PATIENCE = 60


def cpu_seconds(pids: list[int]) -> dict[Path, float]:
    """For each thread, since the clock ticks of a process are too coarse."""
    threads = {}
    for pid in pids:
        for file in Path(f"/proc/{pid}/task").glob("*/schedstat"):
            with suppress(FileNotFoundError, ProcessLookupError):
                threads[file] = int(file.read_text().split()[0]) / 1e9
    return threads


def megabytes(pid: int, field: str) -> float:
    (kilobytes,) = re.findall(rf"^{field}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
    return int(kilobytes) * 1024 / 1e6


def await_output(api: Api, name: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not ((job := api.call("GET", f"/v1/jobs/{name}"))["stats"] and job["stats"]["sinks"][0]["records"]):
        if time.monotonic() > deadline:
            raise SystemExit(f"idle: a job wrote nothing: {job}")
        time.sleep(0.05)


def row(label: str, jobs: list[str]) -> str:
    """Each job handles a record first, so that whatever starts lazily has started."""
    shutil.rmtree(OUT, ignore_errors=True)
    with server(OUT / ".data", files=OUT) as api:
        upload(api, 1)
        for number, job in enumerate(jobs):
            api.call("PUT", f"/v1/jobs/j{number}", job)
            if '"http:"' in job:
                api.call("POST", f"/v1/jobs/j{number}/sources/events", events(0, 1))
        for number in range(len(jobs)):
            await_output(api, f"j{number}")
        time.sleep(SETTLE)
        pids = api.processes()
        before, started = cpu_seconds(pids), time.monotonic()
        time.sleep(SECONDS)
        used = sum(seconds - before.get(thread, 0) for thread, seconds in cpu_seconds(pids).items())
        share = used / (time.monotonic() - started)
        if len(pids) != 1 + len(jobs) or set(api.processes()) != set(pids):
            raise SystemExit("idle: a job did not keep running")
        return f"| {label} | {share:.2%} | {sum(megabytes(pid, 'Pss') for pid in pids):,.0f} MB |"


def report() -> Iterator[str]:
    posted = [JOB.format(source="http:", sink=f"out-{number}/") for number in range(JOBS)]
    yield "| A server with | Share of a core | Memory (PSS) |\n|---|---|---|"
    yield row("One idle job with an `http:` source", posted[:1])
    with servers.running(KAFKA), services.topics("source", "sink", partitions=1) as topics:
        producer = Producer({"bootstrap.servers": KAFKA.address})
        producer.produce(topics["source"], events(0, 1).rstrip())
        producer.flush()
        urls = {end: f"kafka://{KAFKA.address}/{topic}" for end, topic in topics.items()}
        yield row("One idle job from Kafka to Kafka", [JOB.format(**urls)])
    yield row(f"{JOBS} idle jobs with `http:` sources", posted)
