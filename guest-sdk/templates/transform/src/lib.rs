//! Prices each order, and drops those that are cancelled.

use penstock_sdk::prelude::*;

#[derive(Record)]
struct Order {
    id: i64,
    quantity: i64,
    unit_cents: i64,
    #[record(default)]
    cancelled: bool,
}

#[derive(Record)]
struct Priced {
    id: i64,
    cents: i64,
}

#[derive(Function)]
struct Total {
    #[param(default = 0)]
    tax_percent: i64,
}

impl FlatMapFunction for Total {
    type Input = Order;
    type Output = Priced;

    fn flat_map(&self, order: Order, cx: &mut Context<Priced>) -> Result<()> {
        if !order.cancelled {
            let cents = order.quantity * order.unit_cents * (100 + self.tax_percent) / 100;
            cx.emit(Priced { id: order.id, cents });
        }
        Ok(())
    }
}

export!(Total);

#[cfg(test)]
mod tests {
    use penstock_test::{Testable, json};

    use super::*;

    #[test]
    fn adds_tax() {
        let mut test = Total::test().param("tax_percent", 10).start();
        test.push(Order { id: 1, quantity: 2, unit_cents: 500, cancelled: false });
        assert_eq!(test.output(), [json!({"id": 1, "cents": 1100})]);
    }
}
