//! The demo's functions. `make demo` builds them in two versions, of which the second also flags bursts.

use penstock_sdk::prelude::*;

const MINUTE: i64 = 60_000;

#[derive(Record)]
struct Payment {
    user: String,
    shop: u32,
    cents: u32,
}

#[derive(Record)]
struct Shop {
    category: String,
}

#[derive(Record)]
struct Purchase {
    user: String,
    category: String,
    cents: u32,
}

#[derive(Function)]
struct Categorise;

impl AsyncFunction for Categorise {
    type Input = Payment;
    type Query = u32;
    type Row = Shop;
    type Output = Purchase;

    fn request(&self, payment: Payment) -> Result<Option<u32>> {
        Ok(Some(payment.shop))
    }

    fn complete(
        &self,
        payment: Payment,
        shops: Result<Vec<Shop>, LookupError>,
        cx: &mut Context<Purchase>,
    ) -> Result<()> {
        let Some(Shop { category }) = shops?.pop() else { bail!("there is no shop {}", payment.shop) };
        cx.emit(Purchase { user: payment.user, category, cents: payment.cents });
        Ok(())
    }
}

#[derive(Record)]
struct Limit {
    category: String,
    cents: u32,
}

#[derive(Record, Default)]
struct Spending {
    payments: u64,
    cents: u64,
}

#[derive(Record)]
struct Alert {
    user: String,
    cents: u32,
    reason: String,
}

#[derive(Function)]
struct Screen {
    limits: BroadcastState<String, Limit>,
    this_minute: ValueState<Spending>,
    flagged: Counter,
}

impl KeyedBroadcastProcessFunction for Screen {
    type Key = String;
    type Input = Purchase;
    type Broadcast = Limit;
    type Output = Alert;

    fn process_element(
        &self,
        Purchase { user, category, cents }: Purchase,
        cx: &mut KeyedContext<String, Alert>,
    ) -> Result<()> {
        let before = self.this_minute.get(cx).unwrap_or_default();
        if before.payments == 0 {
            cx.register_event_time_timer(cx.timestamp().unwrap_or(0) + MINUTE);
        }
        self.this_minute.set(cx, &Spending { payments: before.payments + 1, cents: before.cents + u64::from(cents) });
        if before.payments == 2000 {
            warn!("{user} has made 2,000 payments within a minute");
        }
        let reason = match self.limits.get(cx, &category) {
            Some(limit) if cents > limit.cents => format!("over the limit for {category}"),
            _ if option_env!("DEMO_VERSION") == Some("2") && before.payments % 100 == 99 => {
                "a burst of payments".to_owned()
            }
            _ => return Ok(()),
        };
        self.flagged.increment(cx);
        cx.emit(Alert { user, cents, reason });
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut KeyedContext<String, Alert>) -> Result<()> {
        self.this_minute.clear(cx);
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<Limit>, cx: &mut BroadcastContext<Alert>) -> Result<()> {
        info!("the limit for {} is {} cents", change.row().category, change.row().cents);
        self.limits.apply(cx, change, |limit| limit.category.clone());
        Ok(())
    }
}

export!(Categorise, Screen);
