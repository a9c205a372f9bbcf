"""`sensor-config` from Kafka to Kafka, exactly once, with the broker on the same cores."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

import runs
import servers
import services
from compare import HEADING, beside_flink
from inputs import Inputs
from runs import OUT, STATE, Run
from servers import KAFKA

PARTITIONS = 2


def produce(readings: Path, topic: str) -> None:
    producer = Producer({"bootstrap.servers": KAFKA.address, "enable.idempotence": True, "linger.ms": 50})
    with readings.open("rb") as lines:
        for count, line in enumerate(lines, 1):
            producer.produce(topic, line.rstrip(), key=line.split(b'"')[3])
            if count % 50_000 == 0:
                producer.flush()
    producer.flush()


def consumer(isolation: str) -> Consumer:
    settings = {"enable.auto.commit": False, "enable.partition.eof": True, "fetch.queue.backoff.ms": 5}
    return Consumer({"bootstrap.servers": KAFKA.address, "group.id": "bench", "isolation.level": isolation, **settings})


def download(topic: str, file: Path) -> None:
    """Writes a topic's committed messages as lines."""
    partitions = [TopicPartition(topic, number, 0) for number in range(PARTITIONS)]
    file.parent.mkdir(parents=True)
    with consumer("read_uncommitted") as everything, consumer("read_committed") as committed, file.open("wb") as out:
        # The broker writes a commit's markers after it has answered.
        deadline = time.monotonic() + 10
        while any(committed.get_watermark_offsets(p) != everything.get_watermark_offsets(p) for p in partitions):
            if time.monotonic() > deadline:
                raise SystemExit(f"a transaction was left open on the topic of `{file.parent.name}`")
            time.sleep(0.05)
        committed.assign(partitions)
        ended: set[int | None] = set()
        while len(ended) < PARTITIONS:
            for message in committed.consume(10_000, 0.1):
                if not (error := message.error()):
                    out.write((message.value() or b"") + b"\n")
                elif error.code() == KafkaError._PARTITION_EOF:
                    ended.add(message.partition())
                else:
                    raise SystemExit(str(error))


def report(records: int, rounds: int) -> Iterator[str]:
    inputs = Inputs("sensor-config", records)
    inputs.prepare()

    def checked(run: Callable[[dict[str, str]], Run]) -> Run:
        runs.reset(inputs)
        with services.topics("out", "unknown", partitions=PARTITIONS) as sinks:
            done = run(source | sinks)
            for sink, topic in sinks.items():
                download(topic, OUT / sink / "messages")
        inputs.check(OUT)
        return done

    def penstock() -> Run:
        job = [*runs.example_arguments(inputs), STATE, "--set=readings.follow=false"]
        return checked(lambda topics: runs.timed([*job, *services.topic_urls(topics)]))

    def flink(parallelism: int) -> Run:
        def run(topics: dict[str, str]) -> Run:
            options = (f"--topic={name}={topic}" for name, topic in topics.items())
            return runs.timed_flink(inputs, parallelism, f"--kafka={KAFKA.address}", *options)

        return checked(run)

    with servers.running(KAFKA), services.topics("readings", partitions=PARTITIONS) as source:
        produce(inputs.folder / "readings.jsonl", source["readings"])
        yield HEADING
        yield from beside_flink({f"sensor-config, {records:,} records from Kafka to Kafka": penstock}, flink, rounds)
