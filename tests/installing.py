"""Fetches the servers that the tests need into the user's cache. None of it needs root."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "penstock"
POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>penstock</groupId><artifactId>jars</artifactId><version>0</version>
<dependencies>{}</dependencies></project>"""
DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


def run(*command: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    if not shutil.which(command[0]):
        raise SystemExit(f"the test servers need `{command[0]}`")
    done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"`{command[0]}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """What is put in the folder that this gives appears whole, or not at all."""
    print(f"installing {folder}", file=sys.stderr)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as temp:
        (kept := Path(temp, "kept")).mkdir()
        yield kept
        kept.rename(folder)


def from_conda(name: str, program: str, *packages: str) -> Path:
    prefix = CACHE / name
    if not (prefix / "bin" / program).exists():
        print(f"installing {prefix}", file=sys.stderr)
        run(
            "micromamba", "create", "-qy", "--prefix", prefix, "--override-channels", "--channel=conda-forge", *packages
        )
    return prefix / "bin" / program


def from_maven(name: str, *artifacts: str) -> Path:
    """A folder with their jars, and those that they need."""
    if not (CACHE / name).exists():
        with filling(CACHE / name) as jars:
            pom = jars.with_name("pom.xml")
            pom.write_text(POM.format("".join(DEPENDENCY.format(*artifact.split(":")) for artifact in artifacts)))
            run("mvn", "--batch-mode", "--file", pom, "dependency:copy-dependencies", f"-DoutputDirectory={jars}")
    return CACHE / name


def from_debian(package: str, root: Path) -> None:
    """Unpacks a package under `root`, with those that it needs and the machine lacks."""
    folder = CACHE / f"{package}.debs"
    if not folder.exists():
        with filling(folder) as debs:
            (debs.with_name("lists") / "partial").mkdir(parents=True)
            apt = ["apt-get", "-qq", f"-oDir::State::Lists={debs.with_name('lists')}", f"-oDir::Cache={debs.parent}"]
            run(*apt, "update")
            needed = re.findall(r"^Inst (\S+)", run(*apt, "install", "-s", "--no-install-recommends", package), re.M)
            run(*apt, "download", *{package, *needed}, cwd=debs)
    for deb in folder.iterdir():
        run("dpkg", "--extract", deb, root)
