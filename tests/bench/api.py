"""A server for a part of the benchmark."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

from inputs import CACHE
from runs import PENSTOCK, ROOT

TOKEN = "bench"


class Api(NamedTuple):
    port: int
    pid: int

    def call(self, method: str, path: str, body: bytes | str = b"", connection: HTTPConnection | None = None) -> Any:
        connection = connection or HTTPConnection("127.0.0.1", self.port)
        connection.request(method, path, body, {"Authorization": f"Bearer {TOKEN}"})
        answer = connection.getresponse()
        content = answer.read()
        if answer.status == 429:
            time.sleep(0.005)
            return self.call(method, path, body, connection)
        if answer.status >= 300:
            raise SystemExit(content.decode())
        return json.loads(content or "null")

    def upload(self, name: str, file: str, salt: int = 0) -> int:
        """The salt is a custom section, which makes the bytes new to the server and to its cache."""
        wasm = (ROOT / f"target/components/{file}.wasm").read_bytes()
        return int(self.call("PUT", f"/v1/components/{name}", wasm + b"\0\x03\x01s" + bytes([salt]))["version"])

    def job(self) -> Any:
        job = self.call("GET", "/v1/jobs/j")
        if job["state"] == "failed":
            raise SystemExit(job["error"])
        return job

    def written(self) -> int:
        return int(self.job()["stats"]["sinks"][0]["records"])

    def processes(self) -> list[int]:
        children = (file.read_text() for file in Path(f"/proc/{self.pid}/task").glob("*/children"))
        return [self.pid, *map(int, " ".join(children).split())]


@contextmanager
def server(data: Path, *options: str, files: Path = CACHE) -> Iterator[Api]:
    data.mkdir(parents=True, exist_ok=True)
    command: list[str | Path] = [PENSTOCK, "serve", "--listen=127.0.0.1:0", "--data-dir", data, "--files", files]
    with (data / "log").open("w") as log:
        process = subprocess.Popen([*command, *options], stderr=log, env=os.environ | {"PENSTOCK_TOKEN": TOKEN})
    try:
        while not (found := re.search(r"listening on .*:(\d+)", (data / "log").read_text())):
            if process.poll() is not None:
                raise SystemExit((data / "log").read_text())
            time.sleep(0.01)
        yield Api(int(found[1]), process.pid)
    finally:
        process.kill()
        process.wait()
