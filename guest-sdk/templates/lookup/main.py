"""Asks a database for each order's country. The job file holds the query."""

from dataclasses import dataclass

from penstock import AsyncFunction, Context


@dataclass
class Order:
    id: int
    customer: int


@dataclass
class Customer:
    country: str


@dataclass
class Located:
    id: int
    country: str | None


class Locate(AsyncFunction[Order, int, Customer, Located]):
    def request(self, order: Order) -> int:
        return order.customer

    def complete(self, order: Order, rows: list[Customer], cx: Context[Located]) -> None:
        cx.emit(Located(order.id, rows[0].country if rows else None))
