"""Drives `penstock serve` over HTTP."""

import http.client
import json
import os
import re
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote

from harness import COMPONENTS, PATIENCE, PENSTOCK, eventually, jsonl

TOKEN = "the-admin-token"


class Server:
    """It may reach the folder of `job`, whose nodes it runs as the job `j`."""

    def __init__(self, job, name=".server"):
        self.job, self.options, self.port, self.files = job, (), 0, ["--files=."]
        self.data, self.log = job.folder / name, job.folder / f"{name}.log"
        job.env["PENSTOCK_TOKEN"] = TOKEN
        job.started.append(self)

    def start(self, *options):
        self.options = options or self.options
        command = ["serve", f"--listen=127.0.0.1:{self.port}", "--data-dir", self.data, *self.files, *self.options]
        with self.log.open("w") as log, (self.job.folder / ".stdout").open("a") as out:
            self.process = subprocess.Popen(
                [PENSTOCK, *command], cwd=self.job.folder, env=self.job.env, stdout=out, stderr=log
            )
        eventually(lambda: "listening on" in self.said or self.process.poll() is not None)
        assert self.process.poll() is None, self.said
        self.job.env["PENSTOCK_URL"], port = re.search(r"listening on (.*:(\d+))", self.said).groups()
        self.port = int(port)
        return self

    @property
    def said(self):
        return self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.said

    def open(self, method, path, body=None, token=TOKEN, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"Connection": "close"} | ({"Authorization": f"Bearer {token}"} if token else {})
        connection.request(method, path, body.encode() if isinstance(body, str) else body, headers)
        return connection.getresponse()

    def call(self, method, path, body=None, status=None, **headers):
        """Without a `status` it must succeed. An error gives its detail."""
        with self.open(method, path, body, **headers) as answer:
            content, kind = answer.read(), answer.getheader("Content-Type", "")
        assert answer.status == status if status else answer.status < 300, content
        if answer.status >= 400:
            assert (kind, json.loads(content)["status"]) == ("application/problem+json", status)
            return json.loads(content)["detail"]
        return json.loads(content) if "json" in kind else content

    def get(self, path="", **options):
        return self.call("GET", f"/v1/jobs/j{path}", **options)

    def post(self, path, body=None, **options):
        return self.call("POST", f"/v1/jobs/j{path}", body, **options)

    def upload(self, name, file=None):
        return self.call("PUT", f"/v1/components/{name}", (COMPONENTS / f"{file or name}.wasm").read_bytes())

    def put(self, query="", name="j", top="", every="20ms", parallelism=3, **options):
        text = self.job.text("out/").replace('"functions.wasm"', '"test-functions"')
        text = f'parallelism = {parallelism}\ncheckpoint_every = "{every}"\n{top}\n{text}'
        return self.call("PUT", f"/v1/jobs/{name}{query}", text, **options)

    def send(self, records, source="in", **options):
        return self.post(f"/sources/{source}", jsonl(records), **options)

    def swap(self, query="", status=None, operator="op", **swap):
        return self.call("PUT", f"/v1/jobs/j/operators/{operator}/component{query}", swap, status)

    def state(self, key, operator="op", **options):
        return self.get(f"/operators/{operator}/state/{quote(str(key), safe='')}", **options)

    def until(self, state):
        return eventually(lambda: (job := self.get())["state"] == state and job)

    def output(self, count, sink="out"):
        eventually(lambda: self.job.read(sink).count("\n") >= count or self.get()["state"] == "failed")
        assert self.get()["state"] != "failed", self.said
        return self.job.records(sink)

    def kill_job(self):
        pid = self.until("running")["pid"]
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: self.get()["pid"] != pid)

    def states(self):
        """The folders of jobs' checkpoints."""
        return list(self.data.glob("jobs/*"))

    def metrics(self):
        lines = self.call("GET", "/metrics").decode().splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


def next_event(stream):
    while not (line := stream.readline()).startswith(b"data:"):
        assert line, "the stream has ended"
    return json.loads(line[5:])


def footprint(pid):
    """Resident megabytes without files, descriptors, and mappings."""
    proc = Path(f"/proc/{pid}")
    resident = int((proc / "status").read_text().split("RssAnon:")[1].split()[0]) / 1024
    return resident, len(list((proc / "fd").iterdir())), (proc / "maps").read_text().count("\n")
