//! One job in a server's process: runs it, and does what the server asks meanwhile.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::{Error, Result};
use parking_lot::Mutex;
use penstock_checkpoint::{Place, Resume, Store};
use penstock_core::function::Level;
use penstock_core::plan::Plan;
use penstock_core::recovery::Checkpoints;
use penstock_dataflow::{CHECKPOINT_EVERY, Checkpointing, Crew, Ending, Job, Leave, Shadow};
use penstock_protocol::line::Mouth;
use penstock_protocol::messages::{Draft, FromProcess, JobOrder, Planned, Purpose, Request};
use penstock_protocol::{Kind, Outcome, views};
use serde_json::{Value, json};

use crate::inbox::Inbox;
use crate::planning::Planner;
use crate::{Host, reports};

const LOG_LINES_PER_SECOND: u64 = 1000;

pub struct Session {
    planner: Planner,
    order: JobOrder,
    mouth: Mouth,
    pub inbox: Arc<Inbox>,
    job: OnceLock<Job>,
    is_stopping: AtomicBool,
    watched: Mutex<Vec<String>>,
    shadow: Mutex<Option<Shadow>>,
}

/// A function that logs for every record must not bury the server.
fn limited_log(mouth: Mouth) -> impl Fn(Level, &str) + Send + Sync {
    let (started, second, lines) = (Instant::now(), AtomicU64::new(0), AtomicU64::new(0));
    move |level, message| {
        let now = started.elapsed().as_secs();
        if second.swap(now, SeqCst) != now {
            lines.store(0, SeqCst);
        }
        let level = [views::Level::Debug, views::Level::Info, views::Level::Warn, views::Level::Error][level as usize];
        match lines.fetch_add(1, SeqCst) {
            ..LOG_LINES_PER_SECOND => mouth.say(&FromProcess::Log(level, message.to_owned())),
            LOG_LINES_PER_SECOND => {
                let message = format!("more than {LOG_LINES_PER_SECOND} lines in this second; the rest are left out");
                mouth.say(&FromProcess::Log(views::Level::Warn, message));
            }
            _ => {}
        }
    }
}

impl Session {
    pub fn new(host: Host, order: JobOrder, mouth: Mouth) -> Session {
        let inbox = Arc::new(Inbox::new(mouth.clone(), order.id.clone()));
        let planner = Planner::new(host, order.setting.clone(), Some(inbox.clone()));
        let (job, is_stopping, watched, shadow) = Default::default();
        Session { planner, order, mouth, inbox, job, is_stopping, watched, shadow }
    }

    fn plan(&self, draft: &Draft) -> Outcome<(Plan, Planned)> {
        let mut draft = draft.clone();
        draft.definition.parallelism = penstock_job::parallelism(&draft.definition).or(self.order.cores);
        let (plan, file_user) = self.planner.plan(&draft)?;
        let planned = reports::planned(&plan, &self.inbox.time_formats.lock(), file_user);
        let recipe =
            self.order.crew.as_ref().map(|_| self.planner.recipe(draft, &plan)).transpose()?.unwrap_or_default();
        Ok((Plan { name: self.order.name.clone(), recipe, ..plan }, planned))
    }

    pub fn carry_out(&self, crew: Option<Crew>) -> Outcome<Value> {
        let JobOrder { draft, savepoint, purpose, tenure, .. } = &self.order;
        let (plan, planned) = self.plan(draft)?;
        self.mouth.say(&FromProcess::Planned(planned));
        let savepoint = savepoint.as_ref().map(|url| Place::new(url, self.planner.host.runtime())).transpose()?;
        let resume = Resume {
            place: self.planner.place()?,
            savepoint,
            may_drop: draft.drop_state.clone(),
            tenure: tenure.clone(),
        };
        Ok(match purpose {
            Purpose::Check => resume.check(&plan).map(|()| Value::Null)?,
            Purpose::Settle => Store::open(&resume, &plan)?.begin().map(|()| Value::Null)?,
            Purpose::Run => json!(self.run(plan, resume, crew)? == Ending::Finished),
        })
    }

    fn run(&self, plan: Plan, resume: Resume, crew: Option<Crew>) -> Result<Ending> {
        let (memory, every) = (self.planner.memory(&plan), plan.checkpoint_every);
        let log = Box::new(limited_log(self.mouth.clone()));
        let job = self.job.get_or_init(|| Job::new(plan, memory, log).leading(crew));
        self.update_taps(&self.watched.lock());
        if self.is_stopping.load(SeqCst) {
            job.stop();
        }
        let (resume, has_begun) = (Mutex::new(resume), AtomicBool::new(false));
        let open = |plan: &Plan| -> Result<Arc<dyn Checkpoints>> { Ok(Arc::new(Store::open(&resume.lock(), plan)?)) };
        let begun = || {
            // A savepoint, and leave to drop state, are for one start.
            let mut resume = resume.lock();
            (resume.savepoint, resume.may_drop) = (None, Vec::new());
            has_begun.store(true, SeqCst);
            self.mouth.say(&FromProcess::Begun);
        };
        // Somebody may be waiting to hear how the first start went. In a cluster, each attempt has processes of its own.
        let retry = |error: &Error, _| {
            *self.shadow.lock() = None;
            (has_begun.load(SeqCst) && self.order.tenure.is_none())
                .then(|| self.mouth.say(&FromProcess::Retrying(format!("{error:#}"))))
                .is_some()
        };
        let ending = job.run(Some(Checkpointing {
            every: every.unwrap_or(CHECKPOINT_EVERY),
            open: &open,
            begun: &begun,
            retry: &retry,
        }));
        self.mouth.say(&FromProcess::LastStats(reports::stats(job)));
        ending
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.job.get().inspect(|job| job.stop());
    }

    pub fn watch(&self, streams: Vec<String>) {
        let mut watched = self.watched.lock();
        *watched = streams;
        self.update_taps(&watched);
    }

    fn update_taps(&self, streams: &[String]) {
        let mouth = self.mouth.clone();
        let hear = move |stream: &str, record| mouth.say(&FromProcess::Sample { stream: stream.to_owned(), record });
        self.job.get().inspect(|job| job.taps().watch(streams.to_vec(), Box::new(hear)));
    }

    pub fn answer(&self, request: Request) -> Outcome<Value> {
        let job = self.job.get().ok_or_else(|| Kind::NeedsRestart.because("the job is not running"))?;
        Ok(match request {
            Request::Stats => json!(reports::stats(job)),
            Request::Load { operator } => json!(reports::load(job, &operator)),
            Request::Commit => job.commit().map(|()| Value::Null)?,
            Request::Swap { draft, force, is_dry } => {
                let ((plan, planned), leave) = (self.plan(&draft)?, Leave { drop_state: draft.drop_state, force });
                if is_dry { job.check_swap(plan, &leave) } else { job.swap(plan, &leave) }?;
                json!(planned)
            }
            Request::Shadow { draft, operator, sample } => {
                let (plan, _) = self.plan(&draft)?;
                let index = plan.operators.iter().position(|it| it.name == operator);
                let index = index.ok_or_else(|| Kind::NotFound.because("there is no such operator"))?;
                let shadow = job.shadow(plan, index, sample)?;
                *self.shadow.lock() = Some(shadow);
                Value::Null
            }
            Request::ShadowReport => json!(self.shadow.lock().as_ref().map(|it| reports::shadow(it.report()))),
            Request::EndShadow => {
                *self.shadow.lock() = None;
                Value::Null
            }
        })
    }
}
