"""Points an example's job at other inputs and outputs."""

import tomllib
from pathlib import Path


def redirected(file: Path, data: Path, out: Path) -> list[str | Path]:
    """The arguments that run a job file on the inputs in `data`, with a folder under `out` for each sink."""
    job = tomllib.loads(file.read_text())
    readers = job["source"] | job.get("lookup", {})
    urls = {name: node["url"].replace("data/", f"{data}/") for name, node in readers.items()}
    urls |= {name: f"{out / name}/" for name in job["sink"]}
    return [file, *(f"--set={name}.url={url}" for name, url in urls.items())]
