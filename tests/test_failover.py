"""Two of the examples on a cluster, while its nodes die, freeze, are cut off, join and restart."""

import json
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

import workloads
from harness import COMPONENTS, ROOT, check, eventually
from systems import Database, Topic


class Flow(threading.Thread):
    """An example whose input keeps coming: `sensor-config` on Kafka and MySQL, and `order-goods` on shared files."""

    def __init__(self, cluster, name):
        super().__init__(daemon=True)
        self.cluster, self.job, self.example, self.goes_on = cluster, cluster.job, name, True
        self.data, self.text = self.job.folder / "data", (ROOT / "examples" / name / "job.toml").read_text()
        workloads.generate(name, self.data, 100_000, seed=5)
        nodes = tomllib.loads(self.text)
        files = {name: node["url"] for name, node in nodes["source"].items() if "sqlite" not in node["url"]}
        self.unsent = {name: self.job.read(file).splitlines(keepends=True) for name, file in files.items()}
        if name == "sensor-config":
            db, self.topics = Database("mysql"), {name: Topic() for name in [*files, *nodes["sink"]]}
            db.run(next(self.data.glob("*.sql")).read_text())
            urls = {"config": db.url} | {name: topic.url for name, topic in self.topics.items()}
        else:
            self.topics, urls = (
                {},
                {name: self.job.write(f"{name}.jsonl", "") for name in files} | {"out": "results/out/"},
            )
        (self.operator,) = nodes["operator"]
        self.settings = [*(f"{name}.url={url}" for name, url in urls.items()), f"{self.operator}.component=example"]
        self.versions = 0
        self.upload()
        self.put(follows=True)
        self.start()

    def upload(self):
        """A custom section makes the same code a new version."""
        self.versions += 1
        code = (COMPONENTS / f"{self.example}.wasm").read_bytes() + b"\0\3\1v" + bytes([self.versions])
        return f"example@{self.cluster.call('PUT', '/v1/components/example', code)['version']}"

    def put(self, follows):
        settings = [*self.settings, *(f"{name}.follow={json.dumps(follows)}" for name in self.unsent)]
        self.cluster.call("PUT", "/v1/jobs/j", {"toml": 'checkpoint_every = "100ms"\n' + self.text, "set": settings})

    def send(self, count):
        for name, lines in self.unsent.items():
            some, lines[:] = lines[:count], lines[count:]
            if self.topics:
                self.topics[name].send(line.rstrip() for line in some)
            else:
                with (self.job.folder / f"{name}.jsonl").open("a") as file:
                    file.writelines(some)

    def run(self):
        while self.goes_on:
            self.send(10)
            time.sleep(0.05)

    def written(self):
        return len(self.topics["out"].messages()) if self.topics else self.job.read("results/out").count("\n")

    def flows(self):
        """Waits until the job is on all nodes that are present, and has output that it had not."""
        crew, before = self.cluster.spread(), self.written()
        eventually(lambda: self.written() > before)
        return crew

    def finish(self):
        self.goes_on = False
        self.join()
        self.send(1_000_000)
        self.put(follows=False)
        self.cluster.until("finished")
        for sink in {"out", "unknown"} & set(self.topics):
            self.job.write(f"results/{sink}", self.topics[sink].text_by_java())
        check(self.example, self.data, self.job.folder / "results")


@pytest.fixture(params=["sensor-config", "order-goods"])
def flow(request, job, new_cluster):
    is_on_s3 = request.param == "sensor-config"
    state = request.getfixturevalue("s3").state_for(job) if is_on_s3 else "--state-dir=.shared"
    flow = Flow(new_cluster(3, state, "--lease=2s", is_relayed=True), request.param)
    yield flow
    flow.goes_on = False
    print(flow.cluster.said)


def test_each_node_is_killed_in_turn_and_one_during_a_swap(flow):
    cluster = flow.cluster
    for node in flow.flows():
        node.kill()
        flow.flows()
        node.start()
        flow.flows()
    for place in (0, 1):
        victim, version = flow.flows()[place], flow.upload()
        with cluster.without(victim), ThreadPoolExecutor() as pool:
            path, swap = f"/v1/jobs/j/operators/{flow.operator}/component", {"component": version}
            during = pool.submit(cluster.open, "PUT", path, swap)
            time.sleep(0.03)
            victim.kill()
            assert during.result().status in (200, 503)
            eventually(lambda path=path, swap=swap: cluster.open("PUT", path, swap).status == 200)
            flow.flows()
        assert cluster.get()["components"] == {flow.operator: version}
        victim.start()
    flow.flows()
    flow.finish()


def test_a_node_is_frozen_or_cut_off_for_longer_than_its_lease(flow):
    cluster = flow.cluster
    for place in (0, 1):
        node = flow.flows()[place]
        with cluster.without(node), node.frozen():
            flow.flows()
            cluster.settled()
        node = flow.flows()[place]
        with cluster.without(node), cluster.cut_off(node):
            flow.flows()
            cluster.settled()
    # It still reaches the state and the sinks, and its followers still obey it.
    holder = flow.flows()[0]
    with cluster.without(holder), cluster.cut_off(holder, mesh=False):
        flow.flows()
        eventually(lambda: "another node has taken the job over" in holder.said)
    flow.flows()
    flow.finish()


def test_a_node_joins_and_then_all_restart_in_turn(flow):
    cluster, parallelism = flow.cluster, flow.flows() and flow.cluster.get()["parallelism"]
    cluster.add().start()
    assert len(flow.flows()) == 4 and cluster.get()["parallelism"] > parallelism
    for node in cluster.nodes:
        node.stop()
        assert "error" not in node.said and "warn" not in node.said
        flow.flows()
        node.start()
        flow.flows()
    flow.finish()
