"""A real S3 server."""

import hashlib
import os
import shutil
import subprocess
import uuid

from harness import eventually
from installing import from_conda
from servers import free_ports

OPTIONS = [
    "-master.telemetry=false",
    "-s3.port.iceberg=0",
    "-master.volumeSizeLimitMB=256",
    "-volume.max=40",
    "-volume.preStopSeconds=0",
]
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "hunter2"}


def weed():
    return shutil.which("weed") or from_conda("seaweedfs", "weed", "seaweedfs")


class S3:
    def __init__(self, folder):
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names))))
        self.folder, self.url = folder, f"http://127.0.0.1:{ports['s3.port']}"
        self.command = [weed(), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", *OPTIONS]
        self.command += [f"-{name}={port}" for name, port in ports.items()]

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=os.environ | KEYS, stdout=log, stderr=log
            )
        eventually(lambda: self.put("state", "") | self.put("state/probe", "x") and self.put("state/probe", "x"))

    def put(self, path, body):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(KEYS.values())]
        signed += ["--header", f"x-amz-content-sha256: {hashlib.sha256(body.encode()).hexdigest()}", "--data", body]
        command = ["curl", "--fail", "--noproxy", "*", "--max-time", "10", *signed, "-XPUT", f"{self.url}/{path}"]
        return subprocess.run(command, capture_output=True).returncode == 0

    def stop(self):
        self.process.kill()
        self.process.wait()

    def state_for(self, job):
        """The option that gives a job a place of its own."""
        job.env = {name: value for name, value in job.env.items() if not name.upper().endswith("_PROXY")}
        job.env |= {"AWS_ENDPOINT": self.url, **KEYS}
        return f"--state-dir=s3://state/{uuid.uuid4()}"
