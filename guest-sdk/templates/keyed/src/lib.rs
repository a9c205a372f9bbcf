//! Raises an alert for each payment that leaves its user over a limit.

use penstock_sdk::prelude::*;

#[derive(Record)]
struct Payment {
    cents: i64,
}

#[derive(Record)]
struct Alert {
    user: String,
    spent: i64,
}

#[derive(Function)]
struct Overspend {
    #[param(default = 10_000)]
    limit: i64,
    #[state(ttl = "24h")]
    spent: ValueState<i64>,
}

impl KeyedProcessFunction for Overspend {
    type Key = String;
    type Input = Payment;
    type Output = Alert;

    fn process_element(&self, payment: Payment, cx: &mut KeyedContext<String, Alert>) -> Result<()> {
        let spent = self.spent.get(cx).unwrap_or(0) + payment.cents;
        self.spent.set(cx, &spent);
        if spent > self.limit {
            cx.emit(Alert { user: cx.key(), spent });
        }
        Ok(())
    }
}

export!(Overspend);

#[cfg(test)]
mod tests {
    use penstock_test::{Testable, json};

    use super::*;

    #[test]
    fn alerts_once_over_the_limit() {
        let mut test = Overspend::test().key_by("user").param("limit", 500).start();
        test.push(json!({"user": "u1", "cents": 300})).push(json!({"user": "u1", "cents": 300}));
        assert_eq!(test.output(), [json!({"user": "u1", "spent": 600})]);
        assert_eq!(test.state("u1", "spent"), 600);
    }
}
