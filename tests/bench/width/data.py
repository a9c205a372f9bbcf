"""Seeded inputs, kept between runs with the facts that their results are checked by."""

import json
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import accumulate, cycle, islice
from pathlib import Path
from random import Random
from typing import NamedTuple

import runs
from inputs import CACHE

from .shapes import KEY, Shape

FOLDER = CACHE / "width"
COPIES = 10
TEMPLATES = 5000
START = 1_700_006_400_000  # A midnight.
SLIDE_MS, OVERLAP, SILENCE_MS = 10_000, 6, 3000


class Facts(NamedTuple):
    """`values`, `keys` and `running` are sums: of each record's value, its key, and its key's total so far."""

    records: int
    values: int
    keys: int = 0
    running: int = 0
    windows: int = 0
    sessions: int = 0


Keys = Callable[[Random, int], list[int]]


class Data(NamedTuple):
    name: str
    write: Callable[[Path, int], Facts]

    def folder(self, size: int) -> Path:
        return FOLDER / f"{self.name}-{size}"

    def files(self, size: int) -> list[Path]:
        return sorted(self.folder(size).glob("[!.]*"))

    def prepare(self, size: int) -> Facts:
        folder = self.folder(size)
        facts = folder / ".facts.json"
        if not facts.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            written = self.write(folder, size)
            # Otherwise the first run's checkpoints would share the disk with this file.
            with self.files(size)[0].open("rb") as file:
                os.fsync(file)
            facts.write_text(json.dumps(written._asdict()))
        runs.warm(self.files(size)[0])
        return Facts(**json.loads(facts.read_text()))


def uniform(keys: int) -> Keys:
    return lambda chance, count: chance.choices(range(100_000, 100_000 + keys), k=count)


def zipf(chance: Random, count: int) -> list[int]:
    ranks = range(1, 1_000_001)
    return chance.choices(ranks, cum_weights=list(accumulate(1 / rank for rank in ranks)), k=count)


def products(chance: Random, count: int) -> list[int]:
    """As many products as there are records in one copy."""
    return chance.choices(range(count), k=count)


def repeated(name: str, shape: Shape, keys: Keys, header: str = "") -> Data:
    """Ten links to one file, so that gigabytes of input take a tenth of the disk and of the time to write."""

    def write(folder: Path, size: int) -> Facts:
        chance, count = Random(1), size // COPIES
        templates = [shape(chance) for _ in range(min(count, TEMPLATES))]
        chosen, totals, running = keys(chance, count), defaultdict[int, int](int), 0
        first = folder / ("0.csv" if header else "0.jsonl")
        with first.open("w", encoding="utf-8") as out:
            out.write(header)
            for key, (value, template) in zip(chosen, chance.choices(templates, k=count)):
                out.write(template.replace(KEY, str(key)) + "\n")
                totals[key] += value
                running += totals[key]
        for copy in range(1, COPIES):
            first.with_stem(str(copy)).hardlink_to(first)
        # Each earlier copy adds a key's whole total to every one of its running totals.
        carried = sum(times * totals[key] for key, times in Counter(chosen).items()) * sum(range(COPIES))
        return Facts(size, COPIES * sum(totals.values()), COPIES * sum(chosen), COPIES * running + carried)

    return Data(name, write)


def distinct(name: str, template: str) -> Data:
    """The template takes a number that no other record has, a value and a time."""

    def write(folder: Path, size: int) -> Facts:
        values = Random(1).choices(range(1, 1000), k=100_003)
        with (folder / "0.jsonl").open("w") as out:
            rows = zip(range(size), cycle(values))
            out.writelines(template % (n * 2_654_435_761 % 2**32, value, START + n) for n, value in rows)
        return Facts(size, sum(islice(cycle(values), size)))

    return Data(name, write)


def clicks(folder: Path, size: int) -> Facts:
    """Each key comes about once a second. Time goes in steps of 7 ms, so no silence is exactly a session's gap."""
    chance, keys = Random(1), 10_000
    last, total, windows, sessions = [0] * keys, 0, 0, 0
    with (folder / "0.jsonl").open("w") as out:
        for start in range(0, size, 70):
            time = START + start // 10
            for key in chance.choices(range(keys), k=min(70, size - start)):
                value = 1 + (key + start) % 999
                out.write(f'{{"key":{key},"value":{value},"time":{time}}}\n')
                total += value
                if slides := time // SLIDE_MS - last[key] // SLIDE_MS:
                    windows += min(OVERLAP, slides)
                sessions += time - last[key] > SILENCE_MS
                last[key] = time
    return Facts(size, total, windows=windows, sessions=sessions)
