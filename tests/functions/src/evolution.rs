//! Versions of one function, whose state has other types.

use penstock_sdk::prelude::*;

use crate::transforms::Event;

#[derive(Record, Default, Clone)]
pub struct First {
    count: u32,
    note: String,
}

#[derive(Record, Default, Clone)]
pub struct Added {
    extra: Option<i64>,
    note: String,
    count: u64,
    #[record(default = 7)]
    defaulted: i64,
}

#[derive(Record, Default, Clone)]
pub struct Removed {
    count: u32,
}

#[derive(Record, Default, Clone)]
pub struct Required {
    count: u32,
    needed: i64,
}

#[derive(Record, Default, Clone)]
pub struct Retyped {
    count: u32,
    note: usize,
}

fn measure(old: First) -> Result<Retyped> {
    ensure!(old.count < 3, "{} is too many", old.count);
    Ok(Retyped { count: old.count, note: old.note.len() })
}

/// Counts each key's events in a value, and keeps each count in a list too. Its states are in the order given.
macro_rules! tally {
    ($function:ident, $state:ident { $($first:tt)* }, $($fields:tt)*) => {
        #[derive(Function)]
        pub struct $function { $($fields)* }

        impl MapFunction for $function {
            type Input = Event;
            type Output = Vec<$state>;

            fn map(&self, _: Event, cx: &mut Context<Self::Output>) -> Result<Self::Output> {
                let mut tally = self.tally.get(cx).unwrap_or($state { $($first)* ..Default::default() });
                tally.count += 1;
                self.tally.set(cx, &tally);
                self.history.push(cx, &tally);
                Ok(self.history.get(cx))
            }
        }
    };
}

tally!(Tally, First { note: "old".to_owned(), }, tally: ValueState<First>, history: ListState<First>);
tally!(TallyAdded, Added {}, history: ListState<Added>, tally: ValueState<Added>);
tally!(TallyRemoved, Removed {}, tally: ValueState<Removed>, history: ListState<Removed>);
tally!(TallyRequired, Required {}, tally: ValueState<Required>, history: ListState<Required>);
tally!(TallyRetyped, Retyped {}, tally: ValueState<Retyped>, history: ListState<Retyped>);
tally!(
    TallyMigrated, Retyped {},
    #[state(migrate = measure)] tally: ValueState<Retyped>,
    #[state(migrate = measure)] history: ListState<Retyped>
);

macro_rules! total {
    ($(#[$attribute:meta])? $function:ident, $sum:ty) => {
        #[derive(Function)]
        $(#[$attribute])?
        pub struct $function;

        impl AggregateFunction for $function {
            type Key = String;
            type Input = Event;
            type Accumulator = $sum;
            type Output = $sum;

            fn add(&self, sum: &mut $sum, event: Event) -> Result<()> {
                self.merge(sum, event.n as $sum)
            }

            fn merge(&self, sum: &mut $sum, other: $sum) -> Result<()> {
                *sum += other;
                Ok(())
            }

            fn result(&self, _: Window<String>, sum: $sum, cx: &mut Context<$sum>) -> Result<()> {
                cx.emit(sum);
                Ok(())
            }
        }
    };
}

total!(Total, i64);
total!(
    #[state(migrate = |sum: i64| Ok(sum as f64 + 0.5))]
    TotalMigrated,
    f64
);
