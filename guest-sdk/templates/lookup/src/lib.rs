//! Asks a database for each order's country. The job file holds the query.

use penstock_sdk::prelude::*;

#[derive(Record)]
struct Order {
    id: i64,
    customer: i64,
}

#[derive(Record)]
struct Customer {
    country: String,
}

#[derive(Record)]
struct Located {
    id: i64,
    country: Option<String>,
}

#[derive(Function)]
struct Locate;

impl AsyncFunction for Locate {
    type Input = Order;
    type Query = i64;
    type Row = Customer;
    type Output = Located;

    fn request(&self, order: Order) -> Result<Option<i64>> {
        Ok(Some(order.customer))
    }

    fn complete(
        &self,
        order: Order,
        rows: Result<Vec<Customer>, LookupError>,
        cx: &mut Context<Located>,
    ) -> Result<()> {
        cx.emit(Located { id: order.id, country: rows?.pop().map(|customer| customer.country) });
        Ok(())
    }
}

export!(Locate);

#[cfg(test)]
mod tests {
    use penstock_test::{Testable, json};

    use super::*;

    #[test]
    fn keeps_the_order_whichever_answer_comes_first() {
        let mut test = Locate::test().start();
        test.push(Order { id: 1, customer: 7 }).push(Order { id: 2, customer: 99 });
        assert!(test.answer_nothing(99).output().is_empty());
        test.answer(7, [json!({"country": "NZ"})]);
        assert_eq!(test.output(), [json!({"id": 1, "country": "NZ"}), json!({"id": 2, "country": null})]);
    }
}
