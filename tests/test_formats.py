"""JSON Lines, CSV and text, as people save them."""

import json

import pytest

from harness import jsonl

PEOPLE = [
    {"full_name": 'Ann "Red", Li', "age": 31, "joined": "2020-09-01T10:00:00Z", "note": "two\nlines"},
    {"full_name": "张三", "age": 7, "joined": "2021-01-02T00:00:00Z", "note": None},
]
ROWS = '"Ann ""Red"", Li"|31|2020-09-01 10:00:00|"two\nlines"\n张三|7|2021-01-02|\n'
HEADER = "full_name|age|joined|note\n"
CSV = (HEADER + ROWS).replace("|", ",")
EVERYTHING = {
    "flag": True,
    "small": 255,
    "big": 2**64 - 1,
    "ratio": -0.1,
    "text": 'a "b" \\ \n \x01 é 🎧',
    "bytes": "AP8=",
    "at": "1969-12-31T23:59:59.999Z",
    "any": {"deep": [1, None]},
    "maybe": None,
    "list": [["a", -(2**63)]],
    "map": {"x": {"k": "", "n": 1}},
    "shapes": ["Point", {"Circle": {"radius": 1e300}}],
}


def test_every_type_passes_through_two_functions_in_any_field_order(job):
    job.source(jsonl([EVERYTHING]) + json.dumps({"extra": [{}], **dict(reversed(EVERYTHING.items()))}))
    assert job.operator("typed").operator("again", function="typed").results() == [EVERYTHING] * 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CSV),
        ("semicolons.csv", (HEADER + ROWS).replace("|", ";")),
        ("tabs.tsv", (HEADER + ROWS).replace("|", "\t")),
        ("tabs.csv", (HEADER + ROWS).replace("|", "\t")),
        ("UPPER.CSV", CSV.replace("full_name,age", "Full Name, AGE")),
        ("bom.csv", "\ufeff" + CSV),
        ("crlf.csv", CSV.replace("note\n", "note\r\n").replace('"\n', '"\r\n').replace(",\n", ",\r\n")),
        ("title.csv", "Members\nAs of today,,,\n\n" + CSV),
        ("empty-rows.csv", CSV.replace("张三", "\n,,,\n张三") + "\n\n"),
        ("unended.csv", CSV.rstrip()),
        ("dates.csv", CSV.replace("2021-01-02", "2021/01/02").replace("01 10:00:00", "01T18:00:00+08:00")),
        ("numbers.csv", CSV.replace(",31,", ", 31.0 ,")),
        ("clean.jsonl", jsonl(PEOPLE)),
        ("windows.ndjson", "\ufeff" + jsonl(PEOPLE).replace("\n", "\r\n\r\n")),
        ("quoted-number.jsonl", jsonl(PEOPLE).replace("31", '"31"')),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(job, name, content):
    assert job.source(content, url=name).operator("people").run().records == PEOPLE


def test_a_spreadsheet_date_is_not_taken_for_milliseconds(job):
    job.source("full_name,age,joined\nAl,1,44075.4166\n", url="in.csv").operator("people")
    assert "looks like a spreadsheet's count of days" in job.failure()


def test_a_time_format_settles_an_ambiguous_date(job):
    job.source("full_name,age,joined\nAl,1,01/02/2024\n", url="in.csv").operator("people")
    assert "give the source a `time_format`" in job.failure()
    assert job.run("--set", "in.time_format=%d/%m/%Y").records[0]["joined"] == "2024-02-01T00:00:00Z"


@pytest.mark.parametrize(
    ("name", "content", "place", "cause"),
    [
        ("in.jsonl", '{"n": 1}\n\n{"n": "x"}\n', "line 3", "field `n`: expected a whole number, found `x`"),
        ("in.jsonl", '{"n": 1}\n{"k": "a"}\n', "line 2", "field `n`"),
        ("in.jsonl", '{"n": 1}\n{"n": 1.5}\n', "line 2", "field `n`: expected a whole number"),
        ("in.jsonl", '{"n": 1}\n{"n": 99999999999999999999}\n', "line 2", "field `n`"),
        ("in.jsonl", '{"n": 1}\n{"n": 1\n', "line 2", "JSON"),
        ("in.jsonl", '{"n": 1}\n{"n": 1} {"n": 2}\n', "line 2", "JSON"),
        ("in.jsonl", '{"n": 1}\n{"n": 1, "x": ' + "[" * 100_000 + "}\n", "line 2", "JSON"),
        ("in.jsonl", b'{"n": 1}\n{"n": 1, "k": "caf\xe9"}\n', "line 2", "not UTF-8"),
        ("in.jsonl", '{"n": 1}\n{"k": "' + "x" * (40 << 20) + '"}\n', "line 2", "over the limit of 16 MiB"),
        ("in.csv", 'k,n\n"a\nb",1\nc,1.000\n', "line 4", "field `n`"),
        ("in.csv", "k,n\na,1\na,1,2\n", "line 3", "expected 2 columns, found 3"),
        ("in.csv", 'k,n\na,1\n"a,1\n', "line 3", "a quote is never closed"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_record_stops_the_job_with_its_file_line_and_field(job, name, content, place, cause):
    outcome = job.source(content, url=name).operator("number", key_by="k").run(status=1)
    assert f"{name}, {place}" in outcome.said
    assert cause in outcome.said
    assert len(outcome.said) < 1000
    assert len(outcome.records) == 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.csv", CSV.encode("utf-16"), "the text is UTF-16"),
        ("in.json", json.dumps(PEOPLE, indent=1), "it is one JSON document"),
        ("in.jsonl.gz", b"\x1f\x8b", "not supported"),
        ("in.csv", CSV.replace("age", "aeg"), "field `age`: the input has no such column; did you mean `aeg`?"),
        ("in.txt", "Ann", "the input is plain text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_is_refused_before_the_run(job, name, content, cause):
    assert cause in job.source(content, url=name).operator("people").errors()


def test_text_keeps_its_empty_lines(job):
    assert job.source("ab\n\nß\r\n", url="in.txt").operator("shout").sink(format="text").run().text == "AB\n\nSS\n"


def test_csv_is_written_so_that_it_reads_back(job):
    job.source(PEOPLE).operator("people").sink(url="out.csv").run()
    assert job.run("--set", "in.url=out.csv", "--set", "out.url=-").records == PEOPLE


def test_text_stays_text_in_a_spreadsheet(job):
    job.source([{"k": "=1+1", "n": -5}, {"k": "@SUM(A1)", "n": 0}]).sink(columns=["k", "n"])
    assert job.run().text == "k,n\n'=1+1,-5\n'@SUM(A1),0\n"
