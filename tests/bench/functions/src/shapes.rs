//! A running total for each key, over records of different shapes.

use std::collections::HashMap;

use penstock_sdk::prelude::*;

use crate::Total;

fn add<O>(total: &ValueState<i64>, amount: i64, cx: &mut Context<O>) -> i64 {
    let sum = total.get(cx).unwrap_or(0) + amount;
    total.set(cx, &sum);
    sum
}

#[derive(Record)]
pub struct Order {
    customer: Customer,
    items: Vec<Item>,
}

#[derive(Record)]
struct Customer {
    id: i64,
    address: Address,
}

#[derive(Record)]
struct Address {
    city: String,
    country: String,
}

#[derive(Record)]
struct Item {
    sku: String,
    quantity: i64,
    price: Price,
}

#[derive(Record)]
struct Price {
    cents: i64,
    currency: String,
}

#[derive(Function)]
pub struct Orders {
    total: ValueState<i64>,
}

impl MapFunction for Orders {
    type Input = Order;
    type Output = Total;

    fn map(&self, order: Order, cx: &mut Context<Total>) -> Result<Total> {
        let cents = order.items.iter().map(|item| item.quantity * item.price.cents).sum();
        Ok(Total { key: order.customer.id, sum: add(&self.total, cents, cx) })
    }
}

#[derive(Record)]
pub struct Document {
    key: i64,
    body: String,
}

#[derive(Function)]
pub struct Documents {
    total: ValueState<i64>,
}

impl MapFunction for Documents {
    type Input = Document;
    type Output = Total;

    fn map(&self, document: Document, cx: &mut Context<Total>) -> Result<Total> {
        Ok(Total { key: document.key, sum: add(&self.total, document.body.len().try_into()?, cx) })
    }
}

#[derive(Record)]
pub struct Sale {
    key: i64,
    product: String,
    city: String,
    quantity: i64,
    cents: i64,
    discount: i64,
    weight: f64,
    note: String,
}

#[derive(Function)]
pub struct Sales {
    total: ValueState<i64>,
}

impl MapFunction for Sales {
    type Input = Sale;
    type Output = Total;

    fn map(&self, sale: Sale, cx: &mut Context<Total>) -> Result<Total> {
        Ok(Total { key: sale.key, sum: add(&self.total, sale.quantity * sale.cents - sale.discount, cx) })
    }
}

type Object = HashMap<String, Json>;

/// Adds a field to a record, and keeps whichever others it has.
#[derive(Function)]
pub struct Untyped {
    total: ValueState<i64>,
}

impl MapFunction for Untyped {
    type Input = Object;
    type Output = Object;

    fn map(&self, mut record: Object, cx: &mut Context<Object>) -> Result<Object> {
        let value = record.get("value").ok_or_else(|| anyhow!("it has no `value`"))?.0.parse()?;
        record.insert("sum".to_owned(), Json(add(&self.total, value, cx).to_string()));
        Ok(record)
    }
}
