"""Whether a served job's memory, disk and descriptors stay level under steady load and swaps."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

from api import server
from idle import megabytes
from inputs import CACHE
from latency import JOB, Tally, events
from swap import swap, upload

FOLDER = CACHE / "endurance"
REQUESTS_PER_S = 10
LINES = 2000
SWAP_EVERY = 5
PATIENCE = 30


def disk_megabytes(folder: Path) -> float:
    blocks = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                blocks += Path(parent, name).stat().st_blocks
    return blocks * 512 / 1e6


def usage(pids: list[int]) -> list[str]:
    memory = [f"{megabytes(pid, 'Rss'):.0f} MB" for pid in pids]
    descriptors = [str(len(os.listdir(f"/proc/{pid}/fd"))) for pid in pids]
    return [*memory, f"{disk_megabytes(FOLDER / '.data'):.0f} MB", *descriptors]


def take_output(tally: Tally) -> None:
    for part in sorted((FOLDER / "out").glob("part-*")):
        tally.add(part.read_bytes().splitlines())
        part.unlink()


def report(minutes: float = 30) -> Iterator[str]:
    requests = round(minutes * 60 * REQUESTS_PER_S)
    sampled = {round(requests * (0.1 + 0.9 * quarter / 4)) for quarter in range(5)}
    shutil.rmtree(FOLDER, ignore_errors=True)
    yield "| Minutes | Records | Swaps | Server's memory | Job's | Data folder | Server's descriptors | Job's |"
    yield "|---|---|---|---|---|---|---|---|"
    with server(FOLDER / ".data", files=FOLDER) as api:
        upload(api, 1)
        upload(api, 2)
        api.call("PUT", "/v1/jobs/j", JOB.format(source="http:", sink="out/"))
        pids, connection = api.processes(), HTTPConnection("127.0.0.1", api.port)
        tally, swaps, start = Tally(), 0, time.monotonic()
        for request in range(1, requests + 1):
            time.sleep(max(0, start + request / REQUESTS_PER_S - time.monotonic()))
            api.call("POST", "/v1/jobs/j/sources/events", events((request - 1) * LINES, LINES), connection)
            take_output(tally)
            if request in sampled:
                # A restart would hide a leak.
                if api.processes() != pids:
                    raise SystemExit("endurance: the job restarted")
                progress = [f"{(time.monotonic() - start) / 60:.1f}", f"{request * LINES:,}", str(swaps)]
                yield f"| {' | '.join(progress + usage(pids))} |"
            if request % (SWAP_EVERY * REQUESTS_PER_S) == 0:
                swaps += 1
                swap(api, 1 + swaps % 2)
        deadline = time.monotonic() + PATIENCE
        while tally.records < requests * LINES:
            if time.monotonic() > deadline:
                raise SystemExit(f"endurance: {requests * LINES - tally.records:,} records did not arrive")
            time.sleep(0.1)
            take_output(tally)
    shutil.rmtree(FOLDER)
