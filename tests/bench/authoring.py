"""sensor-config in each language, and the time from a save to its first output in `penstock dev`."""

import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import IO

import runs
from inputs import Inputs
from runs import PENSTOCK, ROOT

RECORDS = 2_000_000
# Each with its example's folder, its template's source, and how that names the key.
LANGUAGES = {
    "rust": (".", "src/lib.rs", "cx.key()"),
    "python": ("python", "main.py", "cx.key"),
    "js": ("js", "main.ts", "cx.key"),
}


def saves(language: str, count: int) -> Iterator[float]:
    """Payments flow all the while, and each save gives the alerts another suffix."""
    with tempfile.TemporaryDirectory() as project:
        subprocess.run([PENSTOCK, "new", project, "--lang", language], check=True, stderr=subprocess.DEVNULL)
        _, name, key = LANGUAGES[language]
        source, command = Path(project, name), [str(PENSTOCK), "dev", project, "--set=payments.url=-"]
        original, is_done = source.read_text(), threading.Event()
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0
        ) as dev:
            assert dev.stdin and dev.stdout
            feeder = threading.Thread(target=pay, args=(dev.stdin, is_done))
            feeder.start()
            dev.stdout.readline()
            for number in range(count):
                saved = time.perf_counter()
                source.write_text(original.replace(key, f'{key} + "-{number}"'))
                next(line for line in dev.stdout if f'u-{number}"'.encode() in line)
                yield time.perf_counter() - saved
            is_done.set()
            feeder.join()
            dev.terminate()
            dev.stdout.read()


def pay(pipe: IO[bytes], is_done: threading.Event) -> None:
    while not is_done.wait(0.01):
        pipe.write(b'{"user": "u", "cents": 1000}\n')


def report(rounds: int) -> Iterator[str]:
    inputs = Inputs("sensor-config", RECORDS)
    inputs.prepare()
    projects = {language: ROOT / "examples/sensor-config" / folder for language, (folder, *_) in LANGUAGES.items()}
    subprocess.run([PENSTOCK, "build", projects["python"]], check=True, stdout=subprocess.DEVNULL)
    subprocess.run([PENSTOCK, "build", projects["js"]], check=True, stdout=subprocess.DEVNULL)
    turns = [
        {it: runs.penstock(inputs, f"--set=calibrate.component={projects[it]}") for it in projects}
        for _ in range(rounds)
    ]
    yield "| Language | Records a second | Memory | From a save to its first output |\n|---|---|---|---|"
    for language in LANGUAGES:
        rate, memory = (
            RECORDS / median(it[language].seconds for it in turns),
            max(it[language].resident_mb for it in turns),
        )
        waits = list(saves(language, 2 * rounds - 1))
        wait = f"{median(waits):.1f} s, at most {max(waits):.1f} s"
        yield f"| {language} | {round(rate, -3):,.0f} | {memory:.0f} MB | {wait} |"
