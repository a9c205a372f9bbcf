"""From the release archive to a deployed job, outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import tarfile
import tomllib

import jsonschema
import pytest

from harness import PENSTOCK, ROOT, Running, parsed

TEMPLATES = sorted(job.parent.name for job in ROOT.glob("guest-sdk/templates/*/job.toml"))
SCHEMA = json.loads((ROOT / "docs/job.schema.json").read_text())


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["make", "dist"], cwd=ROOT, check=True, capture_output=True)
    with tarfile.open(next(ROOT.glob("target/dist/*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    return next(folder.iterdir())


@pytest.fixture
def shell(job, installed):
    # Projects share their dependencies' builds, and nothing else.
    job.env |= {"PATH": f"{installed}:{job.env['PATH']}", "CARGO_TARGET_DIR": str(ROOT / "target/projects")}

    def run(command, folder="p", status=0):
        options = {"cwd": job.folder / folder, "env": job.env, "capture_output": True, "text": True}
        done = subprocess.run(command, shell=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout if status == 0 else done.stderr

    return run


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_template_works_alike_in_every_language(job, shell, template):
    results = []
    for language in ("rust", "python", "js"):
        shell(f"penstock new {language} --template {template} --lang {language}", ".")
        assert shell("penstock test", language).endswith("1 passed\n")
        results.append(sorted(shell("penstock run job.toml", language).splitlines()))
        files = [file for file in (job.folder / language).rglob("*") if file.is_file() and "target" not in file.parts]
        assert not [file for file in files if bytes(ROOT) in file.read_bytes() or b"{{name}}" in file.read_bytes()]
    assert results[0] and results[0] == results[1] == results[2]
    jsonschema.validate(tomllib.loads(job.read("rust/job.toml")), SCHEMA)


def test_a_clone_gets_its_sdk_back_and_is_tested_and_deployed(job, shell, installed):
    shell("penstock new p && cd p && git init -q && git add . && git checkout-index -a --prefix=../clone/", ".")
    assert not (job.folder / "clone/.penstock-sdk").exists()
    assert "1 passed" in shell("penstock build && cargo test", "clone")
    job.write("clone/.penstock-sdk/version", "of another release")
    job.write("clone/.penstock-sdk/guest-sdk/src/lib.rs", "not this release's")
    job.env["PENSTOCK_TOKEN"] = "token"
    command = [installed / "penstock", "serve", "--listen=127.0.0.1:0", "--data-dir=.server", "--files=."]
    job.started.append(server := Running(command, job.folder, True, job.env))
    server.says("listening on")
    job.env["PENSTOCK_URL"] = re.search("listening on (.*)", server.said)[1]
    assert "p is created" in shell("penstock deploy", "clone")
    assert server.take(2) == parsed(shell("penstock run", "clone"))


@pytest.mark.parametrize(
    ("language", "source", "old", "new", "message"),
    [
        ("python", "main.py", "cents: int", "cents: complex", "<class 'complex'> cannot be a record"),
        ("python", "main.py", "def process_element", "def process", "`Overspend` lacks `process_element`"),
        ("python", "main.py", "class Alert:", "class Alert", "SyntaxError"),
        ("js", "main.ts", "processElement(", "async processElement(", "`processElement` must be a plain function"),
        ("js", "main.ts", '"penstock";', '"penstok";', "penstok"),
    ],
)
def test_a_mistake_fails_the_build_in_the_authors_terms(job, shell, language, source, old, new, message):
    shell(f"penstock new p --lang {language}", ".")
    job.write(f"p/{source}", job.read(f"p/{source}").replace(old, new))
    said = shell("penstock build", status=1)
    assert message in said and said.count("\n") < 20, said


def test_new_overwrites_nothing_and_names_any_folder(job):
    job.write("taken/notes.txt", "mine"), job.write("1 Köln's/.gitignore", "mine")
    assert "is not an empty folder" in job.call("new", "taken", status=2).said
    job.call("new", "1 Köln's")
    assert tomllib.loads(job.read("1 Köln's/Cargo.toml"))["package"]["name"] == "job-1-k-ln-s"
    assert job.read("1 Köln's/.gitignore") == "mine"


def test_doctor_says_what_is_missing(job):
    assert job.call("doctor").text.count(" ready ") == 3
    job.env |= {"PATH": os.devnull, "XDG_CACHE_HOME": str(job.folder)}
    found = job.call("doctor", status=1).text
    assert all(advice in found for advice in ["https://rustup.rs", "https://www.python.org", "https://nodejs.org"])


def test_completions_are_in_the_archive_and_work(installed):
    script = f". {installed}/completions/penstock.bash; COMP_WORDS=(penstock do); COMP_CWORD=1"
    script += "; _penstock penstock do penstock"
    assert subprocess.check_output([shutil.which("bash"), "-c", f"{script}; echo $COMPREPLY"], text=True) == "doctor\n"


def test_the_schema_has_the_keys_that_a_job_file_takes(job):
    def tables(schema, path):
        if "properties" in schema:
            yield path, set(schema["properties"])
            for key, inner in schema["properties"].items():
                yield from tables(inner, [*path, key])
        elif isinstance(schema.get("additionalProperties"), dict):
            yield from tables(schema["additionalProperties"], [*path, "x"])

    for path, keys in tables(SCHEMA, []):
        job.write("job.toml", ".".join([*path, "zzzzzzzzzzzz"]) + " = 1")
        said = subprocess.run([PENSTOCK, "check"], cwd=job.folder, capture_output=True, text=True).stderr
        assert set(re.findall(r"`(\w+)`", re.search("unknown key `z+`; expected one of (.*)", said)[1])) == keys
    for example in ROOT.glob("examples/*/job.toml"):
        jsonschema.validate(tomllib.loads(example.read_text()), SCHEMA)


def test_a_file_that_python_reads_in_the_build_is_a_source(job, shell):
    shell("penstock new p --lang python", ".")
    source = job.read("p/main.py").replace("self.limit:", "LIMIT:")
    job.write("p/main.py", source + "LIMIT = int(open(__file__.replace('main.py', 'limit.txt')).read())")
    for limit, alerts in [("0", 5), ("800", 1)]:
        job.write("p/limit.txt", limit)
        assert shell("penstock run").count("\n") == alerts


@pytest.mark.parametrize(
    ("language", "source", "old", "new", "message"),
    [
        ("python", "main.py", "self.spent.set(spent)", "self.spent = spent", "cannot be assigned to"),
        ("js", "main.ts", "cx.emit({ user: cx.key, spent })", "return { user: cx.key, spent }", "returned something"),
        (
            "js",
            "main.ts",
            "cx.emit(",
            "void Promise.resolve().then(() => cx.emit({ user: '', spent })); (",
            "had returned",
        ),
    ],
)
def test_a_mistake_that_would_lose_records_fails_the_job(job, shell, language, source, old, new, message):
    shell(f"penstock new p --lang {language}", ".")
    job.write(f"p/{source}", job.read(f"p/{source}").replace(old, new))
    assert message in shell("penstock run", status=1)
