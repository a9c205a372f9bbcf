//! A running function.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use penstock_core::batch::{Change, Format};
use penstock_core::connector::Chunk;
use penstock_core::function::Holds;
use penstock_core::text::suggestion;
use penstock_formats::Decoder;
use penstock_rig::{Outcome, Planned, Rig};
use penstock_sdk::__private::decode;
use penstock_sdk::Record;
use penstock_state::shown::{KeyState, as_json};
use serde_json::{Value, json};

use crate::Input;
use crate::input::passed;

pub(crate) const OPERATOR: &str = "function";
pub(crate) const FIRST: &str = "input";
pub(crate) const SECOND: &str = "second_input";
pub(crate) const BROADCAST: &str = "broadcast";

/// A function under test. Where a job would fail, its methods panic with the job's message. Times are in milliseconds.
pub struct Harness {
    pub(crate) rig: Rig,
    holds_watermark: bool,
    /// By source.
    pushed: [u64; 3],
    /// The function need not be `Send`.
    _thread: PhantomData<*const ()>,
}

impl Harness {
    pub(crate) fn new(planned: Planned, holds_watermark: bool) -> Result<Harness> {
        let rig = Rig::new(planned, 0, Arc::new(|_, message| eprintln!("{message}")))?;
        Ok(Harness { rig, holds_watermark, pushed: [0; 3], _thread: PhantomData })
    }

    pub(crate) fn send(&mut self, input: &str, records: &[(Change, Value)]) -> Result<&mut Harness> {
        let source = self.rig.source(input).map_err(|_| anyhow!("the function has no `{input}`"))?;
        self.pushed[source] += 1;
        let chunk = self.rig.chunk(source, &format!("{input}, element"), records);
        let chunk = Chunk { first_line: self.pushed[source], holds_watermark: self.holds_watermark, ..chunk };
        self.rig.send(source, chunk).map(|()| self)
    }

    /// Gives the function an element of `input`.
    #[track_caller]
    pub fn push<M>(&mut self, element: impl Input<M>) -> &mut Harness {
        passed(self.send(FIRST, &[(Change::Insert, element.into_json())]))
    }

    /// Gives it an element of `second_input`.
    ///
    /// ```
    /// # use penstock_sdk::prelude::*;
    /// # use penstock_test::{Testable, json};
    /// # #[derive(Record)]
    /// # struct Part { n: i64 }
    /// #[derive(Function)]
    /// struct Signed;
    ///
    /// impl CoFlatMapFunction for Signed {
    ///     type Input1 = Part;
    ///     type Input2 = Part;
    ///     type Output = i64;
    ///
    ///     fn flat_map1(&self, credit: Part, cx: &mut Context<i64>) -> Result<()> {
    ///         cx.emit(credit.n);
    ///         Ok(())
    ///     }
    ///
    ///     fn flat_map2(&self, debit: Part, cx: &mut Context<i64>) -> Result<()> {
    ///         cx.emit(-debit.n);
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let mut test = Signed::test().start();
    /// assert_eq!(test.push2(json!({"n": 2})).push(json!({"n": 5})).output(), [-2, 5]);
    /// ```
    #[track_caller]
    pub fn push2<M>(&mut self, element: impl Input<M>) -> &mut Harness {
        passed(self.send(SECOND, &[(Change::Insert, element.into_json())]))
    }

    /// Inserts a row into its broadcast table.
    #[track_caller]
    pub fn broadcast<M>(&mut self, row: impl Input<M>) -> &mut Harness {
        passed(self.send(BROADCAST, &[(Change::Insert, row.into_json())]))
    }

    /// Changes a row of its broadcast table.
    ///
    /// ```
    /// # use penstock_sdk::prelude::*;
    /// # use penstock_test::{Testable, json};
    /// # #[derive(Record)]
    /// # struct User { name: String }
    /// #[derive(Function)]
    /// struct IsKnown {
    ///     users: BroadcastState<String, User>,
    /// }
    ///
    /// impl BroadcastProcessFunction for IsKnown {
    ///     type Input = User;
    ///     type Broadcast = User;
    ///     type Output = bool;
    ///
    ///     fn process_element(&self, user: User, cx: &mut Context<bool>) -> Result<()> {
    ///         let is_known = self.users.get(cx, &user.name).is_some();
    ///         cx.emit(is_known);
    ///         Ok(())
    ///     }
    ///
    ///     fn process_broadcast_element(&self, change: Change<User>, cx: &mut BroadcastContext<bool>) -> Result<()> {
    ///         self.users.apply(cx, change, |user| user.name.clone());
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let [old, new] = ["u1", "u2"].map(|name| json!({"name": name}));
    /// let mut test = IsKnown::test().start();
    /// test.broadcast(old.clone()).broadcast_update(old.clone(), new.clone());
    /// assert_eq!(test.push(old).push(new).output(), [false, true]);
    /// ```
    #[track_caller]
    pub fn broadcast_update<M, N>(&mut self, old: impl Input<M>, new: impl Input<N>) -> &mut Harness {
        passed(self.send(BROADCAST, &[(Change::Retract, old.into_json()), (Change::Update, new.into_json())]))
    }

    /// Deletes a row of its broadcast table.
    #[track_caller]
    pub fn broadcast_delete<M>(&mut self, row: impl Input<M>) -> &mut Harness {
        passed(self.send(BROADCAST, &[(Change::Delete, row.into_json())]))
    }

    /// Moves the watermark of every input to `time`, which fires the timers and windows that are due.
    #[track_caller]
    pub fn advance_watermark(&mut self, time: i64) -> &mut Harness {
        passed(self.rig.advance_watermark(time).map(|()| self))
    }

    /// Moves the wall clock to `time`, which fires timers and expires state.
    #[track_caller]
    pub fn advance_clock(&mut self, time: i64) -> &mut Harness {
        passed(self.rig.advance_clock(time).map(|()| self))
    }

    /// Ends the input, which fires all timers and windows.
    #[track_caller]
    pub fn end(&mut self) -> &mut Harness {
        passed(self.rig.end().map(|()| self))
    }

    /// Goes on in a fresh instance, from a checkpoint. Lookups that wait are asked again, and counters start again.
    #[track_caller]
    pub fn restart(&mut self) -> &mut Harness {
        passed(self.rig.restart(self.rig.planned.clone(), |_, stored| Ok(stored.to_vec())).map(|()| self))
    }

    /// The queries that wait for an answer, oldest first.
    #[track_caller]
    pub fn queries(&mut self) -> Vec<Value> {
        let mut queries = Vec::new();
        passed(self.rig.answer(|_, ty, query| as_json(query, ty).map(|query| queries.push(query)).map(|()| None)));
        queries
    }

    #[track_caller]
    fn settle(&mut self, query: Value, outcome: Outcome) -> &mut Harness {
        let mut outcome = Some(outcome);
        passed(self.rig.answer(|_, ty, asked| Ok(if as_json(asked, ty)? == query { outcome.take() } else { None })));
        assert!(outcome.is_none(), "the query {query} does not wait; these do: {}", json!(self.queries()));
        self
    }

    /// Answers the oldest waiting request for `query`.
    #[track_caller]
    pub fn answer<M, N>(
        &mut self,
        query: impl Input<M>,
        rows: impl IntoIterator<Item = impl Input<N>>,
    ) -> &mut Harness {
        let lines: String = rows.into_iter().map(|row| format!("{}\n", row.into_json())).collect();
        self.settle(query.into_json(), Outcome::Rows(lines.into()))
    }

    /// Answers it with no rows.
    #[track_caller]
    pub fn answer_nothing<M>(&mut self, query: impl Input<M>) -> &mut Harness {
        self.settle(query.into_json(), Outcome::Rows(Vec::new()))
    }

    /// Lets it time out.
    #[track_caller]
    pub fn time_out<M>(&mut self, query: impl Input<M>) -> &mut Harness {
        self.settle(query.into_json(), Outcome::TimedOut)
    }

    /// Lets it fail.
    #[track_caller]
    pub fn fail<M>(&mut self, query: impl Input<M>, message: &str) -> &mut Harness {
        self.settle(query.into_json(), Outcome::Failed(message.to_owned()))
    }

    /// Takes what has come to the main output, as a JSON sink would write it.
    #[track_caller]
    pub fn output(&mut self) -> Vec<Value> {
        passed(self.rig.take(OPERATOR))
    }

    /// Takes the same, as records.
    #[track_caller]
    pub fn output_as<T: Record>(&mut self) -> Vec<T> {
        let read = |record: Value| {
            let mut row = Vec::new();
            Decoder::new(&Format::Json.into(), &T::schema())?.decode(record.to_string().as_bytes(), &mut row)?;
            Ok(decode(&row))
        };
        passed(self.output().into_iter().map(read).collect())
    }

    /// Takes what has come to a side output, which may be a window's `late` or the dead letters' `errors`.
    #[track_caller]
    pub fn side_output(&mut self, name: &str) -> Vec<Value> {
        passed(self.rig.take(&format!("{OPERATOR}.{name}")))
    }

    /// A counter's sum.
    #[track_caller]
    pub fn counter(&self, name: &str) -> u64 {
        passed(self.rig.counter(0, name))
    }

    fn of_key(&mut self, key: Value) -> Result<KeyState> {
        self.rig.state(0, Some(&key.as_str().map_or_else(|| key.to_string(), str::to_owned)))
    }

    fn named(&self, mut found: KeyState, name: &str) -> Result<Value> {
        let states = &self.rig.plan().operators[0].function.states;
        let hint = || suggestion(name, states.iter().map(|state| state.name.as_str()));
        let state = states.iter().find(|state| state.name == name);
        let state = state.with_context(|| format!("there is no state `{name}`; {}", hint()))?;
        Ok(found.states.remove(name).unwrap_or(if matches!(state.holds, Holds::Value(_)) {
            Value::Null
        } else {
            json!([])
        }))
    }

    /// One state of a key: a value or null, a list's items, or a map's entries as `{"key", "value"}`.
    #[track_caller]
    pub fn state<M>(&mut self, key: impl Input<M>, name: &str) -> Value {
        passed(self.of_key(key.into_json()).and_then(|found| self.named(found, name)))
    }

    /// The entries of a broadcast state, as `{"key", "value"}`.
    #[track_caller]
    pub fn broadcast_state(&mut self, name: &str) -> Value {
        passed(self.rig.state(0, None).and_then(|found| self.named(found, name)))
    }

    /// A key's timers, as `{"clock", "time"}`.
    #[track_caller]
    pub fn timers<M>(&mut self, key: impl Input<M>) -> Vec<Value> {
        passed(self.of_key(key.into_json())).timers
    }

    /// A key's open windows, as `{"start", "end", "value"}`.
    #[track_caller]
    pub fn windows<M>(&mut self, key: impl Input<M>) -> Vec<Value> {
        passed(self.of_key(key.into_json())).windows()
    }
}
