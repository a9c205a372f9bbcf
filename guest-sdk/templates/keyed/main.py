"""Raises an alert for each payment that leaves its user over a limit."""

from dataclasses import dataclass

from penstock import KeyedContext, KeyedProcessFunction, Param, ValueState


@dataclass
class Payment:
    cents: int


@dataclass
class Alert:
    user: str
    spent: int


class Overspend(KeyedProcessFunction[str, Payment, Alert]):
    limit = Param[int](10_000)
    spent = ValueState[int](ttl="24h")

    def process_element(self, payment: Payment, cx: KeyedContext[str, Alert]) -> None:
        spent = self.spent.get(0) + payment.cents
        self.spent.set(spent)
        if spent > self.limit:
            cx.emit(Alert(cx.key, spent))
