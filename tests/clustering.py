"""A cluster on loopback, in which each node has an address of its own."""

import itertools
import os
import shutil
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import eventually
from relay import Relay
from servers import SERVERS, free_ports
from serving import Server
from systems import Database


class Node(Server):
    def __init__(self, cluster, number):
        super().__init__(cluster.job, f".node{number}")
        self.host, catalog, port = f"127.0.0.{10 + number}", cluster.catalog.url, free_ports(1)[0]
        self.address = mesh = f"{self.host}:{port}"
        if cluster.is_relayed:
            database = ("127.0.0.1", SERVERS["postgres"].ports[0])
            relays = [
                Relay(self.host, (self.host, port), lambda source: cluster.are_apart({source, self.host})),
                Relay(self.host, database, lambda _: self.host in cluster.off_catalog),
            ]
            self.job.started.extend(relays)
            self.address, catalog = relays[0].address, catalog.replace("{}:{}".format(*database), relays[1].address)
        self.options = (f"--catalog={catalog}", f"--mesh={mesh}", f"--advertise={self.address}", *cluster.options)
        shutil.copytree(cluster.cache, self.data / "cache")

    def processes(self):
        children = (file.read_text() for file in Path(f"/proc/{self.process.pid}/task").glob("*/children"))
        return [int(pid) for pid in " ".join(children).split()]

    @contextmanager
    def frozen(self):
        """The whole machine, with its jobs' processes."""
        self.process.send_signal(signal.SIGSTOP)
        pids = self.processes()
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in [*pids, self.process.pid]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)

    def kill(self):
        if hasattr(self, "process"):
            super().kill()


class Cluster(Server):
    """It is called as one server is, and sends each call to the next node."""

    def __init__(self, job, cache, *options, is_relayed=False):
        self.job, self.cache, self.is_relayed, self.catalog = job, cache, is_relayed, Database("postgres")
        self.options, self.turns = options or ("--state-dir=.shared",), itertools.count()
        self.nodes, self.away, self.off_mesh, self.off_catalog, self.apart = [], set(), set(), set(), set()

    def are_apart(self, hosts):
        return hosts & self.off_mesh or hosts in self.apart

    def add(self):
        self.nodes.append(Node(self, len(self.nodes)))
        return self.nodes[-1]

    def start(self, count=0):
        for node in [*self.nodes, *(self.add() for _ in range(count))]:
            node.start()
        return self.settled()

    def settled(self):
        """Once every node knows of all."""
        for node in self.present():
            eventually(lambda node=node: len(node.call("GET", "/v1/nodes")) == len(self.present()))
        return self

    def present(self):
        return [it for it in self.nodes if it not in self.away and it.process.poll() is None]

    def open(self, *arguments, **options):
        return self.present()[next(self.turns) % len(self.present())].open(*arguments, **options)

    @property
    def said(self):
        return "".join(f"{node.address}:\n{node.said}" for node in self.nodes)

    def kill(self):
        for node in self.nodes:
            node.kill()

    def stop(self):
        for node in self.nodes:
            node.stop()

    def states(self):
        return list(self.job.folder.glob(".shared/*-*"))

    def crew(self, name="j"):
        """The nodes that run a job, from the one that holds it."""
        job = next(it for it in self.call("GET", "/v1/jobs") if it["name"] == name)
        assert job["state"] != "failed", self.said
        by_address = {node.address: node for node in self.nodes}
        return [by_address[share["node"]] for share in job["nodes"] if job["state"] == "running"]

    def spread(self, name="j"):
        """Waits until a job runs on all nodes that are present."""
        return eventually(lambda: set(crew := self.crew(name)) == set(self.present()) and crew)

    @contextmanager
    def without(self, node):
        self.away.add(node)
        try:
            yield
        finally:
            self.away.remove(node)

    @contextmanager
    def cut_off(self, node, mesh=True, catalog=True):
        for is_cut, hosts in [(mesh, self.off_mesh), (catalog, self.off_catalog)]:
            hosts.update([node.host] * is_cut)
        try:
            yield
        finally:
            self.off_mesh.clear()
            self.off_catalog.clear()
