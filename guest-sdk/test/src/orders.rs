//! Runs a function of two inputs under every order of arrival.

use std::fmt;

use anyhow::Result;
use itertools::Itertools;
use penstock_core::batch::Change;
use penstock_rig::Planned;
use serde_json::Value;

use crate::harness::{BROADCAST, FIRST, OPERATOR, SECOND};
use crate::input::passed;
use crate::{Input, Setup};

const MOST_ORDERS: usize = 20_000;

struct Run {
    /// Each element with its input.
    arrivals: Vec<(&'static str, Value)>,
    /// Sorted, each after its output's name. A failure is the only line.
    result: Vec<String>,
    output: Option<Vec<Value>>,
}

/// Two orders of arrival that give different results, or the one failure of all. Its `Debug` is for people.
pub struct OrderMatters(String);

impl Setup {
    /// Runs the function afresh for each way in which two inputs can interleave, and ends the input. `second` is its
    /// second input or else its broadcast input.
    ///
    /// Returns the main output if every order gives the same records on every output, in whatever order.
    ///
    /// ```
    /// # use penstock_sdk::prelude::*;
    /// # use penstock_test::{Testable, json};
    /// # #[derive(Record)]
    /// # struct Part { n: i64 }
    /// #[derive(Function)]
    /// struct Forgetful {
    ///     price: ValueState<i64>,
    /// }
    ///
    /// impl CoFlatMapFunction for Forgetful {
    ///     type Input1 = Part;
    ///     type Input2 = Part;
    ///     type Output = i64;
    ///
    ///     fn flat_map1(&self, order: Part, cx: &mut Context<i64>) -> Result<()> {
    ///         cx.emit(order.n * self.price.get(cx).unwrap_or(0));
    ///         Ok(())
    ///     }
    ///
    ///     fn flat_map2(&self, price: Part, cx: &mut Context<i64>) -> Result<()> {
    ///         self.price.set(cx, &price.n);
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let (orders, prices) = ([json!({"id": 1, "n": 2})], [json!({"id": 1, "n": 50})]);
    /// let report = Forgetful::test().key_by("id").in_every_order(orders, prices).unwrap_err();
    /// assert_eq!(report.to_string(), r#"the result depends on the order of arrival
    /// in this order:
    ///   input: {"id":1,"n":2}
    ///   second_input: {"id":1,"n":50}
    /// it is:
    ///   output: 0
    /// in this order:
    ///   second_input: {"id":1,"n":50}
    ///   input: {"id":1,"n":2}
    /// it is:
    ///   output: 100"#);
    /// ```
    #[track_caller]
    pub fn in_every_order<M, N>(
        &self,
        first: impl IntoIterator<Item = impl Input<M>>,
        second: impl IntoIterator<Item = impl Input<N>>,
    ) -> Result<Vec<Value>, OrderMatters> {
        let other = if self.function().second_input.is_some() { SECOND } else { BROADCAST };
        let first: Vec<_> = first.into_iter().map(|it| (FIRST, it.into_json())).collect();
        let second: Vec<_> = second.into_iter().map(|it| (other, it.into_json())).collect();
        let (planned, length) = (passed(self.plan()), first.len() + second.len());
        let places: Vec<_> = (0..length).combinations(first.len()).take(MOST_ORDERS + 1).collect();
        assert!(places.len() <= MOST_ORDERS, "there are more than {MOST_ORDERS} orders; give fewer elements");
        let mut runs = places.into_iter().map(|places| {
            let (mut first, mut second) = (first.iter(), second.iter());
            let arrivals = (0..length).filter_map(|at| if places.contains(&at) { first.next() } else { second.next() });
            self.run(planned.clone(), arrivals.cloned().collect())
        });
        let one = runs.next().expect("there is always an order");
        match runs.find(|run| run.result != one.result) {
            Some(other) => Err(OrderMatters(format!("the result depends on the order of arrival\n{one}\n{other}"))),
            None => one.output.clone().ok_or_else(|| OrderMatters(format!("it fails in every order\n{one}"))),
        }
    }

    fn run(&self, planned: Planned, arrivals: Vec<(&'static str, Value)>) -> Run {
        let outputs = || -> Result<_> {
            let mut test = self.start_planned(planned)?;
            for (input, element) in &arrivals {
                test.send(input, &[(Change::Insert, element.clone())])?;
            }
            test.rig.end().map(|()| std::mem::take(test.rig.untaken()))
        };
        let mut outputs = match outputs() {
            Ok(outputs) => outputs,
            Err(error) => return Run { arrivals, result: vec![format!("{error:#}")], output: None },
        };
        let lines = outputs.iter().filter_map(|(name, records)| {
            let name = name.strip_prefix(OPERATOR)?.strip_prefix('.').unwrap_or("output");
            Some(records.iter().map(move |record| format!("{name}: {record}")))
        });
        Run { arrivals, result: lines.flatten().sorted().collect(), output: outputs.remove(OPERATOR) }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arrivals = self.arrivals.iter().map(|(input, element)| format!("{input}: {element}")).join("\n  ");
        let result = if self.result.is_empty() { "nothing".to_owned() } else { self.result.join("\n  ") };
        write!(f, "in this order:\n  {arrivals}\nit is:\n  {result}")
    }
}

impl fmt::Display for OrderMatters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for OrderMatters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for OrderMatters {}
