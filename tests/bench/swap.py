"""The pause in output at a swap, the time from an upload to its first output, and the speed of `http:` sources."""

import json
import multiprocessing
import os
import random
import shutil
import time
from bisect import bisect
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median, quantiles

from api import Api, server
from runs import OUT

RECORDS_PER_MS = 50
SWAPS = 200
JOB = """
[source.keys]
url = "keys.jsonl"
[source.live]
url = "live.pipe"
[source.posted]
url = "http:"
[operator.counter]
component = "counter@1"
input = ["keys", "live", "posted"]
key_by = "key"
[sink.out]
input = "counter"
url = "out.pipe"
"""


def upload(api: Api, version: int, salt: int = 0) -> int:
    return api.upload("counter", f"counter_v{version}", salt)


def swap(api: Api, version: int) -> None:
    api.call("PUT", "/v1/jobs/j/operators/counter/component", json.dumps({"component": f"counter@{version}"}))


def feed(pipe: Path, keys: int) -> None:
    """Writes records for random keys each millisecond."""
    chance = random.Random(1)
    lines = [f'{{"key":{chance.randrange(keys)},"value":1}}\n' for _ in range(2_000_000)]
    bursts = ["".join(lines[at : at + RECORDS_PER_MS]).encode() for at in range(0, len(lines), RECORDS_PER_MS)]
    out, start = os.open(pipe, os.O_WRONLY), time.monotonic()
    for count in range(10**9):
        time.sleep(max(0, start + count / 1000 - time.monotonic()))
        os.write(out, bursts[count % len(bursts)])


def drain(pipe: Path, notes: Path) -> None:
    """Notes when each piece of output came, and the version of its last whole record."""
    source = os.open(pipe, os.O_RDWR)
    with notes.open("w") as out:
        while piece := os.read(source, 1 << 20):
            out.write(f"{time.monotonic()} {piece[piece.rfind(b'}') - 1] - 48}\n")


@contextmanager
def serving(keys: int) -> Iterator[Api]:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    with (OUT / "keys.jsonl").open("w") as file:
        file.writelines(f'{{"key":{key},"value":1}}\n' for key in range(keys))
    os.mkfifo(OUT / "live.pipe")
    os.mkfifo(OUT / "out.pipe")
    held_open = os.open(OUT / "live.pipe", os.O_RDWR)
    reader = multiprocessing.Process(target=drain, args=(OUT / "out.pipe", OUT / "arrivals"))
    reader.start()
    try:
        with server(OUT / ".data", files=OUT) as api:
            upload(api, 1)
            upload(api, 2)
            api.call("PUT", "/v1/jobs/j", JOB)
            while api.written() < keys:
                time.sleep(0.1)
            yield api
    finally:
        reader.kill()
        os.close(held_open)


def swaps(keys: int) -> str:
    with serving(keys) as api:
        writer = multiprocessing.Process(target=feed, args=(OUT / "live.pipe", keys))
        writer.start()
        while api.written() < keys + 3000 * RECORDS_PER_MS:
            time.sleep(0.1)
        spans, uploads = [], []
        for count in range(SWAPS):
            started = time.monotonic()
            swap(api, 2 - count % 2)
            spans.append((started, time.monotonic()))
            time.sleep(0.25)
        for count in range(10):
            uploads.append(time.monotonic())
            swap(api, upload(api, 2 - count % 2, salt=1 + count))
            time.sleep(0.5)
        time.sleep(1)
        writer.kill()
    notes = [line.split() for line in (OUT / "arrivals").read_text().splitlines()[:-1]]
    times, versions = [float(note[0]) for note in notes], [note[1] for note in notes]

    def longest_gap(start: float, end: float) -> float:
        around = times[bisect(times, start) - 1 : bisect(times, end) + 1]
        return max(later - earlier for earlier, later in zip(around, around[1:])) * 1000

    def until_first(start: float, version: int) -> float:
        return times[versions.index(str(version), bisect(times, start))] - start

    if any(until_first(start, 2 - count % 2) > end - start + 0.2 for count, (start, end) in enumerate(spans)):
        raise SystemExit("a swap did not show in the output")
    pauses = [longest_gap(*span) for span in spans]
    quiet = [longest_gap(end + 0.1, 2 * end - start + 0.1) for start, end in spans]
    firsts = [until_first(start, 2 - count % 2) for count, start in enumerate(uploads)]
    p99s = [quantiles(gaps, n=100, method="inclusive")[98] for gaps in (pauses, quiet)]
    cells = [f"{ms:.1f} ms" for ms in (median(pauses), *p99s)]
    answer = median(end - start for start, end in spans) * 1000
    return f"| {keys:,} | {' | '.join(cells)} | {answer:.0f} ms | {median(firsts):.2f} s, at most {max(firsts):.2f} s |"


def ingest(api: Api, lines: int, clients: int, requests: int) -> str:
    body = "".join(f'{{"key":{n % 1000},"value":{n}}}\n' for n in range(lines)).encode()

    def client(_: int) -> None:
        connection = HTTPConnection("127.0.0.1", api.port)
        for _ in range(requests):
            api.call("POST", "/v1/jobs/j/sources/posted", body, connection)

    before, started = api.written(), time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    while api.written() < before + lines * clients * requests:
        time.sleep(0.005)
    rate = clients * requests / (time.monotonic() - started)
    return f"| {lines:,} | {clients} | {rate:,.0f} | {rate * lines:,.0f} |"


def report() -> Iterator[str]:
    yield "| Keys | Pause, median | 99th percentile | The same without a swap | The call | Upload to first output |"
    yield "|---|---|---|---|---|---|"
    yield from (swaps(keys) for keys in (1000, 10_000_000))
    yield "\n| Lines in a request | Clients | Requests a second | Records a second |"
    yield "|---|---|---|---|"
    with serving(1) as api:
        yield from (ingest(api, *shape) for shape in [(1, 1, 3000), (1, 16, 500), (100, 4, 1500), (20_000, 2, 200)])
