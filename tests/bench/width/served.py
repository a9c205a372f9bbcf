"""Jobs on a server. Their memory is the server's and the job's together."""

import json
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from api import Api, server
from runs import Run

from . import jobs
from .data import FOLDER, Data
from .jobs import OUT, TOTALS
from .starts import probes

CLIENTS, LINES = 4, 1000
PATIENCE = 600


@contextmanager
def serving() -> Iterator[Api]:
    jobs.reset()
    with server(OUT / ".data", files=FOLDER) as api:
        for component in jobs.PROJECTS:
            api.upload(component, component)
        yield api


def peak_mb(api: Api) -> float:
    kibibytes = 0
    # A process or thread may end while it is looked at.
    with suppress(OSError):
        for pid in api.processes():
            kibibytes += sum(map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())))
    return kibibytes * 1024 / 1e6


def until(api: Api, started: float, reached: Callable[[], bool]) -> Run:
    """Memory is read all along, since a finished job has no process."""
    peak = 0.0
    while not reached():
        peak = max(peak, peak_mb(api))
        if time.perf_counter() > started + PATIENCE:
            raise SystemExit(f"a served job is stuck: {api.job()}")
        time.sleep(0.01)
    return Run(time.perf_counter() - started, max(peak, peak_mb(api)))


def from_files(data: Data, size: int) -> Run:
    facts = data.prepare(size)
    with serving() as api:
        started = time.perf_counter()
        api.call("PUT", "/v1/jobs/j", jobs.toml(jobs.chain(jobs.files(data, size), TOTALS)).encode())
        done = until(api, started, lambda: api.job()["state"] == "finished")
    jobs.expect(jobs.running(facts))
    return done


def ingest(data: Data, size: int) -> Run:
    """The clients' requests interleave, so the job is one whose results do not depend on their order."""
    facts = data.prepare(size)
    lines = (file.read_bytes().splitlines(keepends=True) for file in data.files(size))
    bodies = [b"".join(some[at : at + LINES]) for some in lines for at in range(0, len(some), LINES)]

    def client(number: int) -> None:
        connection = HTTPConnection("127.0.0.1", api.port)
        for body in bodies[number::CLIENTS]:
            api.call("POST", "/v1/jobs/j/sources/in", body, connection)

    with serving() as api, ThreadPoolExecutor(CLIENTS) as pool:
        job = jobs.chain({"url": "http:"}, jobs.function("step", key_by="key"))
        api.call("PUT", "/v1/jobs/j", jobs.toml(job).encode())
        started = time.perf_counter()
        list(pool.map(client, range(CLIENTS)))
        done = until(api, started, lambda: api.written() >= size)
        api.call("POST", "/v1/jobs/j/stop")
    jobs.expect(jobs.each_once(facts))
    return done


def rescale(data: Data, size: int) -> Run:
    """From the call until the job, with one more subtask, has written results for records posted after it."""
    lines, right = probes(data, size)
    job = jobs.chain(jobs.files(data, size), TOTALS | {"input": ["in", "again"]})
    job["source.again"] = {"url": "http:"}
    with serving() as api:
        api.call("PUT", "/v1/jobs/j", jobs.toml(job).encode())
        until(api, time.perf_counter(), lambda: api.written() >= size)
        # Reading a key takes a checkpoint, so the time is not that of one left over from loading.
        api.call("GET", f"/v1/jobs/j/operators/op0/state/{json.loads(lines.splitlines()[0])['key']}")
        parallelism = api.job()["parallelism"] + 1
        started = time.perf_counter()
        api.call("POST", "/v1/jobs/j/rescale", json.dumps({"parallelism": parallelism}))
        api.call("POST", "/v1/jobs/j/sources/again", lines)
        # Counts begin again with the job's new process.
        done = until(api, started, lambda: api.written() == right[0] - size)
        api.call("POST", "/v1/jobs/j/stop")
    jobs.expect(right)
    return done
