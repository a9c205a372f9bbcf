//! The functions of the width benchmark. Each emits a field `sum`, which the benchmark adds up and checks.

mod flow;
mod shapes;
mod state;

use penstock_sdk::prelude::*;

#[derive(Record)]
pub struct Event {
    key: i64,
    value: i64,
}

#[derive(Record)]
pub struct Total {
    key: i64,
    sum: i64,
}

export!(
    flow::Ask,
    flow::Reprice,
    flow::Step,
    shapes::Documents,
    shapes::Orders,
    shapes::Sales,
    shapes::Untyped,
    state::DayList,
    state::DayMap,
    state::Remind,
    state::Sum,
);
