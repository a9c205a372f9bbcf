//! Versions of a function to swap between.

use penstock_sdk::prelude::*;

use crate::transforms::Event;

#[derive(Record, Default, Clone)]
pub struct Narrow {
    count: i64,
}

#[derive(Record, Default, Clone)]
pub struct Wide {
    #[record(default = 0)]
    sum: i64,
    count: i64,
}

impl Narrow {
    fn plus(self, _: i64) -> Narrow {
        Narrow { count: self.count + 1 }
    }
}

impl Wide {
    fn plus(self, n: i64) -> Wide {
        Wide { count: self.count + 1, sum: self.sum + n }
    }
}

/// Adds each event to a state of every kind, and emits them all. A multiple of 7 clears the key's.
macro_rules! ledger {
    ($function:ident, $entry:ident, $more:expr, $($fields:tt)*) => {
        #[derive(Function)]
        pub struct $function {
            $($fields)*
            rules: BroadcastState<String, $entry>,
            total: ValueState<$entry>,
            items: ListState<$entry>,
            by_rest: MapState<i64, $entry>,
        }

        impl KeyedBroadcastProcessFunction for $function {
            type Key = String;
            type Input = Event;
            type Broadcast = Event;
            type Output = (i64, $entry, Vec<$entry>, Vec<(i64, $entry)>, Option<$entry>, Vec<i64>);

            fn process_element(&self, Event { k, n }: Event, cx: &mut KeyedContext<String, Self::Output>) -> Result<()> {
                if n % 7 == 0 {
                    self.items.clear(cx);
                    self.by_rest.clear(cx);
                }
                let total = self.total.get(cx).unwrap_or_default().plus(n);
                self.total.set(cx, &total);
                self.items.push(cx, &$entry::default().plus(n));
                let part = self.by_rest.get(cx, &(n % 3)).unwrap_or_default().plus(n);
                self.by_rest.put(cx, &(n % 3), &part);
                let (rule, more) = (self.rules.get(cx, &k).map(|rule| (*rule).clone()), $more(self, n, cx));
                cx.emit((n, total, self.items.get(cx), self.by_rest.entries(cx), rule, more));
                Ok(())
            }

            fn process_broadcast_element(&self, change: Change<Event>, cx: &mut BroadcastContext<Self::Output>) -> Result<()> {
                let Event { k, n } = change.row();
                let rule = self.rules.get(cx, k).map(|rule| (*rule).clone()).unwrap_or_default().plus(*n);
                self.rules.put(cx, k, &rule);
                Ok(())
            }
        }
    };
}

/// The last `n` that this version saw, and then all that it has seen.
fn remember(ledger: &LedgerWide, n: i64, cx: &mut KeyedContext<String, impl Sized>) -> Vec<i64> {
    let last = ledger.last.get(cx);
    ledger.last.set(cx, &n);
    ledger.seen.push(cx, &n);
    last.into_iter().chain(ledger.seen.get(cx)).collect()
}

ledger!(LedgerNarrow, Narrow, |_, _, _: &mut _| Vec::new(),);
ledger!(LedgerWide, Wide, remember, last: ValueState<i64>, seen: ListState<i64>,);

#[derive(Record)]
pub struct Visit {
    k: String,
    place: String,
}

#[derive(Record)]
pub struct Name {
    name: String,
}

/// As `Customer`, but it reads a field which that does not.
#[derive(Function)]
pub struct Visitor;

impl AsyncFunction for Visitor {
    type Input = Visit;
    type Query = String;
    type Row = Name;
    type Output = String;

    fn request(&self, visit: Visit) -> Result<Option<String>> {
        Ok(Some(visit.k))
    }

    fn complete(&self, visit: Visit, rows: Result<Vec<Name>, LookupError>, cx: &mut Context<String>) -> Result<()> {
        rows?.into_iter().for_each(|row| cx.emit(format!("{} in {}", row.name, visit.place)));
        Ok(())
    }
}

/// As `Number`, but it counts an `n` of 5 twice, fails on 13, and fails to open on the subtask `shy`.
#[derive(Function)]
pub struct Sloppy {
    #[param]
    shy: Option<u32>,
    count: ValueState<u64>,
}

#[derive(Record)]
pub struct Counted {
    count: u64,
    k: String,
    n: i64,
}

impl MapFunction for Sloppy {
    type Input = Event;
    type Output = Counted;

    fn open(&mut self, subtask: Subtask) -> Result<()> {
        ensure!(self.shy != Some(subtask.index), "not here");
        Ok(())
    }

    fn map(&self, Event { k, n }: Event, cx: &mut Context<Counted>) -> Result<Counted> {
        ensure!(n != 13, "unlucky");
        let count = self.count.get(cx).unwrap_or(0) + 1;
        self.count.set(cx, &count);
        Ok(Counted { k, n, count: count + u64::from(n == 5) })
    }
}
