//! Carries a test out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use penstock_core::batch::Change;
use penstock_core::connector::Url;
use penstock_core::function::Component;
use penstock_core::text::suggestion;
use penstock_job::Definition;
use penstock_rig::{Outcome, Planned, Rig};
use penstock_state::shown::as_json;
use serde_json::Value;

use crate::compare::{canonical, describes, difference};
use crate::fresh::Forgetful;
use crate::script::{Action, Records, Time};
use crate::sources::redirected;
use crate::{Log, Script, Tester};

const FORGETS: &str = "it passes, but not with a fresh instance for each record. The function keeps something in its own \
    memory, which a swap or a restart would erase, or it is random. Keep what must last in state";

struct Run<'a> {
    tester: &'a Tester<'a>,
    script: &'a Script,
    is_forgetful: bool,
    job: Definition,
    rig: Rig,
    watermark: i64,
    /// Each with its lookup and query. Later ones come first.
    answers: Vec<(&'a str, Value, &'a Outcome)>,
    /// By sink or stream: all that an `expect` has taken.
    expected: BTreeMap<&'a str, Vec<Value>>,
}

impl Tester<'_> {
    pub(crate) fn plan(&self, job: &Definition, is_forgetful: bool) -> Result<Planned> {
        let load = |url: &Url| {
            let component = self.resources.component(url)?;
            Ok(if is_forgetful { Arc::new(Forgetful(component)) as Arc<dyn Component> } else { component })
        };
        Ok(penstock_rig::plan(job, self.resources.secrets(), &load)?)
    }

    /// Fails with an `Invalid` if the job is wrong, and otherwise with what the test has found.
    pub fn test(&self, script: &Script, log: Log) -> Result<()> {
        let usual = Run::new(self, script, false, log)?.finish()?;
        let fresh = Run::new(self, script, true, Arc::new(|_, _| {})).and_then(Run::finish);
        let fresh = fresh.map_err(|error| anyhow!("{FORGETS}.\n{error:#}"))?;
        for ((name, usual), fresh) in usual.iter().zip(fresh.values()) {
            if let Some(lines) = difference(usual, fresh) {
                bail!("{FORGETS}.\n`{name}` differs (- one instance, + fresh ones):\n{lines}");
            }
        }
        Ok(())
    }
}

fn check(what: &str, expected: &[Value], found: &[Value]) -> Result<()> {
    difference(expected, found).map_or(Ok(()), |lines| Err(anyhow!("{what} differs (- expected, + found):\n{lines}")))
}

impl Time {
    fn after(&self, last: i64) -> i64 {
        match self {
            Time::At(time) => *time,
            Time::After(length) => last.saturating_add(*length),
        }
    }
}

impl<'a> Run<'a> {
    fn new(tester: &'a Tester<'a>, script: &'a Script, is_forgetful: bool, log: Log) -> Result<Run<'a>> {
        let (job, rig) = (script.job.clone(), Rig::new(tester.plan(&script.job, is_forgetful)?, 0, log)?);
        Ok(Run { tester, script, is_forgetful, job, rig, watermark: 0, answers: Vec::new(), expected: BTreeMap::new() })
    }

    /// Returns all that came of it, by sink or stream.
    fn finish(mut self) -> Result<BTreeMap<String, Vec<Value>>> {
        let (label, mut unanswered) = (&self.script.label, None);
        for (line, action) in &self.script.actions {
            unanswered = self
                .act(action, *line)
                .and_then(|()| self.answer())
                .with_context(|| format!("{label}, line {line}"))?;
        }
        if let Some((lookup, query)) = unanswered {
            bail!("{label}: `{lookup}` was asked {query}, which no step answers");
        }
        let plan = self.rig.plan();
        let is_watched = |from| {
            let readers = plan.edges.iter().filter(|edge| edge.from == from).filter_map(|edge| edge.sink());
            let mut names = readers.map(|sink| plan.sinks[sink].name.clone()).chain([plan.stream_name(from)]);
            names.any(|name| self.expected.contains_key(name.as_str()))
        };
        let letters = plan.streams().filter(|from| !is_watched(*from)).map(|from| plan.stream_name(from));
        let letters: BTreeSet<_> = letters.filter(|name| name.ends_with(".errors")).collect();
        let mut all = std::mem::take(self.rig.untaken());
        for (name, records) in &mut all {
            if self.expected.contains_key(name.as_str()) || letters.contains(name) {
                check(&format!("{label}: at the end, `{name}`"), &[], records)?;
            }
            records.splice(..0, self.expected.remove(name.as_str()).unwrap_or_default());
        }
        Ok(all)
    }

    fn act(&mut self, action: &'a Action, line: usize) -> Result<()> {
        let (folder, tester) = (&self.script.folder, self.tester);
        let as_change = |change: Change| move |record: &Value| (change, record.clone());
        match action {
            Action::Send(name, Records::File(url)) => {
                let source = self.rig.source(name)?;
                tester.read(redirected(&self.rig.planned.sources[source], folder, url), false, |chunk| {
                    self.rig.send(source, chunk)
                })
            }
            Action::Send(name, Records::Inline(all)) => {
                self.send(name, line, all.iter().map(as_change(Change::Insert)))
            }
            Action::Delete(name, rows) => self.send(name, line, rows.iter().map(as_change(Change::Delete))),
            Action::Update(name, pairs) => {
                let both =
                    |(old, new): &(Value, Value)| [(Change::Retract, old.clone()), (Change::Update, new.clone())];
                self.send(name, line, pairs.iter().flat_map(both))
            }
            Action::Answer(name, answers) => {
                let known = || self.rig.planned.lookups.iter().map(|lookup| lookup.name.as_str());
                ensure!(known().any(|it| it == name), "there is no lookup `{name}`; {}", suggestion(name, known()));
                self.answers
                    .splice(..0, answers.iter().map(|(query, outcome)| (name.as_str(), canonical(query), outcome)));
                Ok(())
            }
            Action::Clock(time) => self.rig.advance_clock(time.after(self.rig.now())),
            Action::Watermark(time) => {
                self.watermark = time.after(self.watermark.max(self.rig.watermark()));
                self.rig.advance_watermark(self.watermark)
            }
            Action::Restart(overrides) => {
                self.job.overrides.extend_from_slice(overrides);
                let planned = tester.plan(&self.job, self.is_forgetful)?;
                self.rig.restart(planned.clone(), |old, stored| tester.refit(old, stored, &planned.plan))
            }
            Action::End => self.rig.end(),
            Action::Expect(name, records) => {
                let found = self.rig.take(name)?;
                let expected = match records {
                    Records::Inline(expected) => expected.clone(),
                    Records::File(url) => tester.json_lines(folder, url)?,
                };
                let shown = found.iter().enumerate().map(|(index, record)| match expected.get(index) {
                    Some(wanted) if self.has_letters(name) && describes(wanted, record) => wanted.clone(),
                    _ => record.clone(),
                });
                check(&format!("`{name}`"), &expected, &Vec::from_iter(shown))?;
                self.expected.entry(name).or_default().extend(found);
                Ok(())
            }
            Action::State { operator, key, expected } => {
                let index = self.rig.operator(operator)?;
                let found = self.rig.state(index, Some(key))?;
                let found = if self.rig.plan().operators[index].window.is_some() {
                    found.windows().into()
                } else {
                    found.states.into()
                };
                check(&format!("the state of `{key}` in `{operator}`"), std::slice::from_ref(expected), &[found])
            }
        }
    }

    /// Whether a sink or stream gets dead letters.
    fn has_letters(&self, name: &str) -> bool {
        let plan = self.rig.plan();
        let feeds = plan.edges.iter().filter(|edge| edge.sink().is_some_and(|sink| plan.sinks[sink].name == name));
        feeds.map(|edge| plan.stream_name(edge.from)).chain([name.to_owned()]).any(|stream| stream.ends_with(".errors"))
    }

    fn send(&mut self, name: &str, line: usize, records: impl Iterator<Item = (Change, Value)>) -> Result<()> {
        let source = self.rig.source(name)?;
        self.rig.send(source, self.rig.chunk(source, &format!("line {line}, record"), &Vec::from_iter(records)))
    }

    /// Returns a query that still waits, with its lookup.
    fn answer(&mut self) -> Result<Option<(String, Value)>> {
        let (plan, answers, mut unanswered) = (self.rig.planned.plan.clone(), &self.answers, None);
        self.rig.answer(|operator, ty, query| {
            let lookup = plan.operators[operator].lookup.as_ref().map_or("", |lookup| &lookup.name);
            let query = canonical(&as_json(query, ty)?);
            let found = answers.iter().find(|(name, known, _)| *name == lookup && *known == query);
            unanswered = unanswered.take().or(found.is_none().then(|| (lookup.to_owned(), query)));
            Ok(found.map(|(.., outcome)| (*outcome).clone()))
        })?;
        Ok(unanswered)
    }
}
