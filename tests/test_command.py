"""Building projects, caches, and what a terminal shows."""

import os
import pty
import subprocess
from pathlib import Path

from harness import COMPONENTS, PENSTOCK, ROOT, events

MANIFEST = f"""\
[package]
name = "own"
edition = "2024"

[lib]
crate-type = ["cdylib"]

[dependencies]
penstock-sdk = {{ path = "{ROOT}/guest-sdk" }}
"""
SOURCE = """\
use penstock_sdk::prelude::*;

#[derive(Function)]
struct Add;

impl MapFunction for Add {
    type Input = i64;
    type Output = i64;

    fn map(&self, n: i64, _: &mut Context<i64>) -> Result<i64> {
        Ok(n + AMOUNT)
    }
}

export!(Add);
"""


def test_a_project_is_built_and_built_again_only_when_it_changes(job):
    job.env["CARGO_TARGET_DIR"] = str(ROOT / "target")
    job.write("Cargo.toml", MANIFEST)
    job.write("Cargo.lock", (ROOT / "Cargo.lock").read_text())
    job.source([1]).operator("add", component=".")
    for amount in (1, 20):
        job.write("src/lib.rs", SOURCE.replace("AMOUNT", str(amount)))
        assert job.run().records == [1 + amount]
    assert "Finished" not in job.run().said
    assert Path(job.call("build").text.strip()).name == "own.wasm"
    job.write("src/lib.rs", SOURCE)
    assert "cannot find value `AMOUNT`" in job.errors()


def test_compiled_code_is_cached_and_a_damaged_cache_does_no_harm(job):
    job.env["XDG_CACHE_HOME"] = str(job.folder / "cache")
    job.source(events(("a", 1))).operator("looks-around", component=str(COMPONENTS / "rogue.wasm"))
    first = job.run().text
    cached = [file for file in (job.folder / "cache/penstock/compiled").rglob("*") if file.is_file()]
    assert cached
    for file in cached:
        file.write_bytes(b"junk")
    assert job.run().text == first


def test_a_long_run_shows_progress_on_a_terminal(job):
    job.source(events(("a", 1)), follow=True).sink(url="out/").call("check")
    screen, terminal = pty.openpty()
    env = job.env | {"TERM": "xterm"}
    with subprocess.Popen([PENSTOCK, "run"], cwd=job.folder, stderr=terminal, env=env) as process:
        os.close(terminal)
        shown = b""
        while b"1 written" not in shown:
            shown += os.read(screen, 4096)
        process.terminate()
    assert b"1 read" in shown


def test_a_wrong_call_exits_with_2(job):
    assert "cannot read missing.toml" in job.run("missing.toml", status=2).said
    assert "--parallelism" in job.run("--parallelism=0", p=None, status=2).said
    assert "there is no nowhere" in job.call("build", "nowhere", status=2).said
