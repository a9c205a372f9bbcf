"""A broadcast table that changes while records flow."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random
from threading import Event

from runs import Run

from . import jobs
from .data import COPIES, Data
from .jobs import OUT

CHANGES_A_SECOND = 10_000
TABLE = OUT / "products.jsonl"


def product(key: int, version: int) -> str:
    """A change keeps the price, so that the right sum does not depend on when it arrives."""
    change = "update" if version else "insert"
    return f'{{"op":"{change}","key":{key},"name":"product-{key}","price":{key},"version":{version}}}\n'


def keep_changing(rows: int, ended: Event) -> None:
    chance = Random(1)
    with TABLE.open("a") as out:
        for version in count(1):
            if ended.wait(0.02):
                return
            out.write("".join(product(key, version) for key in chance.choices(range(rows), k=CHANGES_A_SECOND // 50)))
            out.flush()


def changing(data: Data, rows: int) -> Run:
    facts, ended = data.prepare(COPIES * rows), Event()
    jobs.reset()
    with TABLE.open("w") as out:
        out.writelines(product(key, 0) for key in range(rows))
    job = jobs.chain(jobs.files(data, facts.records), jobs.function("reprice", broadcast="products"))
    job["source.products"] = {"url": str(TABLE), "follow": True, "change_field": "op"}
    with ThreadPoolExecutor(1) as pool:
        changes = pool.submit(keep_changing, rows, ended)
        try:
            done = jobs.run(job)
        finally:
            ended.set()
        changes.result()
    jobs.expect(jobs.priced(facts))
    # A small input can end before the source has looked for changes.
    if facts.records >= 5_000_000:
        first, *later = map(max, jobs.numbers("version"))
        if max(later) <= first:
            raise SystemExit("the broadcast table did not change while records flowed")
    return done
