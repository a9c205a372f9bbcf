"""Runs the docs. A block of code is a `console` session, a `file=` to write first, or an excerpt `from=` a source."""

import re
import subprocess

import pytest

from bench import chart
from harness import PENSTOCK, ROOT, Running
from systems import Database

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


class Shell:
    """A command ending in `&` starts a server, on a free port for 7070. Functions, `cd` and `export` last."""

    def __init__(self, job):
        self.job, self.folder, self.functions, self.address = job, job.folder, "", "127.0.0.1:7070"
        self.env = job.env | {"PATH": f"{PENSTOCK.parent}:{job.env['PATH']}", "CARGO_TARGET_DIR": str(ROOT / "target")}
        self.env |= {"MAKEFLAGS": "--no-print-directory"}

    def serve(self, command):
        command = command.replace("penstock serve", "exec penstock serve --listen=127.0.0.1:0")
        command = re.sub(r"(--mesh 127.0.0.1):\d+", r"\1:0", command)
        self.job.started.append(server := Running(["bash", "-c", command], self.folder, True, self.env))
        server.says("listening on")
        self.address = re.search("listening on http://(.*)", server.said)[1]
        self.env["PENSTOCK_URL"] = f"http://{self.address}"

    def run(self, command, shown):
        folder = ROOT if command.startswith("make ") else self.folder
        script = (self.functions + command).replace("127.0.0.1:7070", self.address)
        done = subprocess.run(["bash", "-c", script], cwd=folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        pattern = ".*".join(map(re.escape, shown.removesuffix("\n").split("...")))
        assert re.fullmatch(pattern, done.stdout.removesuffix("\n"), re.S), done.stdout

    def session(self, session):
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.M):
            if command.endswith("&"):
                self.serve(command[:-1])
            elif command.startswith("cd "):
                self.folder /= command[3:]
            elif command.startswith("export "):
                self.env.update([command[7:].split("=")])
            elif re.match(r"\w+\(\) ", command):
                self.functions += f"{command}\n"
            else:
                self.run(command, shown)


@pages
def test_code_and_commands(request, job, page):
    if "$CATALOG" in page.read_text():
        request.getfixturevalue("services")
        job.env["CATALOG"] = Database("postgres").url
    for name in ("examples", "target"):
        (job.folder / name).symlink_to(ROOT / name)
    shell = Shell(job)
    for label, code in re.findall(r"^```(.*?)\n(.*?)^```$", page.read_text(), re.M | re.S):
        match label.split()[-1].split("="):
            case ["console"]:
                shell.session(code)
            case ["file", name]:
                job.write(shell.folder / name, code)
            case ["from", name]:
                assert " ".join(code.split()) in " ".join((ROOT / name).read_text().split())
            case _:
                pytest.fail(f"nothing tests the block ```{label}")


@pages
def test_links_and_make_targets(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())):
        text = (page.parent / path if path else page).read_bytes().decode(errors="replace")
        assert not anchor or anchor in [title.lower().replace(" ", "-") for title in re.findall(r"#+ (.*)", text)]
    for target in re.findall(r"`make (\w+)", page.read_text()):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()


def test_the_chart_shows_the_current_figures():
    assert chart.CHART.read_text() == chart.draw()
