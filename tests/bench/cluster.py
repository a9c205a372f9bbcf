"""What a second node costs, and how long output stops when a node is lost. All nodes share the same cores."""

import json
import multiprocessing
import os
import shutil
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import psycopg
from confluent_kafka import Consumer, TopicPartition

import capture
import kafka
import runs
import servers
import services
from api import Api, server
from inputs import CACHE, Inputs
from runs import OUT
from servers import KAFKA
from services import MARIADB

POSTGRES = servers.SERVERS["postgres"]
NODES = CACHE / "nodes"


class Cluster:
    def __init__(self, stack: ExitStack, size: int) -> None:
        self.stack, self.name, self.ports = stack, services.fresh_name(), servers.free_ports(size)
        stack.callback(shutil.rmtree, NODES / self.name)
        with psycopg.connect(POSTGRES.address, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {self.name}")
        self.nodes = {f"127.0.0.1:{port}": self.start(f"127.0.0.1:{port}") for port in self.ports}
        self.first = next(iter(self.nodes.values()))
        while len(self.first.call("GET", "/v1/nodes")) < size:
            time.sleep(0.1)

    def start(self, mesh: str) -> Api:
        catalog, folder = f"{POSTGRES.address.rsplit('/', 1)[0]}/{self.name}", NODES / self.name
        options = [f"--catalog={catalog}", f"--mesh={mesh}", f"--state-dir={folder / 'state'}"]
        return self.stack.enter_context(server(folder / mesh, *options))

    def deploy(self, inputs: Inputs, parallelism: int, *options: str) -> None:
        _, file, *urls = runs.example_arguments(inputs)
        text = Path(file).read_text().replace('component = "."', f'component = "{inputs.name}"')
        settings = [str(option).removeprefix("--set=") for option in [*urls, *options]]
        self.first.call("PUT", "/v1/jobs/j", json.dumps({"toml": text, "set": settings, "parallelism": parallelism}))

    def finish(self, inputs: Inputs, *options: str) -> float:
        started = time.perf_counter()
        self.deploy(inputs, 2, *options)
        while self.first.job()["state"] != "finished":
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        self.first.call("DELETE", "/v1/jobs/j")
        return seconds


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


@contextmanager
def one_and_two_nodes(inputs: Inputs) -> Iterator[list[Cluster]]:
    inputs.prepare()
    with ExitStack() as stack:
        clusters = [Cluster(stack, size) for size in (1, 2)]
        for cluster in clusters:
            cluster.first.upload(inputs.name, inputs.name)
        yield clusters


def row(title: str, times: dict[int, list[float]], sent: str) -> str:
    """The first round has compiled the component on each node."""
    print(f"{title}: {dict(times)}", file=sys.stderr)
    one, two = (median(times[size][1:]) for size in (1, 2))
    return f"| {title} | {one:.2f} s | {two:.2f} s | {one / two:.0%} | {sent} |"


def on_files(inputs: Inputs, rounds: int) -> str:
    times, sent = defaultdict(list), 0
    with one_and_two_nodes(inputs) as clusters:
        for cluster in clusters * (rounds + 1):
            runs.reset(inputs)
            before = loopback_bytes()
            times[len(cluster.nodes)].append(cluster.finish(inputs))
            sent = loopback_bytes() - before
            inputs.check(OUT)
    return row(f"{inputs.name}, from files to folders", times, f"{sent / inputs.records:.0f}")


def on_kafka(inputs: Inputs, rounds: int) -> str:
    times = defaultdict(list)
    with one_and_two_nodes(inputs) as clusters, services.topics("readings", partitions=kafka.PARTITIONS) as source:
        kafka.produce(inputs.folder / "readings.jsonl", source["readings"])
        with services.database(inputs.folder / "device_config.sql") as database:
            options = ["readings.follow=false", f"config.url={services.database_url(database)}"]
            for cluster in clusters * (rounds + 1):
                runs.reset(inputs)
                with services.topics("out", "unknown", partitions=kafka.PARTITIONS) as sinks:
                    urls = services.topic_urls(source | sinks)
                    times[len(cluster.nodes)].append(cluster.finish(inputs, *options, *urls))
                    for sink, topic in sinks.items():
                        kafka.download(topic, OUT / sink / "messages")
                inputs.check(OUT)
    return row("sensor-config, from Kafka and MariaDB to Kafka", times, "")


def arrivals(consumer: Consumer) -> Iterator[None]:
    """Once for each committed output. Every reading must come once, and in order."""
    for seq in count():
        message = consumer.poll(60)
        output: Any = json.loads(message.value() or b"") if message and not message.error() else None
        if not output or (output["seq"], output["count"]) != (seq, seq + 1):
            raise SystemExit(f"cluster: output {seq} is wrong: {output}")
        yield


def outages(rounds: int) -> Iterator[str]:
    inputs = Inputs("sensor-config", 100)
    inputs.prepare()
    with ExitStack() as stack:
        database = stack.enter_context(services.database(inputs.folder / "device_config.sql"))
        topics = stack.enter_context(services.topics("readings", "out", "unknown", partitions=1))
        cluster = Cluster(stack, 3)
        cluster.first.upload(inputs.name, inputs.name)
        cluster.deploy(inputs, 3, f"config.url={services.database_url(database)}", *services.topic_urls(topics))
        feeder = multiprocessing.get_context("spawn").Process(target=capture.feed, args=(topics["readings"],))
        feeder.start()
        stack.callback(feeder.kill)
        settings = {"bootstrap.servers": KAFKA.address, "group.id": "bench", "fetch.wait.max.ms": 10}
        consumer, ends = stack.enter_context(Consumer(settings)), stack.enter_context(Consumer(settings))
        consumer.assign([TopicPartition(topics["out"], 0, 0)])
        outputs = enumerate(arrivals(consumer))

        def await_new_output() -> None:
            _, sent = ends.get_watermark_offsets(TopicPartition(topics["readings"], 0))
            next(seq for seq, _ in outputs if seq >= sent)

        def outage(place: int, how: signal.Signals) -> float:
            while len(crew := cluster.first.job()["nodes"]) < 3:
                time.sleep(0.1)
            for _ in range(3):
                await_new_output()
            mesh, started = crew[place]["node"], time.monotonic()
            pids = cluster.nodes[mesh].processes()
            for pid in reversed(pids):
                os.kill(pid, how)
            await_new_output()
            seconds = time.monotonic() - started
            for pid in reversed(pids) if how == signal.SIGSTOP else []:
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.2)
            cluster.first = cluster.nodes[mesh] = cluster.start(mesh)
            return seconds

        for place, role in enumerate(["holds the job", "follows"]):
            for how, fate in [(signal.SIGKILL, "killed"), (signal.SIGSTOP, "frozen")]:
                times = [outage(place, how) for _ in range(rounds)]
                yield f"| A node that {role} is {fate} | {median(times):.1f} s | {max(times):.1f} s |"


def report(files: list[Inputs], kafka_records: int, rounds: int) -> Iterator[str]:
    with servers.running(KAFKA, MARIADB, POSTGRES):
        yield "| Job | One node, two workers | Two nodes, one each | Share | Bytes sent for a record |"
        yield "|---|---|---|---|---|"
        yield on_kafka(Inputs("sensor-config", kafka_records), rounds)
        yield from (on_files(inputs, rounds) for inputs in files)
        yield "\n| Of three nodes | Until new output, median | At most |\n|---|---|---|"
        yield from outages(2 * rounds - 1)
