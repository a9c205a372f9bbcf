"""The servers that a part of the benchmark needs, and its topics and database on them."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pymysql
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

import servers
from servers import KAFKA, PASSWORD, USER

MARIADB = servers.SERVERS["mariadb"]


def fresh_name() -> str:
    return f"bench_{uuid.uuid4().hex[:12]}"


@contextmanager
def topics(*names: str, partitions: int) -> Iterator[dict[str, str]]:
    """A new topic for each of these sources and sinks."""
    admin = AdminClient({"bootstrap.servers": KAFKA.address, "log_level": 4})
    made = {name: fresh_name() for name in names}
    for creation in admin.create_topics([NewTopic(topic, partitions) for topic in made.values()]).values():
        creation.result()
    try:
        yield made
    finally:
        for deletion in admin.delete_topics(list(made.values())).values():
            deletion.result()


def topic_urls(topics: dict[str, str]) -> list[str]:
    return [f"--set={name}.url=kafka://{KAFKA.address}/{topic}" for name, topic in topics.items()]


def connect(database: str | None = None) -> pymysql.Connection[pymysql.cursors.Cursor]:
    return pymysql.connect(host="127.0.0.1", port=MARIADB.ports[0], user=USER, password=PASSWORD, database=database)


def database_url(database: str) -> str:
    return urlsplit(MARIADB.address)._replace(path=database).geturl()


@contextmanager
def database(script: Path) -> Iterator[str]:
    """The name of a new database, filled from a workload's `.sql` file."""
    name = fresh_name()
    with connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {name}")
        try:
            connection.select_db(name)
            for statement in script.read_text(encoding="utf-8").split(";\n")[:-1]:
                cursor.execute(statement)
            connection.commit()
            yield name
        finally:
            cursor.execute(f"DROP DATABASE {name}")
