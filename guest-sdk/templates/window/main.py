"""Counts each page's views and bytes. The job file says over which windows."""

from dataclasses import dataclass

from penstock import AggregateFunction, Context, Timestamp, Window


@dataclass
class View:
    bytes: int


@dataclass
class Totals:
    views: int
    bytes: int


@dataclass
class Report:
    page: str
    minute: Timestamp
    views: int
    bytes: int


class CountViews(AggregateFunction[str, View, Totals, Report]):
    def create_accumulator(self) -> Totals:
        return Totals(0, 0)

    def add(self, totals: Totals, view: View) -> Totals:
        return self.merge(totals, Totals(1, view.bytes))

    def merge(self, totals: Totals, other: Totals) -> Totals:
        return Totals(totals.views + other.views, totals.bytes + other.bytes)

    def result(self, window: Window[str], totals: Totals, cx: Context[Report]) -> None:
        cx.emit(Report(window.key, window.start, totals.views, totals.bytes))
