//! A job's shadow run. It lives in the job's process, and ends with that or with any change of the job.

use std::sync::Arc;

use penstock_protocol::messages::Request;
use penstock_protocol::requests::Swap;
use penstock_protocol::views::{Changed, ShadowReport};
use penstock_protocol::{Fault, Kind, Outcome};

use crate::change::Options;
use crate::job::Job;
use crate::lifecycle::refusal;
use crate::revision::{Cause, Revision};

pub(crate) struct Candidate {
    operator: String,
    revision: Revision,
}

fn no_shadow(operator: &str) -> Fault {
    Kind::NotFound.because(format!("`{operator}` has no shadow run; one ends when its job changes or restarts"))
}

impl Job {
    /// It replaces any other of the job.
    pub async fn start_shadow(
        self: &Arc<Job>,
        operator: String,
        swap: Swap,
        sample: Option<f64>,
    ) -> Outcome<ShadowReport> {
        if sample.is_some_and(|share| !(share > 0.0 && share <= 1.0)) {
            return Err(Kind::Invalid.because("`sample` must be more than 0, and at most 1"));
        }
        self.in_turn(move |job, _| {
            Box::pin(async move {
                let revision = Revision::new(&job.base, 0, job.swapped(&operator, &swap)?, Cause::Swap).await?;
                let not_running = || Kind::Conflict.because(format!("`{}` is not running", job.name));
                let (process, draft) = (job.running_process().ok_or_else(not_running)?, revision.draft(&[]));
                job.catch_up().await;
                let started = process.ask::<()>(Request::Shadow { draft, operator: operator.clone(), sample }).await;
                started.ok_or_else(not_running)?.map_err(|fault| {
                    match (fault.kind, job.base.mask(&fault.message)) {
                        (Kind::NeedsRestart | Kind::Unsettled, cause) => {
                            Kind::Conflict.because(format!("it cannot run beside the live version: {cause}"))
                        }
                        (kind, cause) => refusal(kind.because(cause)),
                    }
                })?;
                let pinned = &revision.components[&operator];
                job.catalog.set_shadow(&job.id, &[(&pinned.name, pinned.version)]).await?;
                job.shown.lock().shadow = Some(Arc::new(Candidate { operator: operator.clone(), revision }));
                job.shadow_report(&operator).await
            })
        })
        .await
    }

    fn candidate(&self, operator: &str) -> Outcome<Arc<Candidate>> {
        self.check_operator(operator)?;
        self.shown.lock().shadow.clone().filter(|it| it.operator == operator).ok_or_else(|| no_shadow(operator))
    }

    pub async fn shadow_report(&self, operator: &str) -> Outcome<ShadowReport> {
        let component = self.candidate(operator)?.revision.components[operator].reference();
        let asked = async { self.running_process()?.ask::<Option<ShadowReport>>(Request::ShadowReport).await?.ok()? };
        let mut report = asked.await.ok_or_else(|| no_shadow(operator))?;
        for example in &mut report.examples {
            let effects = [&mut example.live, &mut example.candidate].into_iter().flat_map(|effect| {
                effect.error = effect.error.as_ref().map(|error| self.base.mask(error));
                &mut effect.emitted
            });
            effects.chain([&mut example.input]).chain(&mut example.key).for_each(|value| self.base.mask_json(value));
        }
        Ok(ShadowReport { component, ended: report.ended.as_ref().map(|cause| self.base.mask(cause)), ..report })
    }

    pub async fn promote_shadow(self: &Arc<Job>, operator: String, options: Options) -> Outcome<Changed> {
        self.in_turn(move |job, turn| {
            Box::pin(async move {
                let definition = job.candidate(&operator)?.revision.definition.clone();
                job.change(turn, definition, (Cause::Swap, Some("after a shadow run".to_owned())), false, &options)
                    .await
            })
        })
        .await
    }

    pub async fn discard_shadow(self: &Arc<Job>, operator: String) -> Outcome<()> {
        self.in_turn(move |job, _| {
            Box::pin(async move {
                job.candidate(&operator)?;
                job.end_shadow().await;
                Ok(())
            })
        })
        .await
    }

    pub(crate) async fn end_shadow(&self) {
        if self.shown.lock().shadow.take().is_none() {
            return;
        }
        if let Some(process) = self.running_process() {
            process.ask::<serde_json::Value>(Request::EndShadow).await;
        }
        // If this fails, the next start of the server lets the component go.
        _ = self.catalog.set_shadow(&self.id, &[]).await;
    }
}
