"""Tables followed through the binary log, on MySQL and MariaDB."""

import random
import threading
from contextlib import contextmanager

import pytest

from harness import STATE, eventually
from systems import crash, fresh

LIMITS = "CREATE TABLE t (k VARCHAR(20) PRIMARY KEY, n INT); INSERT INTO t VALUES ('a', 1), ('b', 2)"


def following(job, db, function="changes", out="-", **keys):
    job.source(name="rows", url=db.url, table="t", **keys).source([], follow=True)
    return job.operator(function, broadcast="rows").sink(url=out)


def replayed(changes):
    """Each change must start from the row as it was last sent."""
    rows = {}
    for change in changes:
        if old := change["old"]:
            assert rows.pop(old["k"]) == old
        if new := change["new"]:
            assert rows.setdefault(new["k"], new) is new
    return {key: row["n"] for key, row in rows.items()}


@contextmanager
def set_globally(db, name, value):
    [(old,)] = db.run(f"SELECT @@global.{name}")
    db.run(f"SET GLOBAL {name} = '{value}'")
    try:
        yield
    finally:
        db.run(f"SET GLOBAL {name} = '{old}'")


def test_every_kind_of_change_arrives(job, mysql):
    mysql.run(LIMITS)
    running = following(job, mysql, "mirror").start(p=1)
    assert running.take(2) == ["insert a=1", "insert b=2"]
    steps = {
        "INSERT INTO t VALUES ('c', 3)": ["insert c=3"],
        "UPDATE t SET n = 4 WHERE k = 'a'": ["update a=4 from Some(1)"],
        "UPDATE t SET k = 'B' WHERE k = 'b'": ["delete b", "insert B=2"],
        "BEGIN; DELETE FROM t WHERE k = 'a'; ROLLBACK; DELETE FROM t WHERE k = 'c'": ["delete c"],
        "BEGIN; UPDATE t SET n = 5 WHERE k = 'a'; UPDATE t SET n = 6 WHERE k = 'a'; COMMIT": [
            "update a=6 from Some(4)"
        ],
    }
    for statement, changes in steps.items():
        mysql.run(statement)
        assert running.take(len(changes)) == changes
    assert "reading the table again" not in running.said
    steps = {
        "SET binlog_format = STATEMENT; UPDATE t SET n = 7 WHERE k = 'a'": ["update a=7 from Some(6)"],
        "SET binlog_row_image = MINIMAL; UPDATE t SET n = 8 WHERE k = 'a'": ["update a=8 from Some(7)"],
        "XA START 'x'; DELETE FROM t; XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x'; DELETE FROM t WHERE k = 'B'": [
            "delete B"
        ],
        "XA START 'x'; UPDATE t SET n = 9; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'": ["update a=9 from Some(8)"],
        "TRUNCATE t": ["delete a"],
        "ALTER TABLE t ADD more INT FIRST; INSERT INTO t VALUES (0, 'd', 1)": ["insert d=1"],
        "UPDATE t SET n = 2": ["update d=2 from Some(1)"],
    }
    for statement, changes in steps.items():
        mysql.run(statement)
        assert running.take(len(changes)) == changes, statement


def test_a_transaction_s_changes_arrive_together(job, mysql):
    mysql.run(LIMITS)
    job.source(name="rows", url=mysql.url, table="t").source()
    running = job.operator("mirror", broadcast="rows").start(p=1)
    seen = running.take(2)
    for _ in range(100):
        mysql.run("BEGIN; UPDATE t SET n = n + 1 WHERE k = 'a'; UPDATE t SET n = n - 1 WHERE k = 'b'; COMMIT")
        running.send({}, {})
    tables = [line.split(" has ")[1].split() for line in seen + running.finish() if " has " in line]
    assert len(tables) == 200 and {sum(int(row[2:]) for row in table) for table in tables} == {3}


def test_state_ends_equal_to_a_table_that_is_written_throughout(job, mysql):
    mysql.run(LIMITS + "; INSERT INTO t VALUES " + ",".join(f"('{k}', 0)" for k in range(50_000)))
    done = threading.Event()

    def write(seed):
        rng = random.Random(seed)
        with mysql.connect() as connection, connection.cursor() as cursor:
            while not done.is_set():
                k = rng.randrange(seed, 50_000, 2)
                statements = [
                    f"REPLACE t VALUES ('{k}', {k})",
                    f"UPDATE t SET n = n + 1 WHERE k = '{k}'",
                    f"DELETE FROM t WHERE k = '{k}'",
                ]
                cursor.execute(rng.choice(statements))

    writers = [threading.Thread(target=write, args=[seed]) for seed in (0, 1)]
    following(job, mysql, out="out/")
    try:
        for writer in writers:
            writer.start()
        for least in (0, 0, 50_100, 50_500):
            running, number = job.start(*STATE), job.checkpoint()
            eventually(
                lambda number=number, least=least: job.checkpoint() > number and job.read("out").count("\n") >= least
            )
            running.kill()
        job.start(*STATE)
    finally:
        done.set()
        for writer in writers:
            writer.join()
    mysql.run("INSERT INTO t VALUES ('last', 0)")
    eventually(lambda: '"last"' in job.read("out"))
    assert replayed(job.records("out")) == dict(mysql.run("SELECT k, n FROM t"))


# Each with a value as it is written, and as it is read.
TYPES = [
    ("TINYINT", "-128", -128), ("TINYINT UNSIGNED", "255", 255), ("BOOL", "TRUE", 1), ("SMALLINT", "-2", -2),
    ("MEDIUMINT", "-1", -1), ("MEDIUMINT UNSIGNED", "16777215", 16777215), ("INT UNSIGNED", "4294967295", 2**32 - 1),
    ("BIGINT", str(-(2**63)), -(2**63)), ("BIGINT UNSIGNED", str(2**64 - 1), 2**64 - 1), ("INT", "NULL", None),
    ("FLOAT", "0.1", 0.1), ("DOUBLE", "1e300", 1e300), ("DECIMAL(20,4)", "-12.5", -12.5),
    ("DECIMAL(8,2) ZEROFILL", "0.5", 0.5), ("TINYINT(1) UNSIGNED", "200", 200),
    ("DECIMAL(10,0)", "100", 100), ("BIT(10)", "513", 513), ("YEAR", "2155", 2155), ("YEAR", "0", 0),
    ("DATE", "'2024-02-29'", "2024-02-29"), ("DATE", "'0000-00-00'", None), ("DATETIME", "'0000-00-00'", None),
    ("DATETIME", "'2024-01-01 08:00:00'", "2024-01-01T08:00:00"),
    ("TIMESTAMP NULL", "'2024-01-01 08:00:00'", "2024-01-01T00:00:00Z"),
    ("DATETIME(6)", "'2024-01-01 00:00:00.000120'", "2024-01-01T00:00:00.00012"), ("TIMESTAMP NULL", "0", None),
    ("TIMESTAMP(3) NULL", "'2024-01-01 08:00:00.5'", "2024-01-01T00:00:00.5Z"), ("TIME", "'-838:59:59'", "-838:59:59"),
    ("TIME", "'00:00:00'", "00:00:00"),
    ("TIME(2)", "'10:00:01.25'", "10:00:01.25"), ("TIME(4)", "'-00:00:01.25'", "-00:00:01.25"),
    ("CHAR(5)", "'é '", "é"), ("VARCHAR(300) COLLATE utf8mb4_bin", "'😀\"'", '😀"'), ("TEXT", "'a\\nb'", "a\nb"),
    ("VARCHAR(9) CHARACTER SET gbk", "'中国'", "中国"), ("TEXT CHARACTER SET latin1", "'€é'", "€é"),
    ("VARCHAR(9) CHARACTER SET utf16", "'😀'", "😀"), ("BINARY(3)", "x'ff'", "/wAA"), ("BLOB", "x'00ff'", "AP8="),
    ("ENUM('a','it''s, ok','')", "2", "it's, ok"), ("SET('a','b','c')", "'c,a'", "a,c"), ("SET('a')", "''", ""),
    ("POINT", "POINT(0, 0)", "AAAAAAEBAAAAAAAAAAAAAAAAAAAAAAAAAA=="), ("INT AS (n * 0 + 7) VIRTUAL", "DEFAULT", 7),
]  # fmt: skip
OWN_TYPES = {
    "mysql": [("JSON", """'{"b": [1, 2.5, null], "aa": "é"}'""", {"b": [1, 2.5, None], "aa": "é"})],
    "mariadb": [
        ("JSON", "'[1]'", "[1]"),
        *(
            (kind, f"'{text}'", text)
            for kind, text in [
                ("UUID", "123e4567-e89b-12d3-a456-426614174000"),
                ("INET4", "10.0.0.0"),
                ("INET6", "2001:db8::"),
            ]
        ),
    ],
}
# The log's decoder cannot be trusted with these.
READ_AGAIN = [
    ("TIME(1)", "'-00:00:01.5'", "-00:00:01.5"),
    ("TIME(2)", "'-700:00:01.25'", "-700:00:01.25"),
    ("ENUM('😀','b')", "'😀'", "😀"),
]


@pytest.mark.parametrize("odd", [None, *READ_AGAIN])
def test_every_type_reads_the_same_in_snapshot_and_log(job, mysql, odd):
    kinds, written, read = zip(*([odd] if odd else TYPES + OWN_TYPES[mysql.server]), strict=True)
    with set_globally(mysql, "time_zone", "+08:00"):
        columns = ", ".join(f"c{index} {kind}" for index, kind in enumerate(kinds))
        insert = f"SET sql_mode = ''; INSERT INTO t VALUES (KEY, 0, {', '.join(written)})"
        mysql.run(f"CREATE TABLE t (k INT PRIMARY KEY, n INT, {columns}); {insert.replace('KEY', '1')}")
        # Or the insert would be replayed over the snapshot.
        mysql.run("FLUSH BINARY LOGS")
        running, row = following(job, mysql).start(), {f"c{index}": value for index, value in enumerate(read)}
        assert running.take() == [{"old": None, "new": {"k": 1, "n": 0} | row}]
        # No update may come of a row that is only written again.
        mysql.run("BEGIN; UPDATE t SET n = 1; UPDATE t SET n = 0; COMMIT;" + insert.replace("KEY", "2"))
        assert running.take() == [{"old": None, "new": {"k": 2, "n": 0} | row}]
    assert odd or "reading the table again" not in running.said


def purge(db):
    db.run("FLUSH BINARY LOGS")
    return lambda: eventually(
        lambda: db.run(f"PURGE BINARY LOGS TO '{db.run('SHOW BINARY LOGS')[-1][0]}'; SHOW BINARY LOGS")[1:] == []
    )


def test_a_quiet_table_resumes_and_a_lost_log_is_never_skipped(job, mysql):
    mysql.run(LIMITS)
    running = following(job, mysql, "mirror").start(*STATE)
    running.take(2)
    mysql.run("CREATE TABLE other (n INT); INSERT INTO other VALUES (1)")
    purge_old = purge(mysql)
    newest = mysql.run("SHOW BINARY LOGS")[-1][0].encode()
    eventually(lambda: newest.decode() in running.said or any(newest in file.read_bytes() for file in stored(job)))
    running.stop()
    purge_old()
    mysql.run("DELETE FROM t WHERE k = 'a'")
    running = job.start(*STATE)
    assert running.take() == ["delete a"]
    running.stop()

    mysql.run("DELETE FROM t")
    purge(mysql)()
    assert "set `resnapshot = true`" in job.failure(*STATE)
    assert job.start(*STATE, "--set=rows.resnapshot=true").take() == ["delete b"]


def stored(job):
    return [file for file in (job.folder / "state").rglob("*") if file.is_file()]


def test_it_outlasts_a_crash_of_the_server(job, mysql):
    mysql.run(LIMITS)
    running = following(job, mysql, "mirror").start()
    running.take(2)
    crash(mysql.server)
    mysql.run("DELETE FROM t WHERE k = 'a'")
    assert running.take() == ["delete a"]
    assert "trying again until it is back" in running.said and "reading the table again" not in running.said


def test_a_change_to_an_account_does_not_read_the_table_again(job, mysql):
    mysql.run(LIMITS)
    running, user = following(job, mysql, "mirror").start(), f"'{fresh('user')}-t'@'%'"
    running.take(2)
    mysql.run(f"""
        CREATE USER {user} IDENTIFIED BY 'a'; ALTER USER {user} IDENTIFIED BY 'b'; GRANT SELECT ON t TO {user};
        REVOKE SELECT ON t FROM {user}; DROP USER {user}; DELETE FROM t WHERE k = 'a'
    """)
    assert running.take() == ["delete a"] and "reading the table again" not in running.said


def test_the_statements_that_allow_capture_are_printed_and_work(job, mysql):
    user = fresh("user")
    mysql.run(f"{LIMITS}; CREATE USER {user}@'%' IDENTIFIED BY 'hunter2'; GRANT SELECT ON {mysql.name}.* TO {user}@'%'")
    mysql.url = mysql.url.replace("penstock:penstock", f"{user}:hunter2")
    with set_globally(mysql, "binlog_row_image", "MINIMAL"):
        said = following(job, mysql, "mirror").errors()
        assert "hunter2" not in said
        assert job.start("--no-checkpoints", "--set=rows.capture=false").take(2) == ["insert a=1", "insert b=2"]
        fixes = [line.strip() for line in said.splitlines() if line.endswith(";")]
        assert len(fixes) == 2
        mysql.run("".join(fixes))
        assert job.start().take(2) == ["insert a=1", "insert b=2"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("TABLE t (k INT)", "needs a table with a primary key"),
        ("TABLE t (k INT PRIMARY KEY, note TEXT CHARACTER SET swe7)", "the column `note` has the character set `swe7`"),
        (
            "TABLE p (k INT PRIMARY KEY); "
            "CREATE TABLE t (k INT PRIMARY KEY, FOREIGN KEY (k) REFERENCES p (k) ON DELETE CASCADE)",
            "cascades",
        ),
    ],
)
def test_a_table_whose_changes_would_be_missed_is_refused(job, mysql, table, cause):
    mysql.run(f"CREATE {table}")
    said = following(job, mysql).errors()
    assert cause in said and "capture = false" in said


def test_a_table_whose_log_is_never_clear_still_loads_and_changes(job, mysql):
    mysql.run(LIMITS)
    done = threading.Event()

    def write():
        while not done.is_set():
            mysql.run("SET binlog_format = STATEMENT; UPDATE t SET n = n + 1 WHERE k = 'b'")

    job.source(name="rows", url=mysql.url, table="t").source().operator("alert", key_by="k", broadcast="rows")
    (writer := threading.Thread(target=write)).start()
    try:
        running = job.start()
        running.send({"k": "a", "n": 9})
        assert running.take() == ["9 is over 1"]
        mysql.run("UPDATE t SET n = 5 WHERE k = 'a'")
        eventually(lambda: running.send({"k": "a", "n": 9}) or running.take() == ["9 is over 5"])
    finally:
        done.set()
        writer.join()
