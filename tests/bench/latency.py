"""The time from when a record is due at a source to its arrival from the sink, under steady load."""

import itertools
import multiprocessing
import os
import re
import select
import shutil
import signal
import subprocess
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from multiprocessing.queues import SimpleQueue
from typing import NamedTuple

from confluent_kafka import Consumer, Producer, TopicPartition

import servers
import services
from api import Api, server
from runs import OUT, ROOT
from servers import KAFKA
from swap import swap, upload

KEYS = 100_000
RECORDS_PER_MS = 100
SWAP_EVERY = 2
# Long enough for the JVM to compile its code and then to catch up.
WARM_UP = 30
PATIENCE = 60
JOB = """
[source.events]
url = "{source}"
[operator.counter]
component = "counter@1"
input = "events"
key_by = "key"
[sink.out]
input = "counter"
url = "{sink}"
"""
FLINK = ["-Dexecution.checkpointing.mode=AT_LEAST_ONCE", "-Dexecution.buffer-timeout.interval=1ms"]
# Each is a parallelism and a garbage collector. The one with the lowest 99th percentile counts.
TUNINGS = [(1, "Z"), (1, "Parallel"), (2, "Z")]
CLIENT = {"socket.nagle.disable": True}
PRODUCER = {"linger.ms": 0, "enable.idempotence": True, **CLIENT}
RECORD = re.compile(rb'\{"key":(\d+),"value":(\d+)(?:,"count":(\d+),"version":[12])?\}')
# librdkafka's threads do not survive a fork.
SPAWN = multiprocessing.get_context("spawn")

Send = Callable[[bytes], object]
# Gives what has arrived, or nothing once patience has run out.
Receive = Callable[[], bytes]


def key_of(number: int) -> int:
    """Every key comes once in each round of KEYS records, in a scattered order."""
    return number * 61_813 % KEYS


def events(first: int, count: int) -> bytes:
    """A record's value is its number."""
    return b"".join(b'{"key":%d,"value":%d}\n' % (key_of(number), number) for number in range(first, first + count))


class Tally:
    """Checks that each record comes once, in its key's order, and with the right count."""

    def __init__(self, counted: bool = True) -> None:
        self.counted, self.counts, self.records = counted, [0] * KEYS, 0

    def add(self, lines: list[bytes]) -> list[int]:
        """Gives the records' numbers."""
        numbers = []
        for line in lines:
            if not (found := RECORD.fullmatch(line)):
                raise SystemExit(f"this output is no record: {line!r}")
            key, number = int(found[1]), int(found[2])
            count = number // KEYS + 1
            if key != key_of(number) or self.counts[key] != count - 1 or (self.counted and int(found[3]) != count):
                raise SystemExit(f"this output is wrong, repeated or out of order: {line!r}")
            self.counts[key] = count
            numbers.append(number)
        self.records += len(numbers)
        return numbers


class Pipes(NamedTuple):
    source: str
    sink: str

    def job(self) -> str:
        return JOB.format(source=self.source, sink=self.sink)

    def flink_options(self) -> list[str]:
        return []

    def sender(self) -> Send:
        return partial(os.write, os.open(OUT / self.source, os.O_WRONLY))

    @contextmanager
    def receiver(self) -> Iterator[Receive]:
        with open(OUT / self.sink, "r+b", buffering=0) as pipe:
            yield lambda: pipe.read(1 << 16) if select.select([pipe], [], [], PATIENCE)[0] else b""


class Topics(NamedTuple):
    source: str
    sink: str

    def job(self) -> str:
        source, sink = (f"kafka://{KAFKA.address}/{topic}" for topic in self)
        return JOB.format(source=source, sink=sink) + 'delivery = "at-least-once"'

    def flink_options(self) -> list[str]:
        return [f"--kafka={KAFKA.address}", f"--topic=events={self.source}", f"--topic=out={self.sink}"]

    def sender(self) -> Send:
        producer = Producer({"bootstrap.servers": KAFKA.address, "queue.buffering.max.messages": 0, **PRODUCER})

        def send(burst: bytes) -> None:
            producer.produce_batch(self.source, [{"value": line} for line in burst.splitlines()], 0)
            producer.poll(0)

        return send

    @contextmanager
    def receiver(self) -> Iterator[Receive]:
        def receive() -> bytes:
            # `consume` alone would wait for its batch to fill.
            if (first := consumer.poll(PATIENCE)) is None:
                return b""
            return b"\n".join([message.value() or b"" for message in (first, *consumer.consume(1000, 0))]) + b"\n"

        settings = {"group.id": "bench", "enable.auto.commit": False, "fetch.queue.backoff.ms": 1, **CLIENT}
        with Consumer({"bootstrap.servers": KAFKA.address, **settings}) as consumer:
            consumer.assign([TopicPartition(self.sink, 0, 0)])
            yield receive


Transport = Pipes | Topics
Engine = Callable[[Transport], AbstractContextManager[object]]


@contextmanager
def pipes(direct: bool) -> Iterator[Transport]:
    names = Pipes("events.pipe", "events.pipe" if direct else "out.pipe")
    with ExitStack() as stack:
        for name in set(names):
            os.mkfifo(OUT / name)
            # With both ends held, no opening blocks and no reader sees an end.
            stack.callback(os.close, os.open(OUT / name, os.O_RDWR))
        yield names


@contextmanager
def topics(direct: bool) -> Iterator[Transport]:
    with services.topics("events", "out", partitions=1) as made:
        yield Topics(made["events"], made["events" if direct else "out"])


@contextmanager
def beside(work: Callable[..., None], *arguments: object) -> Iterator[None]:
    """Does endless work in a process of its own, so that it never holds up the reader's interpreter."""
    process = SPAWN.Process(target=work, args=arguments)
    process.start()
    try:
        yield
        if not process.is_alive():
            raise SystemExit(f"latency: `{work.__name__}` failed")
    finally:
        process.kill()
        process.join()


def keep_swapping(api: Api) -> None:
    start = time.monotonic()
    for count in itertools.count(1):
        time.sleep(max(0, start + count * SWAP_EVERY - time.monotonic()))
        swap(api, 1 + count % 2)


@contextmanager
def penstock(transport: Transport) -> Iterator[None]:
    with server(OUT / ".data", files=OUT) as api:
        upload(api, 1)
        upload(api, 2)
        api.call("PUT", "/v1/jobs/j", transport.job())
        with beside(keep_swapping, api):
            yield


@contextmanager
def flink(parallelism: int, collector: str, transport: Transport) -> Iterator[None]:
    arguments = [ROOT / "tests/workloads/flink/run", "counter", OUT, OUT / "unused", parallelism, f"--gc={collector}"]
    command = [*map(str, arguments), *FLINK, *transport.flink_options()]
    # The job never ends, so its temporary files go where they will be removed.
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(OUT)}, process_group=0) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def feed(transport: Transport, bursts: int, starts: SimpleQueue[float]) -> None:
    """The first burst shows when the engine is up. Burst N is due N milliseconds after the start that is then given."""
    ready = [events(burst * RECORDS_PER_MS, RECORDS_PER_MS) for burst in range(bursts)]
    send = transport.sender()
    send(ready[0])
    start = starts.get()
    for burst in range(1, bursts):
        time.sleep(max(0, start + burst / 1000 - time.monotonic()))
        send(ready[burst])
    signal.pause()


def measure(
    connect: Callable[[bool], AbstractContextManager[Transport]], engine: Engine | None, seconds: int
) -> list[float]:
    """The median, the 99th and 99.9th percentiles and the maximum, in milliseconds."""
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    bursts, starts = (WARM_UP + seconds) * 1000, SPAWN.SimpleQueue()
    owed, pieces, times, start = bursts * RECORDS_PER_MS, [], array("d"), 0.0
    with (
        connect(engine is None) as transport,
        transport.receiver() as receive,
        engine(transport) if engine else nullcontext(),
        beside(feed, transport, bursts, starts),
    ):
        while owed > 0:
            if not (piece := receive()):
                raise SystemExit(f"latency: {owed:,} records did not arrive")
            times.append(time.monotonic())
            pieces.append(piece)
            owed -= piece.count(b"\n")
            if not start:
                starts.put(start := time.monotonic())
    tally, rest, delays = Tally(counted=engine is not None), b"", list[float]()
    for arrival, piece in zip(times, pieces):
        *lines, rest = (rest + piece).split(b"\n")
        dues = (number // RECORDS_PER_MS for number in tally.add(lines))
        delays += ((arrival - start) * 1000 - due for due in dues if due >= WARM_UP * 1000)
    delays.sort()
    return [delays[int(share * (len(delays) - 1))] for share in (0.5, 0.99, 0.999, 1)]


def row(transport: str, engine: str, figures: list[float]) -> str:
    return f"| {transport} | {engine} | {' | '.join(f'{ms:.2f} ms' for ms in figures)} |"


def report(seconds: int = 30) -> Iterator[str]:
    yield "| Through | Engine | Median | 99th percentile | 99.9th | Maximum |"
    yield "|---|---|---|---|---|---|"
    for name, connect, needed in (("Pipes", pipes, []), ("Kafka", topics, [KAFKA])):
        with servers.running(*needed):
            yield row(name, "None", measure(connect, None, seconds))
            yield row(name, f"Penstock, with a swap every {SWAP_EVERY} s", measure(connect, penstock, seconds))
            tried = {tuning: measure(connect, partial(flink, *tuning), seconds) for tuning in TUNINGS}
            best = min(tried, key=lambda tuning: tried[tuning][1])
            yield row(name, f"Flink, at parallelism {best[0]} with {best[1]}GC", tried[best])
