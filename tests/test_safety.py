"""What a server keeps from its callers and from its jobs."""

import json
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Job, events, eventually
from serving import TOKEN, Server


def test_a_token_is_made_and_found_and_always_needed(job):
    server = Server(job)
    del job.env["PENSTOCK_TOKEN"]
    file = server.start().data / "token"
    token = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and token not in server.said
    assert job.call("status", "--json").records == [[]]
    assert server.call("GET", "/healthz", token=None)
    for path in ("/v1/jobs", "/metrics", "/openapi.json", "/nothing"):
        server.call("GET", path, token=None, status=401), server.call("GET", path, token=token[:-1], status=401)
    server.kill()
    assert server.start().call("GET", "/v1/jobs", token=token) == []
    server.call("GET", "/nothing", token=token, status=404), server.call("POST", "/v1/jobs", token=token, status=405)

    # Another server on the same port must not be sent the first one's token.
    server.kill()
    server.data, job.env["PENSTOCK_TOKEN"] = job.folder / ".other", token
    server.start()
    del job.env["PENSTOCK_TOKEN"]
    assert "needs a token" in job.call("status", status=2).said


def test_tokens_for_reading_and_for_ingest(server):
    server.job.source(url="http:")
    server.put()
    made = (["read", "r"], ["ingest", "i", "--job=j"], ["ingest", "other", "--job=k"])
    read, ingest, other = (server.job.call("token", *arguments).text.strip() for arguments in made)
    server.kill(), server.start()
    server.get(token=read), server.call("GET", "/metrics", token=read), server.send([{}], token=ingest)
    for token in (read, ingest, other):
        server.post("/stop", token=token, status=403), server.call("GET", "/v1/tokens", token=token, status=403)
    (
        server.get(token=ingest, status=403),
        server.send([{}], token=read, status=403),
        server.send([{}], token=other, status=403),
    )
    assert read not in json.dumps(server.call("GET", "/v1/tokens"))
    assert all(read.encode() not in file.read_bytes() for file in server.data.glob("catalog*"))
    server.job.call("token", "revoke", "r")
    server.get(token=read, status=401)


def test_tls(job):
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    make = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        "key.pem",
        "-out",
        "cert.pem",
        *names,
    ]
    subprocess.run(make, cwd=job.folder, check=True, capture_output=True)
    Server(job).start("--tls-cert=cert.pem", "--tls-key=key.pem")
    assert job.env["PENSTOCK_URL"].startswith("https://") and job.call("status", "--ca=cert.pem")
    assert "certificate" in job.call("status", status=1).said
    assert (
        "is the server's own" in job.source(url="key.pem", format="text").call("deploy", "--ca=cert.pem", status=2).said
    )


@pytest.fixture
def outside(server, tmp_path_factory):
    """A folder beside the server's files, with links that lead to it."""
    other = Job(tmp_path_factory.mktemp("outside"))
    other.write("private.jsonl", events(("a", 1))), other.sql("CREATE TABLE t (n)")
    server.job.write("links/fine.jsonl", "")
    for name, target in {"door": "", "one.jsonl": "private.jsonl", "dangling": "new.jsonl", "db": "tables.db"}.items():
        (server.job.folder / "links" / name).symlink_to(other.folder / target)
    return other.folder


@pytest.mark.parametrize(
    "url",
    [
        "{outside}/private.jsonl",
        "file://{outside}/private.jsonl",
        "../{outside.name}/private.jsonl",
        "missing/../../{outside.name}/private.jsonl",
        "{outside}/*.jsonl",
        "{outside}/no-such-*",
        "links/one.jsonl",
        "links/door/",
        "links/",
        "links/*.jsonl",
        "links/*/priv*",
        ".?/*/priv*",
        "links/*/../../../*/private.jsonl",
        ".server/catalog.db",
        "sqlite:{outside}/tables.db",
        "sqlite://{outside}/tables.db",
        "sqlite:links/db",
        "sqlite:.server/catalog.db",
    ],
)
def test_a_job_reads_only_under_files(server, outside, url):
    server.job.source(url=url.format(outside=outside), table="t")
    said = server.put(status=422)
    assert any(cause in said for cause in ("leads outside", "the server's own", "cannot be a wildcard"))
    assert "private" in url or "private" not in said


@pytest.mark.parametrize(
    "url",
    ["{outside}/new.jsonl", "links/dangling", "links/door/new/", ".server/token", "/dev/null", "out.jsonl", "out/"],
)
def test_a_job_writes_only_under_files(server, outside, url):
    (server.job.folder / "out").mkdir()
    for name in (".out.jsonl.penstock", "out/.penstock"):
        (server.job.folder / name).symlink_to(outside / "new.jsonl")
    server.job.source(url="http:").sink(url=url.format(outside=outside), overwrite=True)
    assert any(cause in server.put(status=422) for cause in ("leads outside", "the server's own"))
    assert not list(outside.glob("new*"))


def test_a_link_that_comes_later_is_not_followed(server, outside):
    server.job.write("in/first.jsonl", events(("a", 0)))
    server.job.source(url="in/", follow=True)
    server.put(), server.output(1)
    (server.job.folder / "in/second.jsonl").symlink_to(outside / "private.jsonl")
    assert "leads outside" in server.until("failed")["error"] and len(server.job.records("out")) == 1


@pytest.mark.parametrize("statement", ["ATTACH '{outside}/tables.db' AS o", "VACUUM INTO '{outside}/new.db'"])
def test_a_query_reaches_no_other_database(server, outside, statement):
    server.job.sql("CREATE TABLE t (n)")
    server.job.source(url="sqlite:tables.db", query=f"SELECT 1 AS n; {statement.format(outside=outside)}")
    server.put()
    assert "too many attached" in eventually(lambda: server.get()["error"])
    assert not list(outside.glob("new*"))


def test_without_files_a_job_has_none(server):
    server.stop()
    server.files = []
    server.start().job.source(url="http:")
    assert "start it with `--files DIR`" in server.put(status=422)


def test_a_job_has_only_the_secrets_on_offer_and_none_is_shown(server):
    job, secret = server.job, 'hunter"2'
    job.env |= {"OFFERED": secret, "KEPT": "other"}
    server.stop(), job.write("word", "sesame\n"), server.start("--secret=OFFERED", "--secret=WORD=word")
    job.source(url="http:").operator("op", function="greet", params={"greeting": "${secret:KEPT}"})
    assert "must be started with `--secret KEPT`" in server.put(status=422)
    job.operator("op", function="greet", input="in", params={"greeting": "${secret:OFFERED} ${secret:WORD}"})
    server.put()
    tap = server.open("GET", "/v1/jobs/j/tap/op?limit=1")
    server.state("a", status=422), server.send(events((secret, 1)))
    assert server.output(1) == [f"{secret} sesame {secret}!"]
    job.source(url="${secret:OFFERED}.jsonl", name="more").sink("copy", url="copy/")
    shown = [
        tap.read().decode(),
        server.put(status=422),
        server.said,
        *(server.get(it) for it in ("", "/logs", "/history")),
    ]
    assert "hunter" not in str(shown) and "sesame" not in str(shown) and "${secret:WORD}" in str(shown)
    environment = Path(f"/proc/{server.get()['pid']}/environ").read_text()
    assert TOKEN not in environment and "KEPT" not in environment
    assert "hunter" not in job.errors() and "***.jsonl" in job.errors()


def test_a_password_of_digits_is_not_shown(server):
    server.job.source(url="http:", settings={"password": 83920174}).operator("op", function="number", key_by="k")
    server.put()
    assert server.get()["definition"]["source"]["in"]["settings"] == {"password": "***"}


def test_schemathesis_finds_no_server_error(server):
    server.job.source(url="http:").operator("op", function="number", key_by="k")
    server.put()
    real = {"path.job": "j", "path.op": "op", "path.source": "in", "path.output": "op", "query.seconds": 0}
    settings = "[parameters]\n" + "".join(f'"{name}" = {json.dumps(value)}\n' for name, value in real.items())
    server.job.write("real.toml", settings)
    run = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.job.env['PENSTOCK_URL']}/openapi.json"]
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = [f"--header=Authorization: Bearer {TOKEN}", f"--checks={checks}", "--seed=1", "--max-examples=15"]
    # With a real job's names it gets past the first 404. Then it makes up its own, and may delete the job.
    with_job = [run[0], "--config-file=real.toml", *run[1:], "--phases=fuzzing", "--exclude-operation-id=delete_job"]
    for command in (with_job, [*run, "--phases=coverage,fuzzing"]):
        done = subprocess.run([*command, *options], cwd=server.job.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
