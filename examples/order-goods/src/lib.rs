//! Joins each order with its goods, once their prices add up to its total.

use penstock_sdk::prelude::*;

#[derive(Record)]
struct Order {
    num: String,
    total_price: u64,
    address: String,
}

#[derive(Record)]
struct Good {
    order_num: String,
    name: String,
    price: u64,
}

#[derive(Record, Default)]
struct Basket {
    order: Option<Order>,
    paid: u64,
    goods: Vec<String>,
}

#[derive(Record)]
struct Complete {
    num: String,
    address: String,
    total_price: u64,
    goods: Vec<String>,
}

#[derive(Function)]
struct Match {
    basket: ValueState<Basket>,
}

impl CoFlatMapFunction for Match {
    type Input1 = Order;
    type Input2 = Good;
    type Output = Complete;

    fn flat_map1(&self, order: Order, cx: &mut Context<Complete>) -> Result<()> {
        let basket = self.basket.get(cx).unwrap_or_default();
        self.settle(Basket { order: Some(order), ..basket }, cx)
    }

    fn flat_map2(&self, good: Good, cx: &mut Context<Complete>) -> Result<()> {
        let mut basket = self.basket.get(cx).unwrap_or_default();
        basket.paid += good.price;
        basket.goods.push(good.name);
        self.settle(basket, cx)
    }
}

impl Match {
    fn settle(&self, basket: Basket, cx: &mut Context<Complete>) -> Result<()> {
        match basket {
            Basket { order: Some(Order { num, total_price, address }), paid, mut goods } if paid == total_price => {
                self.basket.clear(cx);
                goods.sort();
                cx.emit(Complete { num, address, total_price, goods });
            }
            open => self.basket.set(cx, &open),
        }
        Ok(())
    }
}

export!(Match);
