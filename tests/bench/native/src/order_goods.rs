//! Joins each order with its goods, once their prices add up to its total.

use std::collections::hash_map::Entry;
use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::files::{Sink, Source};

#[derive(Deserialize)]
struct Order {
    num: String,
    total_price: i64,
    address: String,
}

#[derive(Deserialize)]
struct Good {
    name: String,
    price: i64,
    order_num: String,
}

#[derive(Default)]
struct Basket {
    address: String,
    total_price: Option<i64>,
    goods: Vec<String>,
    paid: i64,
}

#[derive(Serialize)]
struct Complete {
    num: String,
    address: String,
    total_price: i64,
    goods: Vec<String>,
}

struct Join {
    baskets: HashMap<String, Basket>,
    sink: Sink,
}

impl Join {
    fn update(&mut self, num: String, change: impl FnOnce(&mut Basket)) -> Result<()> {
        let mut entry = match self.baskets.entry(num) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Basket::default()),
        };
        let basket = entry.get_mut();
        change(basket);
        if basket.total_price != Some(basket.paid) {
            return Ok(());
        }
        let (num, Basket { address, mut goods, paid, .. }) = entry.remove_entry();
        goods.sort_unstable();
        self.sink.write(&Complete { num, address, total_price: paid, goods })
    }
}

pub fn run(inputs: &Path, out: &Path) -> Result<()> {
    let (mut orders, mut goods) = (Source::open(inputs, "orders.jsonl")?, Source::open(inputs, "goods.jsonl")?);
    let mut join = Join { baskets: HashMap::default(), sink: Sink::create(out, "out")? };
    loop {
        // Reading the two files in step keeps few baskets open.
        if orders.share_left() > goods.share_left() {
            let Some(Order { num, total_price, address }) = orders.record()? else { break };
            join.update(num, |basket| (basket.address, basket.total_price) = (address, Some(total_price)))?;
        } else {
            let Some(Good { name, price, order_num }) = goods.record()? else { break };
            join.update(order_num, |basket| {
                basket.paid += price;
                basket.goods.push(name);
            })?;
        }
    }
    join.sink.finish()
}
