"""Runs the docs. A block of code is a `console` session, a `file=` to write first, or an excerpt `from=` a source."""

import re
import shutil
import subprocess

import pytest

from harness import PENSTOCK, ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def run_session(job, session):
    env = job.env | {"PATH": f"{PENSTOCK.parent}:{job.env['PATH']}", "CARGO_TARGET_DIR": str(ROOT / "target")}
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.M):
        folder = ROOT if command.startswith("make ") else job.folder
        env |= {"MAKEFLAGS": "--no-print-directory"}
        done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), done.stdout, re.S), done.stdout


@pages
def test_code_and_commands(job, page):
    (job.folder / "penstock").symlink_to(ROOT)
    (job.folder / "examples").symlink_to(ROOT / "examples")
    for label, code in re.findall(r"^```(.*?)\n(.*?)^```$", page.read_text(), re.M | re.S):
        match label.split()[-1].split("="):
            case ["console"]:
                run_session(job, code)
            case ["file", name]:
                file = job.write(name, code)
                if file.name == "Cargo.toml":
                    shutil.copy(ROOT / "Cargo.lock", file.parent)
            case ["from", name]:
                assert " ".join(code.split()) in " ".join((ROOT / name).read_text().split())
            case _:
                pytest.fail(f"nothing tests the block ```{label}")


@pages
def test_links_and_make_targets(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text()
        assert not anchor or anchor in [title.lower().replace(" ", "-") for title in re.findall(r"#+ (.*)", text)]
    for target in re.findall(r"`make (\w+)", page.read_text()):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
