"""The lookup pool, against SQLite."""

import pytest

from harness import events

QUERY = "SELECT name FROM customers WHERE id = ?"
ALWAYS_FAILS = "SELECT json_extract('not JSON' || ?, '$') AS name"
NEVER_ENDS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) || ? AS name FROM n"
UNTIL_FOUND = {"retry_on_empty": True, "retries": 10**6, "retry_delay": "5ms", "max_retry_delay": "20ms"}


@pytest.fixture(autouse=True)
def customers(job):
    job.sql("CREATE TABLE customers (id, name); INSERT INTO customers VALUES ('B', 'Bea'), ('C', 'Cy'), ('C', 'Cat')")


def found(records):
    return [(it["k"], it["n"], it["found"]) for it in records]


def test_a_lookup_gives_rows_or_none_and_binds_its_values(job):
    job.source(events(("B", 1), ("C", 2), ("A", 3), ("", 4), ("' OR 1 = 1; --", 5))).lookup(query=QUERY)
    assert [it["found"] for it in job.operator("customer", lookup="db").results()] == ["Bea", "Cy+Cat", "", "", ""]


@pytest.mark.parametrize("order", ["ordered", "unordered", "per-key"])
def test_every_record_has_one_outcome_in_the_order_promised(job, order):
    job.source(events(*(("ABC"[n % 3], n) for n in range(3000)))).lookup(query=QUERY, order=order)
    records = job.operator("customer", lookup="db", **({"key_by": "k"} if order == "per-key" else {})).run().records
    numbers = [it["n"] for it in records]
    assert sorted(numbers) == list(range(3000))
    assert order != "ordered" or numbers == list(range(3000))
    assert order != "per-key" or [n for n in numbers if n % 3 == 1] == list(range(1, 3000, 3))


def test_a_time_out_that_races_with_a_retry_gives_one_outcome(job):
    job.source(events(*(("A", n) for n in range(1000))))
    job.lookup(query=ALWAYS_FAILS, timeout="100ms", retry_delay="100ms", retries=1, capacity=100)
    records = job.operator("customer", lookup="db").run().records
    assert [it["n"] for it in records] == list(range(1000))
    assert {it["found"] for it in records} <= {"the lookup timed out", "the lookup failed: malformed JSON"}


def test_the_function_gets_the_last_error(job):
    job.source(events(("A", 1))).lookup(query=ALWAYS_FAILS, retry_delay="1ms").operator("customer", lookup="db")
    outcome = job.run()
    assert found(outcome.records) == [("A", 1, "the lookup failed: malformed JSON")]
    assert "1 failed" in outcome.said


def test_a_query_that_timed_out_frees_its_connection(job):
    job.source(events(*(("A", n) for n in range(5)))).lookup(query=NEVER_ENDS, timeout="50ms", capacity=1)
    assert "5 timed out" in job.operator("customer", lookup="db").run(p=1).said


def test_a_retried_lookup_holds_back_only_its_own_key(job):
    job.source().lookup(query=QUERY, order="per-key", timeout="10m", **UNTIL_FOUND)
    running = job.operator("customer", lookup="db", key_by="k").start(p=1)
    running.send(*events(("A", 1), ("B", 1), ("A", 2)))
    assert found(running.take()) == [("B", 1, "Bea")]
    job.sql("INSERT INTO customers VALUES ('A', 'Al')")
    assert found(running.finish()) == [("A", 1, "Al"), ("A", 2, "Al")]


@pytest.mark.parametrize("parallelism", [1, 3])
def test_the_watermark_does_not_overtake_a_pending_record(job, parallelism):
    job.source(event_time="n").lookup(query=QUERY, order="unordered", timeout="10m", **UNTIL_FOUND)
    job.operator("customer", lookup="db").operator("collect", key_by="k", window={"tumbling": "10ms"}, drop="late")
    running = job.sink(input=["customer", "collect"]).start(p=parallelism)
    running.send(*events(("A", 1), ("B", 100)))
    assert found(running.take()) == [("B", 100, "Bea")]
    job.sql("INSERT INTO customers VALUES ('A', 'Al')")
    assert [it.get("found") or it["values"] for it in running.take(2)] == ["Al", [1]]


def test_a_cache_spares_the_database(job):
    running = job.source().lookup(query=QUERY, cache={"ttl": "1h"}).operator("customer", lookup="db").start()
    running.send(*events(("B", 1)))
    running.take()
    job.sql("DELETE FROM customers")
    running.send(*events(("B", 2)))
    assert found(running.finish()) == [("B", 2, "Bea")]
    assert "1 from the cache" in running.said


@pytest.mark.parametrize(
    ("query", "error"),
    [
        ("SELECT name FROM customer WHERE id = ?", "no such table: customer"),
        ("SELECT name FROM customers", "the query has 0 `?` to bind, but the function `customer` gives 1"),
        ("SELECT name AS nmae FROM customers WHERE id = ?", "field `name`: there is no such column; did you mean"),
        ("DELETE FROM customers WHERE id = ?", "it must be a `SELECT`"),
    ],
)
def test_a_wrong_query_is_found_before_the_run(job, query, error):
    assert error in job.source([]).lookup(query=query).operator("customer", lookup="db").errors()
