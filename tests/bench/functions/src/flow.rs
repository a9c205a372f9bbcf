//! Functions without keyed state: a link of a chain, and two ways to find a price.

use penstock_sdk::prelude::*;

use crate::{Event, Total};

#[derive(Record)]
pub struct Stepped {
    key: i64,
    value: i64,
    #[record(default)]
    sum: i64,
}

/// Reads its own output, so that any number can follow each other.
#[derive(Function)]
pub struct Step;

impl MapFunction for Step {
    type Input = Stepped;
    type Output = Stepped;

    fn map(&self, record: Stepped, _: &mut Context<Stepped>) -> Result<Stepped> {
        Ok(Stepped { sum: record.sum + record.value, ..record })
    }
}

#[derive(Record)]
pub struct Product {
    key: i64,
    name: String,
    price: i64,
    version: u64,
}

#[derive(Record)]
pub struct Priced {
    key: i64,
    sum: i64,
    version: u64,
}

#[derive(Function)]
pub struct Reprice {
    products: BroadcastState<i64, Product>,
}

impl BroadcastProcessFunction for Reprice {
    type Input = Event;
    type Broadcast = Product;
    type Output = Priced;

    fn process_element(&self, Event { key, value }: Event, cx: &mut Context<Priced>) -> Result<()> {
        let product = self.products.get(cx, &key).ok_or_else(|| anyhow!("there is no product {key}"))?;
        cx.emit(Priced { key, sum: value + product.price, version: product.version });
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<Product>, cx: &mut BroadcastContext<Priced>) -> Result<()> {
        self.products.apply(cx, change, |product| product.key);
        Ok(())
    }
}

#[derive(Record)]
pub struct Quote {
    price: i64,
}

#[derive(Function)]
pub struct Ask;

impl AsyncFunction for Ask {
    type Input = Event;
    type Query = i64;
    type Row = Quote;
    type Output = Total;

    fn request(&self, event: Event) -> Result<Option<i64>> {
        Ok(Some(event.key))
    }

    fn complete(&self, event: Event, rows: Result<Vec<Quote>, LookupError>, cx: &mut Context<Total>) -> Result<()> {
        let quote = rows?.pop().ok_or_else(|| anyhow!("there is no product {}", event.key))?;
        cx.emit(Total { key: event.key, sum: event.value + quote.price });
        Ok(())
    }
}
