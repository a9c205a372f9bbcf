"""The five examples from Kafka and MySQL to Kafka, with only their URLs changed, while each of the three crashes."""

import tomllib

import pytest

import workloads
from harness import ROOT, STATE, check, events, eventually
from servers import SERVERS
from systems import Database, Topic, crash


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_example_is_right_through_crashes(job, services, name):
    data, file = job.folder / "data", ROOT / "examples" / name / "job.toml"
    workloads.generate(name, data, 12_000, seed=3)
    db, nodes = Database("mysql" if name == "sensor-config" else "mariadb"), tomllib.loads(file.read_text())
    for table in data.glob("*.sql"):
        db.run(table.read_text())
    readers = {name: node["url"] for name, node in (nodes["source"] | nodes.get("lookup", {})).items()}
    lines = {name: (job.folder / url).read_bytes().splitlines() for name, url in readers.items() if "sqlite" not in url}
    topics = {name: Topic() for name in [*lines, *nodes["sink"]]}
    urls = dict.fromkeys(readers, db.url) | {name: topic.url for name, topic in topics.items()}
    arguments = [file, *STATE, *(f"--set={name}.url={url}" for name, url in urls.items())]

    def feed(part):
        seen = len(topics["out"].messages())
        for name, all in lines.items():
            topics[name].send(all[len(all) * part // 5 : len(all) * (part + 1) // 5])
        return lambda: eventually(lambda: len(topics["out"].messages()) > seen or running.process.poll())

    running = job.start(*arguments)
    for part, fault in enumerate([None, "penstock", "kafka", db.server]):
        goes_on = feed(part)
        if fault == "penstock":
            running.kill()
            running = job.start(*arguments, p=2)
        elif fault:
            crash(fault)
        goes_on()
        assert running.process.poll() is None, running.said
    feed(4)
    running.kill()
    job.run(*arguments, *(f"--set={name}.follow=false" for name in lines))
    for sink in nodes["sink"]:
        job.write(f"results/{sink}", topics[sink].text_by_java())
    check(name, data, job.folder / "results")


def test_a_served_job_swaps_and_comes_back_before_its_database(server, services):
    db, source = Database("mariadb"), Topic()
    db.run("CREATE TABLE log (k TEXT, n INT, count INT)")
    server.job.source(url=source.url).operator("op", function="number", key_by="k").sink(url=db.url, table="log")
    server.put()
    source.send(events(("a", 1)))
    eventually(lambda: db.run("SELECT * FROM log"))
    assert server.swap(function="sloppy")["action"] == "swap"
    server.kill()
    SERVERS["mariadb"].stop()
    try:
        source.send(events(("a", 2)))
        server.start()
        eventually(lambda: "cannot reach" in str(server.get()["error"]))
    finally:
        SERVERS["mariadb"].start()
    eventually(lambda: db.run("SELECT n, count FROM log") == [(1, 1), (2, 2)])


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgres://u@127.0.0.1:1/db?sslrootcert=../elsewhere.pem", "--files"),
        ("mysql://u@127.0.0.1:1/db?socket=own.sock", "by host and port alone"),
        ("kafka://127.0.0.1:1/t?ssl.ca.location=../elsewhere.pem", "--files"),
        ("kafka://127.0.0.1:1/t?plugin.library.paths=own.so", "cannot set `plugin.library.paths`"),
    ],
)
def test_a_served_job_s_connectors_stay_within_its_files(server, url, cause):
    server.job.source(url=url, table="t")
    assert cause in server.put(status=422)
