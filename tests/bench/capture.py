"""The time from an UPDATE's commit on MariaDB to its effect in an at-least-once Kafka sink."""

import itertools
import json
import multiprocessing
import random
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median, quantiles

from confluent_kafka import Consumer, Producer, TopicPartition

import runs
import servers
import services
from inputs import Inputs
from runs import PENSTOCK, STATE
from servers import KAFKA
from services import MARIADB

UPDATES = 500
WARM_UP = 100
PATIENCE = 30
CLIENT = {"socket.nagle.disable": True}


def feed(topic: str) -> None:
    """A reading each millisecond, all from the device that is renamed, so that no update waits longer for one."""
    producer = Producer({"bootstrap.servers": KAFKA.address, "linger.ms": 0, "enable.idempotence": True, **CLIENT})
    start = time.monotonic()
    for seq in itertools.count():
        time.sleep(max(0, start + seq / 1000 - time.monotonic()))
        producer.produce(topic, f'{{"device":"d0","seq":{seq},"ts":0,"raw":1}}', key="d0")
        producer.poll(0)


def names(consumer: Consumer, job: subprocess.Popen[bytes]) -> Iterator[str]:
    """The name in each output, as it arrives. Nothing fails here, so each reading must come once and in order."""
    for seq in itertools.count():
        deadline = time.monotonic() + PATIENCE
        while (message := consumer.poll(0.1)) is None:
            if job.poll() is not None or time.monotonic() > deadline:
                raise SystemExit("capture: the output stopped")
        if error := message.error():
            raise SystemExit(str(error))
        output = json.loads(message.value() or b"")
        if (output["seq"], output["count"]) != (seq, seq + 1):
            raise SystemExit(f"capture: output {seq} is wrong: {output}")
        yield output["name"]


def latencies(database: str, outputs: Iterator[str]) -> Iterator[float]:
    chance, old = random.Random(1), next(outputs)
    with services.connect(database) as connection, connection.cursor() as cursor:
        for new in (f"name-{count}" for count in range(WARM_UP + UPDATES)):
            # An uneven gap keeps the updates out of step with any timer.
            if any(name != old for name in itertools.islice(outputs, chance.randrange(20, 80))):
                raise SystemExit("capture: a name changed without an update")
            cursor.execute("UPDATE device_config SET name = %s WHERE device = 'd0'", [new])
            connection.commit()
            committed = time.monotonic()
            while (name := next(outputs)) != new:
                if name != old or time.monotonic() > committed + PATIENCE:
                    raise SystemExit("capture: an update did not show in the output")
            yield (time.monotonic() - committed) * 1000
            old = new


def report() -> Iterator[str]:
    inputs = Inputs("sensor-config", 100)
    inputs.prepare()
    runs.reset(inputs)
    with ExitStack() as stack:
        stack.enter_context(servers.running(KAFKA, MARIADB))
        database = stack.enter_context(services.database(inputs.folder / "device_config.sql"))
        topics = stack.enter_context(services.topics("readings", "out", "unknown", partitions=1))
        options = [STATE, f"--set=config.url={services.database_url(database)}", "--set=out.delivery=at-least-once"]
        command = [PENSTOCK, *runs.example_arguments(inputs), *services.topic_urls(topics), *options]
        job = stack.enter_context(subprocess.Popen(command))
        stack.callback(job.kill)
        # librdkafka's threads do not survive a fork.
        feeder = multiprocessing.get_context("spawn").Process(target=feed, args=(topics["readings"],))
        feeder.start()
        stack.callback(feeder.kill)
        settings = {"bootstrap.servers": KAFKA.address, "group.id": "bench", "enable.auto.commit": False, **CLIENT}
        consumer = stack.enter_context(Consumer(settings))
        consumer.assign([TopicPartition(topics["out"], 0, 0)])
        times = list(latencies(database, names(consumer, job)))[WARM_UP:]
    p99 = quantiles(times, n=100, method="inclusive")[98]
    yield "| Measure | Median | 99th percentile |\n|---|---|---|"
    yield f"| From a commit on MariaDB to Kafka, {UPDATES} updates | {median(times):.1f} ms | {p99:.1f} ms |"
