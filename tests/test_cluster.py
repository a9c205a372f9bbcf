"""Where a cluster puts its jobs, whom it lets in, and what it does without its catalog."""

import os
import shutil
import socket
import ssl
from contextlib import suppress

import pytest

from harness import events, eventually
from servers import PASSWORD, SERVERS
from systems import Database


def numbering(job, **source):
    return job.source(**source or {"url": "http:"}).operator("op", function="number", key_by="k")


def counts(server, count):
    return [it["count"] for it in server.output(count)]


def test_jobs_spread_over_the_nodes_and_a_lost_one_takes_no_other_job_down(job, new_cluster):
    cluster = new_cluster(1)
    job.source(url="http:").sink(url="-")
    for name in "abcdef":
        cluster.put(name=name, parallelism=1)
    cluster.add().start(), cluster.add().start()
    eventually(lambda: [len(node["jobs"]) for node in cluster.call("GET", "/v1/nodes")] == [2, 2, 2])

    def pids():
        return {it["name"]: it["pid"] for it in cluster.call("GET", "/v1/jobs") if it["state"] == "running"}

    before, lost = eventually(lambda: len(it := pids()) == 6 and it), cluster.call("GET", "/v1/nodes")[0]["jobs"]
    cluster.nodes[0].kill()
    assert len(cluster.call("GET", "/v1/jobs")) == 6
    for name in "abcdef":
        cluster.call("POST", f"/v1/jobs/{name}/sources/in", "{}")
    after = eventually(lambda: len(it := pids()) == 6 and it)
    assert [name for name in after if after[name] != before[name]] == lost
    eventually(lambda: job.read(".stdout") == "{}\n" * 6)


def test_key_groups_move_between_nodes(job, new_cluster):
    cluster, keys = new_cluster(3), [f"k{n}" for n in range(40)]
    numbering(job), cluster.put(), cluster.send(events(*((key, 0) for key in keys)))
    crowded = [key for key in keys if cluster.state(key)["subtask"] == 2][:3]
    rounds = 0
    while {cluster.state(key)["subtask"] for key in crowded} != {0, 1, 2}:
        cluster.send(events(*((key, 0) for key in crowded)) * 10_000)
        rounds += 1
        assert rounds < 50
    cluster.kill_job(), cluster.send(events(*((key, 0) for key in crowded)))
    found = cluster.output(43 + rounds * 30_000)
    assert [it["count"] for it in found if it["k"] == crowded[1]] == list(range(1, 3 + rounds * 10_000))
    assert [it["subtasks"] for it in cluster.get()["nodes"]] == [[0], [1], [2]]


def test_a_job_runs_on_and_loses_nothing_while_the_catalog_is_away(job, new_cluster):
    cluster = new_cluster(3, "--state-dir=.shared", "--lease=2s")
    job.source("", name="file", follow=True, poll_every="5ms").sink("copy", url="copy/")
    numbering(job), cluster.put(), cluster.send(events(("a", 1)))
    holder = cluster.spread()[0]
    cluster.output(1)
    SERVERS["postgres"].stop()
    try:
        assert "catalog" in holder.send(events(("a", 2)), status=503)
        eventually(lambda: "cannot renew its lease" in holder.said)
        job.append("file.jsonl", {"n": 1})
        assert holder.output(1, "copy") == [{"n": 1}]
    finally:
        SERVERS["postgres"].start()
    cluster.send(events(("a", 3)))
    assert [(it["n"], it["count"]) for it in cluster.output(2)] == [(1, 1), (3, 2)]


def test_a_job_is_kept_to_the_nodes_that_have_its_files(job, new_cluster):
    cluster = new_cluster(1)
    home, other = cluster.nodes[0], cluster.add()
    (job.folder / "elsewhere").mkdir()
    other.files = ["--files=elsewhere"]
    other.start(), cluster.settled(), numbering(job), home.put(), other.send(events(("a", 1)))
    assert cluster.crew() == [home] and "the sink `out` uses files" in other.get()["kept"]
    home.stop()
    eventually(lambda: "waiting for a node that has the folder of the sink `out`" in str(other.get()["error"]))
    other.send(events(("a", 2)))
    home.start()
    assert counts(cluster, 2) == [1, 2] and not list(job.folder.glob("elsewhere/[!.]*"))


def test_a_node_without_a_job_s_secret_takes_no_share(job, new_cluster):
    job.env["EVERY"] = "out"
    cluster = new_cluster(2, "--state-dir=.shared", "--secret=EVERY")
    cluster.options = ["--state-dir=.shared"]
    cluster.add().start(), cluster.settled()
    numbering(job).sink(url="${secret:EVERY}/")
    cluster.nodes[0].put()
    assert set(cluster.crew()) == set(cluster.nodes[:2])


def test_a_job_moves_in_from_a_lone_server_by_a_savepoint(job, server, new_cluster):
    numbering(job), server.put(), server.send(events(*((f"k{n}", 1) for n in range(100))))
    server.post("/stop"), server.post("/savepoints", {"name": "moving"}), server.stop()
    shutil.copytree(next(server.data.glob("jobs/j-*/savepoints/moving")), job.folder / "moving")
    cluster = new_cluster(3)
    cluster.put("?from_savepoint=moving"), cluster.send(events(*((f"k{n}", 1) for n in range(100))))
    assert counts(cluster, 200) == [1] * 100 + [2] * 100 and len(cluster.crew()) == 3


def test_a_token_holds_on_every_node_until_it_is_revoked(new_cluster):
    cluster = new_cluster(2)
    token = cluster.call("POST", "/v1/tokens", {"name": "reader", "scope": "read"})["token"]
    for node in cluster.nodes:
        assert node.call("GET", "/v1/jobs", token=token) == []
        node.post("/stop", token=token, status=403)
    cluster.call("DELETE", "/v1/tokens/reader")
    for node in cluster.nodes:
        eventually(lambda node=node: node.open("GET", "/v1/jobs", token=token).status == 401)


def test_the_mesh_ignores_a_stray_connection(job, new_cluster):
    cluster = new_cluster(2)
    numbering(job), cluster.put()
    pid, anyone = cluster.get()["pid"], ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    for node in cluster.nodes:
        address = node.address.split(":")
        socket.create_connection(address).close()
        for stray in [b"GET /v1/jobs HTTP/1.1\r\n\r\n", os.urandom(100_000), b""]:
            with socket.create_connection(address) as connection, suppress(ConnectionError):
                connection.sendall(stray)
                assert len(connection.makefile("rb").read()) < 10
        with anyone.wrap_socket(socket.create_connection(address)) as connection, pytest.raises(OSError):
            connection.sendall(b'"Jobs"\n')
            connection.recv(1)
    cluster.send(events(("a", 1), ("a", 1)))
    assert counts(cluster, 2) == [1, 2] and cluster.get()["pid"] == pid


def test_a_node_of_another_version_takes_no_share(job, new_cluster):
    cluster = new_cluster(3)
    other = cluster.nodes[2]
    cluster.catalog.run(f"""
        CREATE FUNCTION age() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN NEW.about = NEW.about::jsonb || '{{"version": "0.0.1"}}'; RETURN NEW; END $$;
        CREATE TRIGGER age BEFORE UPDATE ON nodes FOR EACH ROW
            WHEN (NEW.address = '{other.address}') EXECUTE FUNCTION age()
    """)
    eventually(lambda: cluster.nodes[0].call("GET", "/v1/nodes")[2]["version"] == "0.0.1")
    numbering(job), cluster.nodes[0].put(), other.send(events(("a", 1)))
    assert counts(other, 1) == [1] and set(cluster.crew()) == set(cluster.nodes[:2])


def test_a_job_goes_without_a_node_on_which_it_fails(job, new_cluster):
    cluster = new_cluster(1)
    numbering(job), cluster.put()
    small = cluster.add()
    small.start(*small.options, "--job-memory=1MiB")
    eventually(lambda: f"without the node {small.address} for 5s, where it failed: it went over" in cluster.said)
    cluster.send(events(("a", 1), ("a", 1)))
    assert counts(cluster, 2) == [1, 2]


def test_a_job_runs_although_two_followers_cannot_reach_each_other(job, new_cluster):
    cluster = new_cluster(3, "--state-dir=.shared", "--lease=2s", is_relayed=True)
    numbering(job), cluster.put()
    holder, *followers = cluster.spread()
    cluster.apart.add(frozenset(node.host for node in followers))
    holder.send(events(*((f"k{n}", 1) for n in range(100))))
    assert counts(holder, 100) == [1] * 100


def test_a_node_that_has_lost_a_job_does_not_start_it_afresh_once_it_is_deleted(job, new_cluster):
    cluster = new_cluster(2, "--state-dir=.shared", "--lease=2s", is_relayed=True)
    numbering(job, content=events(("a", 1)), follow=True).sink(url="-"), cluster.put()
    holder, other = cluster.spread()
    with cluster.without(holder), cluster.cut_off(holder, mesh=False):
        cluster.settled().spread(), other.call("DELETE", "/v1/jobs/j")
        job.append("in.jsonl", *events(("a", 2)))
        eventually(lambda: "its checkpoint is no longer in" in holder.said)
    eventually(lambda: holder.call("GET", "/v1/jobs") == [])
    assert not list(job.folder.glob(".shared/*/checkpoint"))


def test_a_job_that_cannot_be_resumed_without_the_catalog_stays_paused(job, new_cluster):
    cluster = new_cluster(1, "--state-dir=.shared", "--lease=1s", is_relayed=True)
    numbering(job, content=events(("a", 1)), follow=True), cluster.put(), cluster.post("/pause")
    with cluster.cut_off(cluster.nodes[0]):
        cluster.post("/resume", status=503)
        assert cluster.nodes[0].processes() == []
    eventually(lambda: cluster.open("POST", "/v1/jobs/j/resume").status == 200)
    job.append("in.jsonl", *events(("a", 2)))
    assert counts(cluster, 2) == [1, 2]


@pytest.mark.parametrize("name", ["postgres", "mysql"])
def test_a_node_that_freezes_within_a_transaction_does_not_keep_its_sink(job, new_cluster, name):
    cluster, db = new_cluster(2, "--state-dir=.shared", "--lease=2s"), Database(name)
    db.run("CREATE TABLE log (k TEXT, n INT, count INT)")
    numbering(job).sink(url=db.url, table="log"), cluster.put()
    holder = cluster.spread()[0]
    waiting = "SELECT 1 FROM {} LIKE 'INSERT%log%'".format(
        "pg_stat_activity WHERE query" if db.is_postgres else "information_schema.processlist WHERE info"
    )
    with db.connect() as blocker, blocker.cursor() as cursor:
        cursor.execute("BEGIN; LOCK TABLE log" if db.is_postgres else "LOCK TABLES log READ")
        cluster.send(events(("a", 1)))
        eventually(lambda: db.run(waiting))
        with cluster.without(holder), holder.frozen():
            cursor.execute("COMMIT" if db.is_postgres else "UNLOCK TABLES")
            eventually(lambda: db.run("SELECT * FROM log"))
    cluster.spread(), cluster.send(events(("a", 2)))
    assert eventually(lambda: (rows := db.run("SELECT n, count FROM log"))[1:] and rows) == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--state-dir=another"], 1, "all its nodes need the same folder"),
        (["--mesh=0.0.0.0:0"], 2, "pass `--advertise"),
        (["--lease=10ms"], 2, "from 1s to 10m"),
        ([f"--catalog=mysql://u:{PASSWORD}@127.0.0.1:1/db"], 1, "expected a `postgres://` URL"),
        ([f"--catalog=postgres://u:{PASSWORD}@127.0.0.1:1/db"], 1, "cannot reach 127.0.0.1:1/db"),
    ],
)
def test_a_node_that_is_set_up_wrongly_says_so(job, new_cluster, options, status, cause):
    usual = [f"--catalog={new_cluster(1).catalog.url}", "--mesh=127.0.0.1:0", "--state-dir=.shared"]
    options = {option.split("=")[0]: option for option in [*usual, *options]}.values()
    said = job.call("serve", "--listen=127.0.0.1:0", "--data-dir=.other", *options, status=status).said
    assert cause in said and f":{PASSWORD}@" not in said
