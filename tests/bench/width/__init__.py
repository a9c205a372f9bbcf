"""Many kinds of job, each at a usual size and at ten times that, to find those that are slow or grow badly."""

import shutil
from collections.abc import Iterator, Sequence

from . import jobs
from .cases import CASES, Case


def row(case: Case, scale: float) -> str:
    small, large = case.sizes(scale)
    first, second = case.run(small), case.run(large)
    cells = [
        case.name,
        f"{small:,} and {large:,} {case.unit}",
        f"{first.seconds:.3f} s",
        f"{second.seconds:.3f} s",
        f"{large / second.seconds:,.0f}",
        f"{second.resident_mb:,.0f} MB",
        f"{second.seconds / first.seconds:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def report(scale: float = 1, only: Sequence[str] = ()) -> Iterator[str]:
    """With `only`, it runs the cases whose names hold one of those texts, in capitals or not."""
    for text in only:
        if not any(case.matches(text) for case in CASES):
            raise SystemExit(
                "\n  ".join([f"no case has `{text}` in its name; the cases are:", *(c.name for c in CASES)])
            )
    jobs.build()
    yield "| Case | Sizes | Small | Large | Large, a second | Large, memory | Growth (10 is linear) |"
    yield "|---|---|---|---|---|---|---|"
    yield from (row(case, scale) for case in CASES if not only or any(map(case.matches, only)))
    shutil.rmtree(jobs.OUT, ignore_errors=True)
