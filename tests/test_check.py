"""What `penstock check` says of a job file."""

import pytest

WRONG = """\
paralelism = 2

[source.in]
url = "in.jsonl"
disordr = "5s"

[operator.count]
component = "functions.wasm"
function = "numbre"
input = "inn"

[operator.loop]
component = "functions.wasm"
function = "keep"
input = "loop"

[sink.out]
input = "count"
url = 5
"""


def test_all_errors_come_together_each_with_its_place(job):
    job.write("in.jsonl", "")
    job.write("job.toml", WRONG)
    said = job.errors()
    for place, error in [
        ("1:1", "unknown key `paralelism`; did you mean `parallelism`?"),
        ("5:1", "unknown key `disordr`; did you mean `disorder`?"),
        ("9:12", "the component has no function `numbre`; did you mean `number`?"),
        ("10:9", "there is no source or operator `inn`; did you mean `in`?"),
        ("15:9", "the job has a cycle: loop → loop"),
        ("19:7", "`url` must be text"),
    ]:
        assert f"job.toml:{place}" in said.split(error)[1].splitlines()[1]
    assert said.endswith("job.toml has 6 errors\n")


def test_a_right_job_is_checked_without_being_run(job):
    assert "is ready to run" in job.source([{}]).sink(url="out.jsonl").call("check").said
    assert not (job.folder / "out.jsonl").exists()


def test_a_job_file_may_have_a_bom_and_crlf(job):
    job.write("job.toml", '\ufeff[source.in]\r\nurl = "-"\r\n[sink.out]\r\ninput = "in"\r\nurl = "-"\r\n')
    assert job.run(stdin="1\n").text == "1\n"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("[source.in\n", "job.toml:1:"),
        ("", "the job needs a `[source.NAME]`"),
        ("[source.in]\nevent_time = 'at.'\n", "`event_time` needs a field's name"),
        ("[operator.count]\nkey_by = ['user', '']\n", "`key_by` needs a field's name"),
        ("x = " + "[" * 100_000, "job.toml:1:"),
        ("#" * (2 << 20), "over the limit of 1 MiB"),
        ('[source.a]\nurl = "-"\n[sink.a]\ninput = "a"\nurl = "-"', "the name `a` is used twice"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_job_file(job, text, error):
    job.write("job.toml", text)
    assert error in job.errors()


def test_schemas_that_do_not_fit(job):
    said = job.source([]).operator("people").operator("number", key_by="k").errors()
    assert "`people` does not fit the function `number`: field `n`: the input has no such field" in said


@pytest.mark.parametrize(
    ("function", "keys", "error"),
    [
        ("route", {}, "the output `route.odd` leads nowhere; make it the `input` of a sink or operator, or add `drop"),
        ("route", {"drop": "od"}, "`route` has no output `od`; did you mean `odd`?"),
        ("mirror", {}, "`mirror` needs `broadcast`"),
        ("keep", {"window": {"tumbling": "1s"}}, "`window` is for an aggregate function"),
        ("collect", {"key_by": "k", "window": {"tumbling": "1s"}, "drop": "late"}, "`in` has no event time"),
        ("collect", {"key_by": "k", "window": {"sliding": "1s", "every": "2s"}}, "some records would fall in none"),
        ("number", {"key_by": "k", "ttl": {"cuont": "1h"}}, "did you mean `count`?"),
        ("number", {"key_by": "k", "ttl": {"count": 5}}, "`count` must be a length of time"),
        ("number-pairs", {"key_by": ["a", "b", "c"]}, "which these fields do not match in number"),
        ("typed", {"key_by": "ratio"}, "a key cannot be f64"),
    ],
)
def test_an_operator_that_does_not_suit_its_function(job, function, keys, error):
    assert error in job.source([]).operator(function, **keys).errors()


def test_a_table_cannot_be_connected_so_that_subtasks_see_parts_of_it(job):
    job.sql("CREATE TABLE goods (order_num, name, price)")
    job.source(name="goods", url="sqlite:tables.db", table="goods").source([])
    assert "make it a `broadcast` input" in job.operator("tag", second_input="goods").errors()


@pytest.mark.parametrize(
    ("setting", "error"),
    [
        ("inn.url=x", "the job has no `inn`; did you mean `in`?"),
        ("in.folow=true", "did you mean `follow`?"),
        ("in", "expected `NAME.KEY=VALUE`"),
        ("in.url=missing.jsonl", "cannot read missing.jsonl"),
        ("in.url=sqlite:missing.db", "there is no database file at missing.db"),
    ],
)
def test_a_wrong_override(job, setting, error):
    assert error in job.source([]).errors("--set", setting)


def test_paths_start_from_the_job_file_or_for_an_override_from_the_working_folder(job):
    job.write("jobs/job.toml", '[source.in]\nurl = "in.jsonl"\n[sink.out]\ninput = "in"\nurl = "-"\n')
    job.write("jobs/in.jsonl", ["beside the job"])
    job.write("in.jsonl", ["here"])
    assert job.run("jobs").records == ["beside the job"]
    assert job.run("jobs/job.toml", "--set", "in.url=in.jsonl").records == ["here"]


def test_a_password_is_not_shown(job):
    said = job.source(url="ftp://root:hunter2@127.0.0.1/db").errors("--set", "out.url=ftp://x/?password=hunter2")
    assert "has 2 errors" in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    "value", ['"""hunter2"""', "'''a'hunter2'''", r'"a\"hunter2"', '"""\na\nhunter2"""', "'a&hunter2'"]
)
def test_a_password_is_not_shown_however_it_is_quoted(job, value):
    job.write("other/job.toml", f'[source.in]\nurl = "-"\nsetings = {{ password = {value}, a = 1 }} }}\n')
    said = job.call("check", "other", status=2).said
    assert "*******" in said and "hunter2" not in said


@pytest.mark.parametrize("value", ["a&hunter2", 'a"hunter2'])
def test_a_password_in_an_override_is_not_shown(job, value):
    said = job.source().errors(f"--set=in.setings.sasl.password={value}")
    assert "*******" in said and "hunter2" not in said
