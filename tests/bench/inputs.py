"""The benchmarks' inputs, kept between runs, and the check of what is made of them."""

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from zlib import crc32

import workloads

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "penstock-bench"
SUBTASK = re.compile(rb',"subtask":\d+')

compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

# The number of lines and the sum of their checksums, which do not depend on their order.
Digest = tuple[int, int]


def blocks(folder: Path) -> Iterator[list[bytes]]:
    """The lines of a sink's committed files, without the field that results may differ in."""
    for file in folder.rglob("[!.]*"):
        if file.is_file():
            with file.open("rb") as lines:
                while block := lines.read(1 << 22) + lines.readline():
                    yield SUBTASK.sub(b"", block).splitlines()


def respelled(line: bytes) -> bytes:
    return compact(json.loads(line)).encode() if b"\\u" in line or b'": ' in line else line


def digest(folder: Path, respell: bool) -> Digest:
    count = total = 0
    for lines in blocks(folder):
        count += len(lines)
        total += sum(map(crc32, map(respelled, lines) if respell else lines))
    return count, total


class Inputs:
    def __init__(self, name: str, records: int, keys: int | None = None) -> None:
        self.name, self.records, self.keys = name, records, keys
        self.folder = CACHE / f"{name}-{records}-{keys or 'default'}"
        self.digests = self.folder / "right.json"

    def prepare(self) -> None:
        if self.digests.exists():
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        workloads.generate(self.name, self.folder, self.records, self.keys)
        workload = workloads.WORKLOADS[self.name]
        counts: dict[str, int] = defaultdict(int)
        totals: dict[str, int] = defaultdict(int)
        for sink, record in workload.expect(self.folder):
            counts[sink] += 1
            totals[sink] += crc32(compact(record).encode())
        self.digests.write_text(json.dumps({sink: (counts[sink], totals[sink]) for sink in workload.sinks}))

    def check(self, out: Path) -> None:
        for sink, right in json.loads(self.digests.read_text()).items():
            if not any(digest(out / sink, respell) == tuple(right) for respell in (False, True)):
                raise SystemExit(f"{self.name}: the results in {out / sink} are wrong")
