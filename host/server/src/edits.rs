//! The changes that can be asked of a job, each as an edit of its definition.

use std::sync::Arc;

use penstock_core::limits::PARALLELISM;
use penstock_job::Definition;
use penstock_protocol::requests::Swap;
use penstock_protocol::views::{self, Changed};
use penstock_protocol::{Kind, Outcome};
use serde_json::{Value, json};

use crate::change::Options;
use crate::job::{Job, Turn};
use crate::revision::{Cause, Revision};

pub(crate) fn check_parallelism(parallelism: usize) -> Outcome<usize> {
    let wrong = || Kind::Invalid.because(format!("`parallelism` must be from 1 to {PARALLELISM}"));
    (1..=PARALLELISM as usize).contains(&parallelism).then_some(parallelism).ok_or_else(wrong)
}

fn as_toml(what: &str, value: &Value) -> Outcome<String> {
    let value = toml::Value::try_from(value).map_err(|error| Kind::Invalid.because(format!("`{what}`: {error}")))?;
    Ok(value.to_string())
}

impl Job {
    pub(crate) fn swapped(&self, operator: &str, swap: &Swap) -> Outcome<Definition> {
        let mut definition = self.check_operator(operator)?.definition.clone();
        if swap.component.is_none() && swap.function.is_none() && swap.params.is_empty() {
            return Err(Kind::Invalid.because("expected a `component`, a `function` or `params`"));
        }
        for (key, value) in [("component", &swap.component), ("function", &swap.function)] {
            let Some(value) = value else { continue };
            definition.set(&format!("{operator}.{key}"), &as_toml(key, &json!(value))?);
        }
        if !swap.params.is_empty() {
            let mut params =
                definition.json()?["operator"][operator]["params"].as_object().cloned().unwrap_or_default();
            params.extend(swap.params.clone());
            params.retain(|_, value| !value.is_null());
            definition.set(&format!("{operator}.params"), &as_toml("params", &params.into())?);
        }
        Ok(definition)
    }

    pub async fn swap(self: &Arc<Job>, operator: String, swap: Swap, options: Options) -> Outcome<Changed> {
        self.in_turn(move |job, turn| {
            Box::pin(async move {
                // Parameters go by name alone, since a value may be private.
                let function = swap.function.iter().map(|name| format!("{operator}.function = {name}"));
                let keys: Vec<_> =
                    function.chain(swap.params.keys().map(|name| format!("{operator}.params.{name}"))).collect();
                let detail = (!keys.is_empty()).then(|| keys.join(", "));
                job.change(turn, job.swapped(&operator, &swap)?, (Cause::Swap, detail), false, &options).await
            })
        })
        .await
    }

    pub async fn rescale(self: &Arc<Job>, parallelism: usize, options: Options) -> Outcome<Changed> {
        let parallelism = Some(check_parallelism(parallelism)?);
        self.in_turn(move |job, turn| {
            Box::pin(async move {
                let definition = Definition { parallelism, ..job.revision()?.definition.clone() };
                job.change(turn, definition, (Cause::Rescale, None), false, &options).await
            })
        })
        .await
    }

    async fn revisions(&self) -> Outcome<Vec<Revision>> {
        Ok(self.catalog.revisions(&self.id, 1, self.revision()?.number).await?)
    }

    /// The latest first.
    pub async fn history(&self) -> Outcome<Vec<views::Revision>> {
        Ok(self.revisions().await?.iter().map(Revision::view).collect())
    }

    pub async fn rollback(self: &Arc<Job>, to: Option<u64>, options: Options) -> Outcome<Changed> {
        self.in_turn(move |job, turn| {
            Box::pin(async move {
                let last_change = job.revisions().await?.into_iter().find(|it| it.cause != Cause::Rescale);
                if let Some(last) =
                    last_change.as_ref().filter(|it| to.is_none() && it.cause == Cause::AutomaticRollback)
                {
                    let failed = last.number - 1;
                    return Err(Kind::Conflict.because(format!(
                        "revision {failed} failed and has been rolled back; name a revision with `--to`"
                    )));
                }
                let to = to.or(last_change.map(|it| it.number - 1).filter(|to| *to > 0));
                let to = to.ok_or_else(|| Kind::Conflict.because(format!("`{}` has no earlier revision", job.name)))?;
                job.return_to(turn, to, Cause::Rollback, format!("to revision {to}"), &options).await
            })
        })
        .await
    }

    /// The parallelism stays.
    pub(crate) async fn return_to(
        self: &Arc<Job>,
        turn: &mut Turn,
        number: u64,
        cause: Cause,
        detail: String,
        options: &Options,
    ) -> Outcome<Changed> {
        let found = self.revisions().await?.into_iter().find(|revision| revision.number == number);
        let found = found.ok_or_else(|| Kind::NotFound.because(format!("the history has no revision {number}")))?;
        let definition = Definition { parallelism: self.revision()?.definition.parallelism, ..found.definition };
        self.change(turn, definition, (cause, Some(detail)), false, options).await
    }
}
