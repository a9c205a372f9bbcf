import subprocess

import pytest

from harness import PENSTOCK, ROOT, Job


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
