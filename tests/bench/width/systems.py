"""Jobs that read Kafka or MariaDB, or write to PostgreSQL."""

import psycopg

import servers
import services
from runs import Run
from servers import KAFKA
from services import MARIADB

from . import jobs
from .data import Data
from .jobs import TOTALS

POSTGRES = servers.SERVERS["postgres"]
DATABASE = "bench_width"


def partitions(count: int, data: Data, size: int) -> Run:
    facts = data.prepare(size)
    with servers.running(KAFKA), services.topics("in", partitions=count) as topics:
        url = f"kafka://{KAFKA.address}/{topics['in']}"
        # Penstock fills the topic several times faster than Python would.
        jobs.reset()
        sink: jobs.Table = {"input": "in", "url": url, "key": "key", "delivery": "at-least-once"}
        jobs.run({"source.in": jobs.files(data, size), "sink.out": sink})
        jobs.reset()
        done = jobs.run(jobs.chain({"url": url, "follow": False}, TOTALS))
    jobs.expect(jobs.running(facts))
    return done


def filled_table(rows: int) -> str:
    """It takes longer to fill than to read, so it is kept between runs like the files."""
    table = f"events_{rows}"
    with services.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SET sql_log_bin = 0")
        cursor.execute(f"CREATE DATABASE IF NOT EXISTS {DATABASE}")
        connection.select_db(DATABASE)
        if not cursor.execute("SHOW TABLES LIKE %s", [table]):
            cursor.execute("CREATE OR REPLACE TABLE part (`key` BIGINT PRIMARY KEY, value INT, name VARCHAR(20))")
            # Without these checks, InnoDB loads an empty table in bulk.
            cursor.execute("SET unique_checks = 0, foreign_key_checks = 0")
            cursor.execute(f"INSERT INTO part SELECT seq, 1 + seq % 999, CONCAT('name-', seq) FROM seq_1_to_{rows}")
            connection.commit()
            cursor.execute(f"RENAME TABLE part TO {table}")
    return table


def snapshot(rows: int) -> Run:
    with servers.running(MARIADB):
        source = {"url": services.database_url(DATABASE), "table": filled_table(rows), "follow": False}
        jobs.reset()
        done = jobs.run(jobs.chain(source, jobs.function("step")))
    jobs.expect((rows, sum(1 + seq % 999 for seq in range(1, rows + 1))))
    return done


def sql_sink(data: Data, size: int) -> Run:
    facts, name = data.prepare(size), services.fresh_name()
    with servers.running(POSTGRES), psycopg.connect(POSTGRES.address, autocommit=True) as admin:
        # A database of its own, so that the sink's marker goes with it.
        admin.execute(f"CREATE DATABASE {name}")
        try:
            url = f"{POSTGRES.address.rpartition('/')[0]}/{name}"
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("CREATE TABLE totals (key bigint, count bigint, sum bigint, subtask int)")
                job = jobs.chain(jobs.files(data, size), TOTALS)
                job["sink.out"] |= {"url": url, "table": "totals"}
                jobs.reset()
                done = jobs.run(job)
                [(count, total)] = connection.execute("SELECT count(*), coalesce(sum(sum), 0) FROM totals")
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
    jobs.expect(jobs.running(facts), (count, int(total)))
    return done
