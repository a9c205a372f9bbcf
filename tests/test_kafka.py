"""The Kafka source and sink, against a real broker."""

import json
import random
import shutil
import subprocess
import time

import confluent_kafka
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions

from harness import PATIENCE, ROOT, STATE, events, eventually
from servers import KAFKA, PASSWORD, USER
from systems import Topic, fresh, kafka_settings

pytestmark = pytest.mark.usefixtures("services")


def numbers(records):
    return sorted(record["n"] for record in records)


def test_only_committed_messages_are_read(job):
    topic, producer = Topic(), confluent_kafka.Producer(kafka_settings(transactional_id=fresh("writer")))
    producer.init_transactions(PATIENCE)
    for n, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
        producer.begin_transaction()
        producer.produce(topic.name, json.dumps({"n": n}))
        producer.flush()
        end()
    assert numbers(job.source(url=topic.url, follow=False).run().records) == [0, 2]


def test_where_it_starts_and_what_the_group_is_told(job):
    topic, group = Topic(), fresh("group")
    for n in range(3):
        topic.send([{"n": n}], timestamp=1_700_000_000_000 + n * 1000)
    job.source(url=topic.url, follow=False)
    assert numbers(job.run("--set=in.start=2023-11-14T22:13:21Z").records) == [1, 2]
    assert job.run("--set=in.start=latest").records == []
    assert numbers(job.run(*STATE, f"--set=in.group={group}").records) == [0, 1, 2]
    [offsets] = topic.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]).values()
    assert [it.offset for it in offsets.result(PATIENCE).topic_partitions] == [3]
    topic.send([{"n": 3}])
    assert numbers(job.run(f"--set=in.group={group}", "--set=in.start=group").records) == [3]


def test_new_partitions_and_topics_are_found(job):
    name = fresh("family")
    first = Topic(name=f"{name}.a").send([{"n": 0}])
    running = job.source(url=f"kafka://{KAFKA.address}", topic_pattern=f"{name}\\..*").start()
    running.take()
    first.admin.create_partitions([NewPartitions(first.name, 2)])[first.name].result(PATIENCE)
    eventually(lambda: len(first.admin.list_topics(timeout=PATIENCE).topics[first.name].partitions) == 2)
    first.send([{"n": 1}], partition=1)
    Topic(name=f"{name}.b").send([{"n": 2}])
    assert numbers(running.take(2)) == [1, 2]


def test_metadata_comes_in_and_keys_and_headers_go_out(job):
    source, sink = Topic().send(events(("a", 1)), lambda _: "key", headers={"h": "v"}, timestamp=5000), Topic()
    job.source(url=source.url, follow=False, metadata="kafka").sink(
        url=sink.url, key="k", headers={"number": "n"}
    ).run()
    [message] = sink.messages()
    metadata = {
        "topic": source.name,
        "partition": 0,
        "offset": 0,
        "timestamp": 5000,
        "key": "key",
        "headers": {"h": "v"},
    }
    assert (message.key(), message.headers()) == (b"a", [("number", b"1")])
    assert json.loads(message.value()) == {"k": "a", "n": 1, "kafka": metadata}


def test_a_bad_message_is_named_by_its_offset(job):
    topic = Topic().send([*events(("a", 1)), "{oops"])
    assert (
        f"topic {topic.name}, partition 0, offset 1"
        in job.source(url=topic.url).operator("number", key_by="k").failure()
    )


def test_offsets_lost_to_retention_are_an_error(job):
    topic = Topic().send(events(("a", 0)))
    running = job.source(url=topic.url).start(*STATE)
    running.take()
    running.stop()
    topic.send(events(("a", 1), ("a", 2), ("a", 3)))
    [deleted] = topic.admin.delete_records([TopicPartition(topic.name, 0, 3)]).values()
    deleted.result(PATIENCE)
    assert "offsets 1 to 2 were deleted before they had been read" in job.failure(*STATE)


def test_a_topic_is_a_table_and_a_tombstone_a_delete(job):
    rules = Topic(3)
    job.source(name="rules", url=rules.url).source()
    running = job.operator("mirror", broadcast="rules").start(*STATE, p=1)
    running.send({})
    assert running.take() == ["subtask 0 has "]
    rules.send(events(("a", 1), ("a", 2)), lambda row: row["k"])
    assert running.take(2) == ["insert a=1", "update a=2 from Some(1)"]
    running.stop()
    rules.send([None], lambda _: "a")
    assert job.start(*STATE, p=1).take() == ["delete a"]


def test_a_replay_heeds_tombstones(job):
    rules = Topic().send([{"k": "a", "n": 1}, None], lambda _: "a")
    job.source(name="rules", url=rules.url).source(on_error="dead-letter")
    job.operator("alert", key_by="k", broadcast="rules").sink().sink("bad", input="in.errors")
    job.write("letters.jsonl", [{"node": "in", "record": '{"k": "a", "n": 9}'}])
    assert job.call("replay", "letters.jsonl").records == [{"sink": "out", "record": "a has no limit"}]


def test_the_gate_waits_for_all_that_the_topic_held(job):
    rules = Topic(3).send(events(*((f"k{n}", n) for n in range(30_000))), lambda row: row["k"])
    job.source(name="rules", url=rules.url).source(events(("k29999", 30_000)))
    assert job.operator("alert", key_by="k", broadcast="rules").run().records == ["30000 is over 29999"]


def test_debezium_s_envelope_gives_changes(job):
    old, new = events(("a", 1), ("a", 2))
    changes = [
        {"op": "r", "after": old},
        {"schema": {}, "payload": {"op": "u", "before": None, "after": new}},
        {"op": "d", "before": new},
        None,
    ]
    job.source(
        name="rows", url=Topic().send(changes, lambda _: '{"k":"a"}').url, envelope="debezium", follow=False
    ).source([])
    assert job.operator("mirror", broadcast="rows").run().records == [
        "insert a=1",
        "update a=2 from Some(1)",
        "delete a",
    ]


def windowed(job, topic, **keys):
    return job.source(url=topic.url, event_time="n", **keys).operator(
        "collect", key_by="k", window={"tumbling": "1s"}, drop=["late"]
    )


def test_each_partition_has_a_watermark_of_its_own(job):
    topic = Topic(2)
    for partition in (0, 1):
        topic.send(events(*(("a", n) for n in range(40_000))), partition=partition)
    records = windowed(job, topic, follow=False, idle_after="1ms").run().records
    assert [len(it["values"]) for it in records] == [2000] * 40


def test_a_silent_partition_holds_time_back_until_it_is_idle(job):
    topic = Topic(2).send(events(("a", 0), ("a", 5000)), partition=0)
    assert len(windowed(job, topic, idle_after="100ms").start().take()) == 1


@pytest.mark.parametrize("delivery", ["exactly-once", "at-least-once"])
def test_kills_and_rescaling_lose_nothing(job, delivery):
    source, sink, rng = Topic(3), Topic(2), random.Random(1)
    job.source(url=source.url).operator("number", key_by="k").sink(url=sink.url, key="k", delivery=delivery)
    for round in range(15):
        source.send(events(*((f"k{n % 50}", round * 2000 + n) for n in range(2000))), lambda it: it["k"])
        running, number = job.start(*STATE, p=1 + round % 3), job.checkpoint()
        eventually(lambda number=number: job.checkpoint() > number)
        time.sleep(rng.random() / 15)
        running.kill()
    job.run(*STATE, "--set=in.follow=false")
    records = sink.records()
    assert all(it["count"] == it["n"] // 50 + 1 for it in records)
    assert (numbers(records) if delivery == "exactly-once" else sorted(set(numbers(records)))) == list(range(30_000))


def test_output_that_a_checkpoint_holds_is_sent_after_the_transaction_s_time_out(job):
    sink = Topic()
    job.source(events(*(("a", n) for n in range(300_000))), follow=True).sink(
        url=sink.url + "?transaction.timeout.ms=1000"
    )
    running = job.start("--state-dir=state")
    with_open = confluent_kafka.Consumer(kafka_settings(group_id="tests", isolation_level="read_uncommitted"))
    eventually(lambda: with_open.get_watermark_offsets(TopicPartition(sink.name, 0))[1] > 10 or running.process.poll())
    assert running.process.poll() is None, running.said
    running.kill()
    # The broker ends the transaction that was left open.
    with_committed = confluent_kafka.Consumer(kafka_settings(group_id="tests"))
    eventually(
        lambda: len({it.get_watermark_offsets(TopicPartition(sink.name, 0)) for it in (with_open, with_committed)}) == 1
    )
    job.run("--state-dir=state", "--set=in.follow=false", f"--set=out.url={sink.url}")
    assert [it["n"] for it in sink.records()] == list(range(300_000))


def test_keys_land_where_the_java_client_puts_them(job):
    ours, theirs, keys = Topic(12), Topic(12), [f"key é{n}" for n in range(1000)]
    job.source(events(*((key, 1) for key in keys))).sink(url=ours.url, key="k").run()
    command = KAFKA.tool("ConsoleProducer", f"--topic={theirs.name}", "--reader-property=parse.key=true")
    subprocess.run(command, input="".join(f"{key}\t1\n" for key in keys).encode(), check=True, capture_output=True)
    ours, theirs = ({it.key(): it.partition() for it in topic.messages()} for topic in (ours, theirs))
    assert ours == theirs and len(ours) == 1000


@pytest.mark.parametrize(
    ("codec", "mechanism"),
    [("gzip", "PLAIN"), ("snappy", "SCRAM-SHA-256"), ("lz4", "PLAIN"), ("zstd", "SCRAM-SHA-256")],
)
def test_tls_sasl_and_codecs(job, codec, mechanism):
    url, records = f"kafka://127.0.0.1:{KAFKA.ports[1]}/{Topic().name}", events(*(("a" * 100, n) for n in range(100)))
    login = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(KAFKA.folder / "cert.pem"),
        "sasl.mechanism": mechanism,
    }
    login = {
        json.dumps(key): it for key, it in (login | {"sasl.username": USER, "sasl.password": "${secret:WORD}"}).items()
    }
    job.env["WORD"] = PASSWORD
    job.source(records).sink(url=f"{url}?compression.type={codec}", settings=login).run()
    assert job.source(url=url, settings=login, follow=False).sink().run().records == records
    job.env["WORD"] = "hunter2"
    said = job.errors("--connect")
    assert "refuses" in said and "hunter2" not in said


def test_mistakes_are_named(job):
    topic = Topic()
    assert f"did you mean `{topic.name}`" in job.source(url=topic.url + "x").errors("--connect")
    assert "lingr.ms" in job.source([]).sink(url=topic.url + "?lingr.ms=1").errors()
    assert "message.max.bytes" in job.source([{"k": "x" * 2_000_000}]).sink(url=topic.url).failure()


def test_topics_keep_their_own_rows_and_a_truncate_takes_all_of_one(job):
    first, second = Topic(2), Topic()
    for topic, k, partition in [(first, "a", 1), (second, "b", 0)]:
        topic.send([{"op": "c", "after": {"k": k, "n": 1}}], lambda _: "same", partition=partition)
    job.source(name="rows", url=f"{first.url},{second.name}", envelope="debezium").source()
    running = job.operator("mirror", broadcast="rows").start(p=1)
    assert sorted(running.take(2)) == ["insert a=1", "insert b=1"]
    first.send([{"op": "t"}], partition=0)
    assert running.take() == ["delete a"]
    running.send({})
    assert running.take() == ["subtask 0 has b=1"]


def test_stored_offsets_and_owed_output_still_open(job):
    """`stored/kafka` has read two messages, and still owes them to its sink. Never make it again."""
    shutil.copytree(ROOT / "tests/stored/kafka", job.folder, dirs_exist_ok=True)
    source, sink = Topic.anew("stored-in"), Topic.anew("stored-out")
    source.send(events(("read", 0), ("read", 0), ("c", 3)))
    marker = ConsumerGroupTopicPartitions("penstock-sink-d74759e7fc3cc7ff", [TopicPartition(sink.name, 0, 0)])
    sink.admin.alter_consumer_group_offsets([marker])[marker.group_id].result(PATIENCE)
    job.run(*STATE, f"--set=in.url={source.url}", "--set=in.follow=false", f"--set=out.url={sink.url}")
    eventually(lambda: len(sink.messages()) >= 3)
    assert [(it.key(), it.headers()) for it in sink.messages()] == [
        (key, [("number", n)]) for key, n in [(b"a", b"1"), (b"b", b"2"), (b"c", b"3")]
    ]
