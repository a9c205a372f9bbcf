import shutil
import subprocess

import pytest

import servers
from clustering import Cluster
from harness import PENSTOCK, ROOT, Job
from s3 import S3
from serving import Server
from systems import Database


@pytest.fixture(scope="session", autouse=True)
def components():
    for project in ("tests/functions", "tests/rogue"):
        subprocess.run([PENSTOCK, "build", ROOT / project], check=True)


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    for running in job.started:
        running.kill()


@pytest.fixture(scope="session")
def stocked(tmp_path_factory):
    """The data of a server that has the test functions. Copying it spares each test their compiling."""
    server = Server(Job(tmp_path_factory.mktemp("stocked"))).start()
    server.upload("test-functions")
    server.stop()
    return server.data


@pytest.fixture
def server(job, stocked):
    server = Server(job)
    shutil.copytree(stocked, server.data)
    return server.start()


@pytest.fixture(scope="session")
def services():
    with servers.running(*servers.SERVERS.values()) as started:
        yield
    for server in started:
        shutil.rmtree(server.folder, ignore_errors=True)


@pytest.fixture(params=["mysql", "mariadb", "postgres"])
def db(request, services):
    return Database(request.param)


@pytest.fixture(params=["mysql", "mariadb"])
def mysql(request, services):
    return Database(request.param)


@pytest.fixture
def new_cluster(job, stocked, services):
    def start(count, *options, **how):
        cluster = Cluster(job, stocked / "cache", *options, **how).start(count)
        cluster.upload("test-functions")
        return cluster

    return start


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3"))
    try:
        server.start()
        yield server
    finally:
        server.stop()
