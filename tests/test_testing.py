"""What `penstock test` reports, and `penstock replay`."""

import pytest

from harness import ROOT, STATE, events, parsed

FUNCTIONS = str(ROOT / "tests/languages/rust")
SEND = """[[step]]\nsend.in = [{ k = "a", n = 1 }, { k = "a", n = 2 }]\n"""


def summing(job, **keys):
    return job.source().operator("op", component=FUNCTIONS, function="sum", key_by="k", **keys)


def test_a_difference_is_shown_with_its_line_and_the_logs(job):
    job.write("tests/bad.toml", SEND + "expect.out = [1, 4]")
    job.write("tests/good.toml", "[[step]]\nsend.in = { file = 'in.csv' }\nexpect.out = { file = 'out.jsonl' }")
    job.write("tests/in.csv", "\ufeffK;N\r\na;1\r\na;2\r\n"), job.write("tests/out.jsonl", "\ufeff1\r\n\r\n3.0")
    done = summing(job).call("test", status=1)
    assert done.said == "error: 1 of 2 failed\n"
    assert done.text.splitlines() == [
        "FAIL  tests/bad.toml",
        "  info: op[0]: the sum is 1",
        "  info: op[0]: the sum is 3",
        "  tests/bad.toml, line 3: `out` differs (- expected, + found):",
        "    1",
        "  - 4",
        "  + 3",
        "ok    tests/good.toml",
    ]


@pytest.mark.parametrize(
    ("steps", "status", "message"),
    [
        ("expect.out = [1, 3]\n" + SEND, 1, "at the end, `out` differs"),
        ("expect.outt = []", 1, "line 3: there is no sink or output `outt`; did you mean `out`?"),
        ("state.op.a = { sum = 4 }", 1, '- {"sum":4}\n  + {"sum":3}'),
        ("watermark = 5\nexpect.out = []", 1, "no input has an `event_time`"),
        ('swap = ["op.key_by=n"]\nexpect.out = []', 1, "its key has changed"),
        ('delete.in = [{ k = "a", n = 1 }]\nexpect.out = []', 1, "only a broadcast input can take"),
        ('[[step]]\nsend.in = [{ k = "a" }]\nexpect.out = []', 1, "at line 4, record 1"),
        ("", 2, "checks nothing"),
        ("expects.out = []", 2, "unknown field `expects`"),
        ('clock = "soon"\nexpect.out = []', 2, "line 3: expected milliseconds"),
    ],
)
def test_what_is_wrong_is_named(job, steps, status, message):
    job.write("tests/it.toml", SEND + steps)
    done = summing(job).call("test", status=status)
    assert message in done.text + done.said


def test_dead_letters_and_lookups_cannot_go_unnoticed(job):
    job.write("tests/it.toml", '[[step]]\nsend.in = [{ k = "a" }]\nexpect.out = []')
    assert (
        "at the end, `op.errors` differs"
        in summing(job, on_error="dead-letter").sink().sink("bad", input="op.errors").call("test", status=1).text
    )
    job.write("tests/it.toml", SEND + "expect.out = []")
    del job.nodes["bad"]
    job.source().lookup().operator("op", component=FUNCTIONS, function="ask", lookup="db")
    assert '`db` was asked ["a",1], which no step answers' in job.call("test", status=1).text


def test_a_dead_letter_is_replayed_with_the_tables_or_with_a_checkpoint(job):
    job.source(events(("a", 100)), name="table").source("k,n,op\na,1,\na,2,fail\n", url="in.csv", event_time="n")
    job.operator(
        "op",
        component=FUNCTIONS,
        function="ledger",
        key_by="k",
        broadcast="table",
        drop=["notes"],
        on_error="dead-letter",
    )
    job.sink().sink("bad", input="op.errors", url="bad/").run(*STATE)
    assert (
        "FAIL  in.csv, line 3: operator `op` failed: it was told to fail" in job.call("replay", "bad/", status=1).said
    )
    mended = job.read("bad").replace("a,2,fail", "a,2,")
    for options, total in [((), 102), (("--state-dir=state",), 203)]:
        replayed = job.call("replay", "-", *options, stdin=mended)
        assert parsed(replayed.text) == [{"sink": "out", "record": ["a", "total", total]}]


def test_a_replay_asks_the_real_lookup(job):
    job.sql("create table t(k, n); insert into t values ('x', 1)")
    job.source(on_error="dead-letter").lookup(query="select k, n from t where k <> ? and n = ?")
    job.operator("op", component=FUNCTIONS, function="ask", lookup="db").sink().sink("bad", input="in.errors")
    job.write("letters.jsonl", [{"node": "in", "record": '{"k": "a", "n": 1}'}])
    assert job.call("replay", "letters.jsonl").records == [{"sink": "out", "record": "x"}]


def test_a_dead_letter_is_expected_by_the_fields_that_matter_and_no_secret_is_read(job):
    job.env["KEY"] = "hunter2"
    job.write("tests/it.toml", """[[step]]\nsend.in = [{k="a"}]\nexpect.bad = [{reason = "`n`", record = {k="a"}}]""")
    summing(job, on_error="dead-letter").sink().sink("bad", input="op.errors").call("test")
    job.nodes["op"][1]["function"] = "${secret:KEY}"
    assert "no function `KEY`" in job.call("test", status=2).said
