"""Drives the `penstock` binary as a user does."""

import json
import os
import queue
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path

import workloads
from example_jobs import redirected

ROOT = Path(__file__).resolve().parent.parent
PENSTOCK = ROOT / "target/release/penstock"
COMPONENTS = ROOT / "target/components"
# How long a test waits for what must happen. It bounds a hang, and says nothing of speed.
PATIENCE = int(os.environ.get("PENSTOCK_TEST_PATIENCE", 120))

STATE = ("--state-dir=state", "--checkpoint-every=20ms")


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def parsed(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def events(*pairs):
    return [{"k": k, "n": n} for k, n in pairs]


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def example(name, data, out):
    return redirected(ROOT / "examples" / name / "job.toml", data, out)


def check(name, data, out):
    unknown = out / "unknown" if name == "sensor-config" else None
    assert workloads.check(name, data, out / "out", unknown, ordered=True) == []


class Outcome:
    def __init__(self, done):
        self.text, self.said = done.stdout.decode(), done.stderr.decode()

    @property
    def records(self):
        return parsed(self.text)


class Running:
    """A job that a test talks to while it runs."""

    def __init__(self, command, folder, reads, env):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = subprocess.Popen(command, cwd=folder, env=env, **pipes)
        self.lines, self.said = queue.Queue(), ""
        self.listener = threading.Thread(target=self._listen, daemon=True)
        self.listener.start()
        if reads:
            self.read()

    def _listen(self):
        for line in self.process.stderr:
            self.said += line.decode()

    def read(self):
        def pump():
            for line in self.process.stdout:
                self.lines.put(line)
            self.lines.put(None)

        threading.Thread(target=pump, daemon=True).start()

    def send(self, *records):
        self.process.stdin.write(jsonl(records).encode())
        self.process.stdin.flush()

    def take(self, count=1):
        lines = []
        while len(lines) < count:
            lines.append(self.lines.get(timeout=PATIENCE))
            assert lines[-1] is not None, self.said
        return [json.loads(line) for line in lines]

    def says(self, text):
        eventually(lambda: text in self.said)

    def peak_memory_mb(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def end(self, status=0):
        """Waits for the exit, and returns the records that have not been taken."""
        rest = [json.loads(line) for line in iter(lambda: self.lines.get(timeout=PATIENCE), None)]
        self.process.wait(PATIENCE)
        self.listener.join()
        assert self.process.returncode == status, self.said
        return rest

    def finish(self):
        self.process.stdin.close()
        return self.end()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.end()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Job:
    """A folder with a job file, which grows a node at a time. Each operator or sink reads the node before it."""

    def __init__(self, folder):
        self.folder, self.nodes, self.last, self.started, self.env = folder, {}, None, [], dict(os.environ)
        self.env["XDG_STATE_HOME"] = str(folder / ".state")
        (folder / "functions.wasm").symlink_to(COMPONENTS / "test-functions.wasm")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else jsonl(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def append(self, name, *records):
        with (self.folder / name).open("a") as file:
            file.write(jsonl(records))

    def read(self, name):
        """The text of a file, or of a folder's visible files."""
        path = self.folder / name
        files = [path] if path.is_file() else sorted(path.glob("[!.]*"))
        return "".join(file.read_bytes().decode() for file in files)

    def records(self, name):
        return parsed(self.read(name))

    def sql(self, script):
        with closing(sqlite3.connect(self.folder / "tables.db", timeout=PATIENCE)) as db:
            db.executescript(script)

    def pipe(self, name):
        """A named pipe to write to. It is opened for reading too, so that it never waits for the job."""
        os.mkfifo(self.folder / name)
        return open(os.open(self.folder / name, os.O_RDWR), "w", buffering=1)

    def _add(self, kind, name, keys):
        self.nodes[name] = (kind, keys)
        self.last = name if kind in ("source", "operator") else self.last
        return self

    def source(self, content=None, name="in", **keys):
        """Without content or a URL, it reads standard input."""
        url = keys.pop("url", "-" if content is None else f"{name}.jsonl")
        if content is not None:
            self.write(url, content)
        return self._add("source", name, {"url": url, **keys})

    def operator(self, name, **keys):
        return self._add("operator", name, {"component": "functions.wasm", "input": self.last, **keys})

    def lookup(self, name="db", **keys):
        return self._add("lookup", name, {"url": "sqlite:tables.db", **keys})

    def sink(self, name="out", **keys):
        return self._add("sink", name, {"input": self.last, "url": "-", **keys})

    def text(self, sink="-"):
        if "out" not in self.nodes:
            self.sink(url=sink)
        tables = (
            f"[{kind}.{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())
            for name, (kind, keys) in self.nodes.items()
        )
        return "\n".join(tables)

    def _command(self, arguments, parallelism):
        if self.nodes:
            self.write("job.toml", self.text())
        return [PENSTOCK, *map(str, arguments), *([f"--parallelism={parallelism}"] if parallelism else [])]

    def call(self, *arguments, p=None, stdin="", status=0):
        command = self._command(arguments, p)
        options = {"cwd": self.folder, "env": self.env, "capture_output": True, "timeout": 5 * PATIENCE}
        done = subprocess.run(command, input=stdin.encode(), **options)
        assert done.returncode == status, done.stderr.decode()
        return Outcome(done)

    def run(self, *arguments, p=3, **options):
        return self.call("run", *arguments, p=p, **options)

    def results(self):
        """The records written, which must be the same, and in the same order, at any parallelism."""
        first, *others = (self.run("--no-checkpoints", p=parallelism) for parallelism in (1, 3, 8))
        assert all(other.text == first.text for other in others)
        return first.records

    def failure(self, *arguments, **options):
        return self.run(*arguments, status=1, **options).said

    def errors(self, *arguments):
        return self.call("check", *arguments, status=2).said

    def stored(self, *arguments, state="state"):
        """What `savepoint inspect` says of the latest checkpoint."""
        return json.loads(self.call("savepoint", "inspect", *arguments, "--state-dir", state).text)

    def manifest(self):
        file = self.folder / "state/checkpoint"
        return json.loads(file.read_text().split("\n")[1]) if file.exists() else {"number": 0}

    def checkpoint(self):
        return self.manifest()["number"]

    def start(self, *arguments, p=3, reads=True):
        self.started.append(Running(self._command(["run", *arguments], p), self.folder, reads, self.env))
        return self.started[-1]
