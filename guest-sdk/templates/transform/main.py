"""Prices each order, and drops those that are cancelled."""

from dataclasses import dataclass

from penstock import Context, FlatMapFunction, Param


@dataclass
class Order:
    id: int
    quantity: int
    unit_cents: int
    cancelled: bool = False


@dataclass
class Priced:
    id: int
    cents: int


class Total(FlatMapFunction[Order, Priced]):
    tax_percent = Param[int](0)

    def flat_map(self, order: Order, cx: Context[Priced]) -> None:
        if not order.cancelled:
            cents = order.quantity * order.unit_cents * (100 + self.tax_percent) // 100
            cx.emit(Priced(order.id, cents))
