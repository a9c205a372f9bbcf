"""Polling, lookups and the sink, on MySQL, MariaDB and PostgreSQL."""

import datetime
import decimal
import random
import time

import pytest

from harness import STATE, events, eventually
from servers import SERVERS, free_ports
from systems import Database, crash

CUSTOMERS = """CREATE TABLE customers (id VARCHAR(20), name TEXT);
    INSERT INTO customers VALUES ('B', 'Bea'), ('C', 'Cy'), ('C', 'Cat'), ('é', 'Eve'), ('7', 'Sev')"""
QUERY = "SELECT name FROM customers WHERE id = ?"


def test_polling_sends_differences_and_outlasts_a_crash(job, db):
    db.run("CREATE TABLE t (k VARCHAR(9), n INT); INSERT INTO t VALUES ('a', 1), ('b', 2)")
    job.source(name="rows", url=db.url, query="SELECT k, n FROM t ORDER BY k;", primary_key=["k"], poll_every="20ms")
    running = job.source([], follow=True).operator("mirror", broadcast="rows").start()
    assert running.take(2) == ["insert a=1", "insert b=2"]
    crash(db.server) if db.server == "mariadb" else SERVERS[db.server].stop() or SERVERS[db.server].start()
    db.run("BEGIN; DELETE FROM t WHERE k = 'a'; UPDATE t SET n = 3; COMMIT")
    assert running.take(2) == ["delete a", "update b=3 from Some(2)"]


def test_postgres_types_go_out_and_come_back(job, services):
    db = Database("postgres")
    columns = (
        "(n NUMERIC, at TIMESTAMPTZ, day DATE, bytes BYTEA, tags TEXT[], doc JSONB, id UUID, yes BOOL, code CHAR(3))"
    )
    row = "(1.50, '2024-01-01 08:00:00.000001+08', '2024-02-29', "
    row += "'\\x00ff', '{a,b}', '{\"a\": 1}', gen_random_uuid(), true, 'abc')"
    db.run(f'CREATE TABLE t {columns}; CREATE TABLE "Copy" {columns}')
    db.run(f"INSERT INTO t VALUES {row}; INSERT INTO t DEFAULT VALUES")
    first, _ = (
        job.source(url=db.url, table="t", follow=False)
        .sink()
        .sink("copy", url=db.url, table="public.Copy")
        .run()
        .records
    )
    assert (first["n"], first["at"], first["bytes"]) == (1.5, "2024-01-01T00:00:00.000001+00:00", "AP8=")
    assert db.run('SELECT * FROM "Copy"') == db.run("SELECT * FROM t")


def test_merged_lookups_answer_as_single_ones_do(job, db):
    db.run(CUSTOMERS)
    keys = ["B", "b", "B ", "C", "A", "é", "E", "7", "07", "", "' OR 1 = 1; --", "\0"]
    job.source(events(*((key, n) for n, key in enumerate(random.Random(1).choices(keys, k=600)))))
    single = job.lookup(url=db.url, query=QUERY, retries=0).operator("customer", lookup="db").run().records
    assert {it["k"]: it["found"] for it in single}.items() >= {"B": "Bea", "C": "Cy+Cat", "A": "", keys[-2]: ""}.items()
    assert job.lookup(url=db.url, table="customers", key="id", retries=0).run().records == single


def test_keys_are_merged(job, services):
    db = Database("mariadb")
    db.run(CUSTOMERS)

    def queries():
        return int(db.run("SHOW GLOBAL STATUS LIKE 'Com_stmt_execute'")[0][1])

    job.source(events(*(("B", n) for n in range(3000)))).lookup(
        url=db.url, table="customers", key="id", columns=["name"]
    )
    before = queries()
    assert {it["found"] for it in job.operator("customer", lookup="db").run().records} == {"Bea"}
    assert queries() - before < 1000


def test_a_time_out_frees_its_connection_on_the_server_too(job, db):
    sleep = "pg_sleep(600)::text" if db.is_postgres else "SLEEP(600)"
    query = f"SELECT CONCAT({sleep}, CAST(? AS CHAR(9))) AS name"
    job.source().lookup(url=db.url, query=query, timeout="100ms", connections=1, capacity=1)
    running = job.operator("customer", lookup="db").start(p=1)
    running.send(*events(("A", 1), ("B", 2), ("C", 3)))
    assert {it["found"] for it in running.take(3)} == {"the lookup timed out"}
    busy = "SELECT query FROM pg_stat_activity WHERE state = 'active'" if db.is_postgres else "SHOW FULL PROCESSLIST"
    eventually(lambda: "(600)" not in str(db.run(busy)))


def test_records_wait_for_a_database_that_restarts(job, db):
    db.run(CUSTOMERS)
    running = (
        job.source()
        .lookup(url=db.url, table="customers", key="id", timeout="2s")
        .operator("customer", lookup="db")
        .start()
    )
    running.send(*events(("B", 1)))
    running.take()
    SERVERS[db.server].stop()
    try:
        running.send(*events(("B", 2)))
        running.says("is waiting for its lookup")
    finally:
        SERVERS[db.server].start()
    assert running.take()[0]["found"] == "Bea"


def test_the_sink_writes_each_record_once_across_kills(job, db):
    db.run(
        "CREATE TABLE log (k VARCHAR(9), n INT, count INT); CREATE TABLE latest (k VARCHAR(9) PRIMARY KEY, count INT)"
    )
    job.source([], poll_every="5ms").operator("number", key_by="k").sink(url=db.url, table="log")
    job.sink("latest", url=db.url, table="latest", mode="upsert", columns=["k", "count"])
    rng = random.Random(1)
    for round in range(10):
        job.append("in.jsonl", *events(*((f"k{n % 10}", round * 3000 + n) for n in range(3000))))
        running, number = job.start(*STATE, "--set=in.follow=true", p=1 + round % 3), job.checkpoint()
        eventually(lambda number=number: job.checkpoint() > number)
        time.sleep(rng.random() / 30)
        running.kill()
    job.run(*STATE)
    assert db.run("SELECT COUNT(*), COUNT(DISTINCT n) FROM log") == [(30_000, 30_000)]
    assert db.run("SELECT k, count FROM latest ORDER BY k") == [(f"k{n}", 3000) for n in range(10)]


def test_the_sink_converts_values_and_keeps_text_as_text(job, db):
    kinds = ("TIMESTAMP", "BYTEA") if db.is_postgres else ("DATETIME(3)", "BLOB")
    db.run("CREATE TABLE t (at {}, data {}, price DECIMAL(30,2), ok BOOL, note TEXT)".format(*kinds))
    text = "'); DROP TABLE t; --\\😀"
    times = [1704067200500, "2024-01-01T00:00:00.5Z", "2024-01-01T08:00:00.5+08:00"]
    job.source(
        [{"at": at, "data": "AP8=", "price": "12345678901234567890.12", "ok": True, "note": text} for at in times]
    )
    job.sink(url=db.url, table="t", columns=["at", "data", "price", "ok", "note"]).run()
    at = datetime.datetime(2024, 1, 1, 0, 0, 0, 500_000)
    assert db.run("SELECT * FROM t") == [(at, b"\0\xff", decimal.Decimal("12345678901234567890.12"), True, text)] * 3
    assert (job.folder / ".penstock/job").is_dir()


def test_a_refused_row_stops_the_job_and_is_written_once_it_fits(job, db):
    db.run("CREATE TABLE t (k VARCHAR(2), n INT)")
    job.source(events(("a", 1), ("long", 2))).sink(url=db.url, table="t", columns=["k", "n"])
    assert "the table refuses a row" in job.failure() and db.run("SELECT * FROM t") == []
    db.run("ALTER TABLE t ALTER k TYPE TEXT" if db.is_postgres else "ALTER TABLE t MODIFY k TEXT")
    job.run()
    assert db.run("SELECT * FROM t") == [("a", 1), ("long", 2)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("penstock@", "hunter2@"), "cannot connect to 127.0.0.1"),
        (("/db_", "/db_?sslmod=require&"), "the URL has no setting `sslmod`"),
        (("penstock@", "hunter2/x@"), "percent-encoded"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(job, db, change, cause):
    said = job.source(url=db.url.replace(*change), table="t").errors()
    assert cause in said and "hunter2" not in said


def test_check_names_tables_and_columns(job, db):
    db.run(CUSTOMERS)
    job.source(url=db.url, table="customer", follow=False).source(events(("a", 1)), "events")
    said = job.operator("number", key_by="k").sink(url=db.url, table="customers").errors()
    assert "there is no table `customer`; did you mean `customers`?" in said and "there is no column `k`" in said


def test_only_check_with_connect_needs_the_systems(job):
    [port] = free_ports(1)
    job.source(name="rows", url=f"mysql://u:hunter2@127.0.0.1:{port}/db", table="t").source(events(("a", 1)))
    job.lookup(url=f"http://127.0.0.1:{port}/{{}}").operator("customer", lookup="db").operator(
        "alert", key_by="k", broadcast="rows"
    )
    assert "is not checked" in job.sink(url=f"kafka://127.0.0.1:{port}/topic").call("check").said
    said = job.errors("--connect")
    assert said.count("cannot reach") == 3 and "hunter2" not in said
