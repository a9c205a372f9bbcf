"""The three SDKs, held to the same results by the same tests."""

import json
import random

import pytest

import workloads
from harness import ROOT, check, events, example

PROJECTS = ROOT / "tests/languages"
SENSOR_CONFIG = ROOT / "examples/sensor-config"
LEDGER = {"key_by": "k", "broadcast": "table", "drop": ["notes"]}
scripts = pytest.mark.parametrize("language", ["python", "js"])
languages = pytest.mark.parametrize("language", ["rust", "python", "js"])


def using(job, language, function, **keys):
    return job.operator("op", component=str(PROJECTS / language), function=function, **keys)


def passes(job, steps):
    job.write("tests/it.toml", steps)
    assert job.call("test").text == "ok    tests/it.toml\n1 passed\n"


@languages
def test_every_type_comes_back_as_it_went(job, language):
    plain = {
        "flag": True,
        "small": -128,
        "large": 2**64 - 1,
        "least": -(2**63),
        "text": "\ufeffé 湿度 🎉\0",
        "bytes": "AP8=",
    }
    plain |= {
        "time": "1969-12-31T23:59:59.999Z",
        "any": {"a": [2**53 + 1, None, "é"]},
        "maybe": None,
        "lists": [[], [-1, 2**53 - 1]],
    }
    plain |= {
        "map": {"__proto__": 0.5, "a": -2.25},
        "pair": ["ascii", -(2**40)],
        "colour": "green",
        "figure": {"Square": {"side": 255}},
    }
    other = plain | {"text": "x" * 100_000, "maybe": "", "figure": {"Circle": {"r": 1e300}}, "usual": 1}
    assert using(job.source([plain, other]), language, "echo").run().records == [plain | {"usual": 7}, other]


@scripts
def test_state_timers_and_failures_are_as_in_rust(job, language):
    rng = random.Random(5)
    ops = ["", "", "wait", "wait", "cancel", "fail"]
    records = [{"k": rng.choice("abcde"), "n": n // 3 + rng.randrange(8), "op": rng.choice(ops)} for n in range(4000)]
    job.source([{"k": k, "n": 1000, "op": op} for k, op in zip("abca", ["", "fail", "visit", "fail"])], name="table")
    results = []
    for each in ("rust", language):
        using(
            job.source(records, event_time="n", disorder="4ms"),
            each,
            "ledger",
            key_by="k",
            broadcast="table",
            on_error="dead-letter",
        )
        job.sink().sink("notes", input="op.notes", url="notes.jsonl").sink("bad", input="op.errors", url="bad.jsonl")
        done = job.run("--set=op.params.scale=2", p=1)
        results.append((done.records, job.records("notes.jsonl"), [it["position"] for it in job.records("bad.jsonl")]))
        assert f"{sum(it['op'] != 'fail' for it in records):,} events" in done.said
    assert results[0] == results[1] and any("timer" in line[1] for line in results[0][0])


@languages
def test_changes_and_visits(job, language):
    using(
        job.source(name="table", url="mysql://u:${secret:NOT_SET}@db/x").source(url="kafka://k/t"),
        language,
        "ledger",
        **LEDGER,
    )
    passes(
        job,
        """[[step]]
        send.in = [{ k = "a", n = 1 }]
        send.table = [{ k = "a", n = 10, op = "visit" }]
        update.table = [{ old = { k = "a", n = 10 }, new = { k = "a", n = 20 } }]
        expect.op = [["a", "total", 1], ["a", "bonuses", 20], ["a", "visit", 1], ["a", "bonuses", 40]]
        [[step]]
        restart = true
        send.in = '{"k": "a", "n": 2}'
        delete.table = [{ k = "a", n = 20 }]
        expect.op = [["a", "total", 23], ["a", "bonuses", 0]]
        state.op.a = { total = 23, items = [1, 2], seen = [{ key = 1, value = 1 }, { key = 2, value = 1 }] }""",
    )


@languages
def test_sessions_merge(job, language):
    job.source(events(("a", 0), ("a", 15), ("b", 1), ("a", 8)), event_time="n", disorder="1s")
    using(job, language, "sessions", key_by="k", window={"session": "10ms"}, drop=["late"])
    assert job.run().records == [["b", 1, 11, [1]], ["a", 0, 25, [0, 15, 8]]]


@languages
def test_every_outcome_of_a_lookup(job, language):
    using(job.source().lookup(), language, "ask", lookup="db")
    passes(
        job,
        """[[step]]
        send.in = [{ k = "a", n = 1 }, { k = "b", n = 1 }, { k = "c", n = 1 }, { k = "d", n = 0 }]
        answer.db = [{ query = ["b", 1], timeout = true }, { query = ["c", 1], error = "no" }]
        expect.out = []
        [[step]]
        restart = true
        answer.db = [{ query = ["a", 1], rows = [{ k = "x", n = 0 }, { k = "y", n = 0 }] }]
        expect.out = ["xy", "the lookup timed out", "the lookup failed: no", ""]""",
    )


@languages
def test_two_inputs(job, language):
    using(job.source(events(("a", 2)), name="other").source(events(("a", 1))), language, "sides", second_input="other")
    assert sorted(job.run().records) == [-2, 1]


@languages
def test_a_swap_migrates_state(job, language):
    using(job.source(), language, "sum", key_by="k")
    passes(
        job,
        """[[step]]
        send.in = [{ k = "a", n = 1 }, { k = "a", n = 2 }]
        [[step]]
        swap = ["op.function=spell"]
        send.in = [{ k = "a", n = 0 }]
        expect.out = [1, 3, "was 3"]""",
    )


@languages
def test_what_is_kept_in_guest_memory_fails_a_test(job, language):
    using(job.source(), language, "rising")
    job.write("tests/it.toml", """[[step]]\nsend.in = [{k="a", n=2}, {k="a", n=1}]\nexpect.out = [{k="a", n=2}]""")
    report = job.call("test", status=1).text
    assert "not with a fresh instance for each record" in report and '+ {"k":"a","n":1}' in report


@languages
def test_logs_and_a_refusal_to_open(job, language):
    assert (
        "info: op[0]: the sum is 4\n" in using(job.source(events(("a", 4))), language, "sum", key_by="k").run(p=1).said
    )
    using(job.source([], name="table").source(), language, "ledger", params={"scale": 0}, **LEDGER)
    assert "the scale must be positive" in job.errors()


@pytest.mark.parametrize(
    ("language", "op", "lines"),
    [
        (
            "python",
            "fail",
            ["ValueError: it was told to fail", 'File "main.py", line', "in process_element", "obey(event.op)"],
        ),
        ("python", "mistype", ["in `2`, which is s64: None"]),
        ("js", "fail", ["RangeError: it was told to fail", "at obey (obey.ts:2)", "at processElement (main.ts:"]),
        ("js", "mistype", ["expected a whole number", "found 0.5", "at processElement (main.ts:"]),
    ],
)
def test_an_exception_shows_its_trace(job, language, op, lines):
    using(
        job.source([], name="table").source([{"k": "a", "n": 1, "op": op}], event_time="n"),
        language,
        "ledger",
        **LEDGER,
    )
    said = job.failure()
    assert all(line in said for line in [*lines, "in.jsonl, line 1"]) and "penstock" not in said, said


@scripts
def test_sensor_config(job, language):
    workloads.generate("sensor-config", job.folder / "data", 60_000, 20_000)
    job.run(
        *example("sensor-config", job.folder / "data", job.folder),
        f"--set=calibrate.component={SENSOR_CONFIG / language}",
    )
    check("sensor-config", job.folder / "data", job.folder)


def test_a_running_function_is_swapped_for_its_rewrites(server):
    job, reading = server.job, {"device": "d1", "seq": 0, "raw": 10}
    sets = [
        "readings.url=http:",
        "out.url=out/",
        "unknown.url=unknown/",
        f"calibrate.component={SENSOR_CONFIG / 'python'}",
    ]
    job.sql((SENSOR_CONFIG / "data/device_config.sql").read_text())
    job.call("deploy", SENSOR_CONFIG, "--name=j", "--set=config.url=sqlite:tables.db", *(f"--set={it}" for it in sets))
    for count, project in enumerate([SENSOR_CONFIG, SENSOR_CONFIG / "js", None], 1):
        server.send([reading], "readings")
        assert server.output(count)[-1]["count"] == count
        if project:
            assert json.loads(job.call("swap", "j", "calibrate", project, "--json").text)["action"] == "swap"
