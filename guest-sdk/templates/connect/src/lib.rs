//! Matches orders with their payments. Either may come first, and each waits an hour for the other.

use penstock_sdk::prelude::*;

const PATIENCE_MS: i64 = 3_600_000;

#[derive(Record)]
struct Order {
    item: String,
}

#[derive(Record)]
struct Payment {
    cents: i64,
}

#[derive(Record)]
struct Settled {
    order: i64,
    item: Option<String>,
    cents: Option<i64>,
}

#[derive(Function)]
struct Settle {
    item: ValueState<String>,
    cents: ValueState<i64>,
}

impl Settle {
    fn release(&self, cx: &mut KeyedContext<i64, Settled>) {
        let (item, cents) = (self.item.get(cx), self.cents.get(cx));
        if item.is_some() || cents.is_some() {
            cx.emit(Settled { order: cx.key(), item, cents });
        }
        self.item.clear(cx);
        self.cents.clear(cx);
    }

    fn release_or_wait(&self, cx: &mut KeyedContext<i64, Settled>) -> Result<()> {
        if self.item.get(cx).is_some() && self.cents.get(cx).is_some() {
            self.release(cx);
        } else {
            cx.register_processing_time_timer(cx.processing_time() + PATIENCE_MS);
        }
        Ok(())
    }
}

impl KeyedCoProcessFunction for Settle {
    type Key = i64;
    type Input1 = Order;
    type Input2 = Payment;
    type Output = Settled;

    fn process_element1(&self, order: Order, cx: &mut KeyedContext<i64, Settled>) -> Result<()> {
        self.item.set(cx, &order.item);
        self.release_or_wait(cx)
    }

    fn process_element2(&self, payment: Payment, cx: &mut KeyedContext<i64, Settled>) -> Result<()> {
        self.cents.set(cx, &payment.cents);
        self.release_or_wait(cx)
    }

    fn on_timer(&self, _: Timer, cx: &mut KeyedContext<i64, Settled>) -> Result<()> {
        self.release(cx);
        Ok(())
    }
}

export!(Settle);

#[cfg(test)]
mod tests {
    use penstock_test::{Testable, json};

    use super::*;

    #[test]
    fn the_order_of_arrival_does_not_matter() {
        let orders = [json!({"order": 1, "item": "kettle"}), json!({"order": 2, "item": "lamp"})];
        let payments = [json!({"order": 2, "cents": 1900}), json!({"order": 1, "cents": 3400})];
        let settled = Settle::test().key_by("order").in_every_order(orders, payments).unwrap();
        assert_eq!(settled.len(), 2);
    }
}
