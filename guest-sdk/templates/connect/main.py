"""Matches orders with their payments. Either may come first, and each waits an hour for the other."""

from dataclasses import dataclass

from penstock import KeyedContext, KeyedCoProcessFunction, Timer, ValueState

PATIENCE_MS = 3_600_000


@dataclass
class Order:
    item: str


@dataclass
class Payment:
    cents: int


@dataclass
class Settled:
    order: int
    item: str | None
    cents: int | None


class Settle(KeyedCoProcessFunction[int, Order, Payment, Settled]):
    item = ValueState[str]()
    cents = ValueState[int]()

    def process_element1(self, order: Order, cx: KeyedContext[int, Settled]) -> None:
        self.item.set(order.item)
        self.release_or_wait(cx)

    def process_element2(self, payment: Payment, cx: KeyedContext[int, Settled]) -> None:
        self.cents.set(payment.cents)
        self.release_or_wait(cx)

    def on_timer(self, timer: Timer, cx: KeyedContext[int, Settled]) -> None:
        self.release(cx)

    def release_or_wait(self, cx: KeyedContext[int, Settled]) -> None:
        if self.item.get() is not None and self.cents.get() is not None:
            self.release(cx)
        else:
            cx.register_processing_time_timer(cx.processing_time + PATIENCE_MS)

    def release(self, cx: KeyedContext[int, Settled]) -> None:
        item, cents = self.item.get(), self.cents.get()
        if item is not None or cents is not None:
            cx.emit(Settled(cx.key, item, cents))
        self.item.clear()
        self.cents.clear()
