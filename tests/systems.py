"""A test's own topics and databases on the real servers."""

import json
import signal
import subprocess
import uuid
from contextlib import closing

import confluent_kafka
import psycopg
import pymysql
from confluent_kafka.admin import AdminClient, NewTopic

from harness import PATIENCE, eventually
from servers import KAFKA, PASSWORD, SERVERS, USER


def fresh(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:10]}"


def crash(name):
    SERVERS[name].stop(signal.SIGKILL)
    SERVERS[name].start()


def kafka_settings(**more):
    return {"bootstrap.servers": KAFKA.address, "log_level": 0} | {
        key.replace("_", "."): it for key, it in more.items()
    }


class Topic:
    def __init__(self, partitions=1, name=None):
        self.name, self.partitions, self.admin = name or fresh("topic"), partitions, AdminClient(kafka_settings())
        self.admin.create_topics([NewTopic(self.name, partitions, 1)])[self.name].result(PATIENCE)
        self.url = f"kafka://{KAFKA.address}/{self.name}"
        eventually(lambda: self.name in self.admin.list_topics(timeout=PATIENCE).topics)

    @staticmethod
    def anew(name):
        """For a name that an earlier run may have left."""
        admin = AdminClient(kafka_settings())
        if name in admin.list_topics(timeout=PATIENCE).topics:
            admin.delete_topics([name])[name].result(PATIENCE)
            eventually(lambda: name not in admin.list_topics(timeout=PATIENCE).topics)
        return Topic(name=name)

    def send(self, values, key=lambda value: None, **options):
        producer = confluent_kafka.Producer(kafka_settings(enable_idempotence=True, retry_backoff_ms=10))
        for value in values:
            text = value if value is None or isinstance(value, str | bytes) else json.dumps(value)
            producer.produce(self.name, text, key(value), **options)
        assert producer.flush(PATIENCE) == 0
        return self

    def messages(self):
        """All that is committed."""
        settings = kafka_settings(
            group_id="tests", enable_partition_eof=True, fetch_wait_max_ms=10, enable_auto_commit=False
        )
        messages, ended = [], set()
        with closing(confluent_kafka.Consumer(settings)) as consumer:
            start = confluent_kafka.OFFSET_BEGINNING
            consumer.assign([confluent_kafka.TopicPartition(self.name, it, start) for it in range(self.partitions)])
            while len(ended) < self.partitions:
                message = consumer.poll(PATIENCE)
                ended.add(message.partition()) if message.error() else messages.append(message)
        return messages

    def records(self):
        return [json.loads(message.value()) for message in self.messages()]

    def text_by_java(self):
        """As Kafka's own consumer reads it. The consumer goes on to a last message that this sends."""
        count = len(self.messages())
        for partition in range(self.partitions):
            self.send(["end"], partition=partition)
        options = ["--from-beginning", "--isolation-level=read_committed", f"--max-messages={count + self.partitions}"]
        command = KAFKA.tool("consumer.ConsoleConsumer", f"--topic={self.name}", *options)
        lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE).stdout.split(
            "\n"
        )[:-1]
        assert lines.count("end") == self.partitions
        return "".join(line + "\n" for line in lines if line != "end")


class Database:
    def __init__(self, server):
        self.server, self.name, self.is_postgres = server, None, server == "postgres"
        self.run(f"CREATE DATABASE {(name := fresh('db'))}")
        self.name, self.url = name, f"{SERVERS[server].address.rsplit('/', 1)[0]}/{name}"

    def connect(self):
        login = {
            "host": "127.0.0.1",
            "port": SERVERS[self.server].ports[0],
            "user": USER,
            "password": PASSWORD,
            "autocommit": True,
        }
        if self.is_postgres:
            return closing(psycopg.connect(dbname=self.name or "postgres", **login))
        return closing(
            pymysql.connect(database=self.name, client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS, **login)
        )

    def run(self, script):
        """Returns the rows of its last statement."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(script)
            rows = list(cursor.fetchall()) if cursor.description else []
            while cursor.nextset():
                rows = list(cursor.fetchall()) if cursor.description else []
            return rows
