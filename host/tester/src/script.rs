//! A test file.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use penstock_formats::parse_instant;
use penstock_job::Definition;
use penstock_rig::Outcome;
use serde::Deserialize;
use serde_json::Value as Json;
use toml::{Spanned, Value};

type ByName<T> = BTreeMap<Spanned<String>, T>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    job: Option<PathBuf>,
    #[serde(default)]
    set: Vec<String>,
    step: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Step {
    send: ByName<Value>,
    update: ByName<Vec<Update>>,
    delete: ByName<Vec<Value>>,
    answer: ByName<Vec<Answer>>,
    clock: Option<Spanned<Value>>,
    watermark: Option<Spanned<Value>>,
    restart: Option<Spanned<bool>>,
    swap: Option<Spanned<Vec<String>>>,
    end: Option<Spanned<bool>>,
    expect: ByName<Value>,
    state: ByName<ByName<Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Update {
    old: Value,
    new: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    query: Value,
    rows: Option<Vec<Value>>,
    timeout: Option<bool>,
    error: Option<String>,
}

pub enum Records {
    Inline(Vec<Json>),
    /// A path or URL, from the test's folder.
    File(String),
}

pub enum Time {
    At(i64),
    After(i64),
}

pub enum Action {
    Send(String, Records),
    /// Old rows with their new ones.
    Update(String, Vec<(Json, Json)>),
    Delete(String, Vec<Json>),
    /// By query.
    Answer(String, Vec<(Json, Outcome)>),
    Clock(Time),
    Watermark(Time),
    /// With overrides, it is a swap.
    Restart(Vec<String>),
    End,
    Expect(String, Records),
    State {
        operator: String,
        key: String,
        expected: Json,
    },
}

pub struct Script {
    pub(crate) label: String,
    pub(crate) folder: PathBuf,
    pub(crate) job: Definition,
    /// In the order written, each with its line.
    pub(crate) actions: Vec<(usize, Action)>,
}

fn json(value: Value) -> Json {
    match value {
        Value::String(text) => text.into(),
        Value::Integer(number) => number.into(),
        Value::Float(number) => number.into(),
        Value::Boolean(flag) => flag.into(),
        Value::Datetime(time) => time.to_string().into(),
        Value::Array(items) => items.into_iter().map(json).collect(),
        Value::Table(entries) => entries.into_iter().map(|(key, value)| (key, json(value))).collect(),
    }
}

fn records(value: Value) -> Result<Records> {
    Ok(match json(value) {
        Json::Array(records) => Records::Inline(records),
        Json::String(lines) => {
            let records = serde_json::Deserializer::from_str(&lines).into_iter().collect::<Result<_, _>>();
            Records::Inline(records.context("the text is not JSON Lines; for a file, write `{ file = \"PATH\" }`")?)
        }
        Json::Object(only) if only.len() == 1 && only.get("file").is_some_and(Json::is_string) => {
            Records::File(only["file"].as_str().unwrap_or_default().to_owned())
        }
        _ => bail!(
            "expected a list of records, JSON Lines as text, or `{{ file = \"PATH\" }}`; a name with a dot needs quotes"
        ),
    })
}

fn time(value: Value) -> Result<Time> {
    let time = match json(value) {
        Json::String(text) => match text.strip_prefix('+') {
            Some(length) => {
                humantime::parse_duration(length).ok().and_then(|it| it.as_millis().try_into().ok()).map(Time::After)
            }
            None => parse_instant(&text).ok().map(Time::At),
        },
        number => number.as_i64().map(Time::At),
    };
    time.context("expected milliseconds, a time such as 2025-01-31T10:00:00Z, or a length such as \"+10s\"")
}

fn outcome(Answer { query, rows, timeout, error }: Answer) -> Result<(Json, Outcome)> {
    let outcome = match (rows, timeout, error) {
        (Some(rows), None, None) => {
            Outcome::Rows(rows.into_iter().flat_map(|row| format!("{}\n", json(row)).into_bytes()).collect())
        }
        (None, Some(true), None) => Outcome::TimedOut,
        (None, None, Some(message)) => Outcome::Failed(message),
        _ => bail!("an answer has one of `rows`, `timeout = true` and `error`"),
    };
    Ok((json(query), outcome))
}

/// An action, with where its text begins.
type Placed = (usize, Result<Action>);

fn each<T>(named: ByName<T>, action: impl Fn(String, T) -> Result<Action>) -> impl Iterator<Item = Placed> {
    named.into_iter().map(move |(name, value)| (name.span().start, action(name.into_inner(), value)))
}

fn one<T>(value: Option<Spanned<T>>, action: impl Fn(T) -> Result<Action>) -> Option<Placed> {
    value.map(|value| (value.span().start, action(value.into_inner())))
}

impl Step {
    fn actions(self) -> Vec<Placed> {
        let pair = |Update { old, new }| (json(old), json(new));
        let mut all = Vec::from_iter(each(self.send, |name, it| Ok(Action::Send(name, records(it)?))));
        all.extend(each(self.update, |name, it| Ok(Action::Update(name, it.into_iter().map(pair).collect()))));
        all.extend(each(self.delete, |name, it| Ok(Action::Delete(name, it.into_iter().map(json).collect()))));
        all.extend(each(self.answer, |name, it| {
            Ok(Action::Answer(name, it.into_iter().map(outcome).collect::<Result<_>>()?))
        }));
        all.extend(one(self.clock, |it| time(it).map(Action::Clock)));
        all.extend(one(self.watermark, |it| time(it).map(Action::Watermark)));
        all.extend(one(self.restart.filter(|it| *it.get_ref()), |_| Ok(Action::Restart(Vec::new()))));
        all.extend(one(self.swap, |overrides| Ok(Action::Restart(overrides))));
        all.extend(one(self.end.filter(|it| *it.get_ref()), |_| Ok(Action::End)));
        all.extend(each(self.expect, |name, it| Ok(Action::Expect(name, records(it)?))));
        for (operator, keys) in self.state {
            all.extend(each(keys, |key, it| {
                Ok(Action::State { operator: operator.get_ref().clone(), key, expected: json(it) })
            }));
        }
        all.sort_by_key(|(start, _)| *start);
        all
    }
}

impl Script {
    pub fn read(path: &Path) -> Result<Script> {
        let (label, folder) = (path.display().to_string(), path.parent().unwrap_or(path).to_owned());
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {label}"))?;
        let File { job, set, step } =
            toml::from_str(&text).map_err(|error| anyhow!("{label}: {}", error.to_string().trim_end()))?;
        let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let actions = step.into_iter().flat_map(Step::actions).map(|(start, action)| {
            let line = breaks.partition_point(|at| *at < start) + 1;
            action.map(|action| (line, action)).with_context(|| format!("{label}, line {line}"))
        });
        let actions: Vec<_> = actions.collect::<Result<_>>()?;
        let checks = actions.iter().any(|(_, action)| matches!(action, Action::Expect(..) | Action::State { .. }));
        ensure!(checks, "{label} checks nothing; give a step an `expect` or a `state`");
        let above =
            folder.parent().filter(|_| folder.file_name().is_some()).map_or_else(|| folder.join(".."), Path::to_owned);
        let job = Definition::read(&job.map_or_else(|| above.join("job.toml"), |job| folder.join(job)), &set, None)?;
        Ok(Script { label, job: Definition { working_folder: folder.clone(), ..job }, folder, actions })
    }
}
