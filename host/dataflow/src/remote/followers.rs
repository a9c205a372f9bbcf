//! A leader's followers, from their first plan to each swap. A job in one process has none.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Result, bail};
use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::Mutex;
use penstock_core::plan::Plan;
use penstock_core::recovery::Misfit;
use penstock_core::schema::Schema;

use super::attend::Attendant;
use super::line::Line;
use super::messages::Order;
use crate::control::Control;
use crate::crew::{Crew, Seating, lost};
use crate::network::Listener;
use crate::stage::Seat;
use crate::writer::Delivery;

/// For a follower to compile its components, and to open the checkpoint.
const OPENING: Duration = Duration::from_secs(600);

pub struct Followers {
    pub crew: Option<Crew>,
    pub seating: Seating,
    all: Vec<Follower>,
}

struct Follower {
    line: Line,
    answers: Receiver<Option<String>>,
    /// Goes to the thread that listens, so that `answers` ends with that.
    answering: Mutex<Option<Sender<Option<String>>>>,
}

impl Followers {
    /// They plan while the leader opens its state and connectors.
    pub fn greet(crew: Option<Crew>, plan: &Plan) -> Result<Followers> {
        let mut all = Vec::new();
        for (socket, name) in crew.iter().flat_map(|crew| crew.lines.iter().zip(&crew.names[1..])) {
            let (line, (answering, answers)) = (Line::new(socket, name)?, unbounded());
            line.expect_within(OPENING)?;
            line.say(&plan.recipe);
            all.push(Follower { line, answers, answering: Mutex::new(Some(answering)) });
        }
        Ok(Followers { seating: Seating::new(plan.parallelism, crew.as_ref()), crew, all })
    }

    pub fn await_plans(&self) -> Result<()> {
        self.all.iter().try_for_each(|follower| follower.line.hear())
    }

    pub fn start(&self, writer: &str) {
        self.all.iter().for_each(|follower| follower.line.say(&writer));
    }

    /// Starts two threads for each, which end once it has finished the last tick.
    pub fn attend<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        seat: &Seat,
        writers: Vec<Sender<Delivery>>,
    ) -> Result<Vec<Listener>> {
        let (Some(crew), mut listeners) = (&self.crew, Vec::new()) else { return Ok(Vec::new()) };
        for (process, Follower { line, answering, .. }) in (1..).zip(&self.all) {
            let attendant = Arc::new(Attendant::new(line, seat.clone(), self.seating.subtasks_of(process)));
            let ((sender, ticks), speaker) = (unbounded(), attendant.clone());
            let (writers, answers) = (writers.clone(), answering.lock().take());
            let named = |name: &str| thread::Builder::new().name(format!("{name} {process}"));
            named("hear").spawn_scoped(scope, move || attendant.listen(&writers, answers, crew.patience))?;
            let speaking = named("tell").spawn_scoped(scope, move || speaker.speak(&ticks))?;
            listeners.push((sender, speaking.thread().clone()));
        }
        Ok(listeners)
    }

    /// They would wait for ever for the workers that have gone.
    pub fn abandon_if_aborted(&self, control: &Control) {
        self.all.iter().filter(|_| control.aborted.load(SeqCst)).for_each(|follower| follower.line.cut());
    }

    /// Has all prepare for a swap, while the leader does its `own` part.
    pub fn prepare<T>(
        &self,
        recipe: Vec<u8>,
        schemas: Vec<Schema>,
        is_forced: bool,
        own: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let order = Order::Prepare { recipe, schemas, is_forced };
        self.all.iter().for_each(|follower| follower.line.say(&order));
        let (own, answers) = (own(), Vec::from_iter(self.all.iter().map(|it| (&it.line.name, it.answers.recv()))));
        for (name, answer) in answers.into_iter().filter(|_| own.is_ok()) {
            if let Some(cause) = answer.map_err(|_| lost(name))? {
                bail!(Misfit(format!("on the node {name}: {cause}")));
            }
        }
        own
    }
}
