//! A job as it was written: its file, and the `--set`s on top.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use penstock_core::limits::JOB_FILE_BYTES;
use penstock_core::secrets::Secrets;
use penstock_core::text::size;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::document::{Document, Value, json};
use crate::report::{Invalid, SECRET_KEYS, without_passwords};

/// The keys of an operator that can change while its job runs.
const SWAPPED: [&str; 4] = ["component", "function", "params", "limits"];

/// A server's catalog stores it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Definition {
    /// What errors call the file.
    pub label: String,
    pub text: String,
    /// Each is `NAME.KEY=VALUE`.
    pub overrides: Vec<String>,
    pub parallelism: Option<usize>,
    /// Where relative paths start: those of the text, and those of the overrides.
    pub folder: PathBuf,
    pub working_folder: PathBuf,
}

fn mask(value: &mut Json) {
    match value {
        Json::String(text) => *text = without_passwords(text),
        Json::Array(items) => items.iter_mut().for_each(mask),
        Json::Object(entries) => {
            for (key, entry) in entries {
                let is_written_in = entry.is_number() || entry.as_str().is_some_and(|text| !text.contains("${secret:"));
                if is_written_in && SECRET_KEYS.iter().any(|end| key.to_ascii_lowercase().ends_with(end)) {
                    *entry = "***".into();
                }
                mask(entry);
            }
        }
        _ => {}
    }
}

/// Each with its kind of node.
fn fixed_keys(job: Json) -> BTreeMap<(String, String), Json> {
    let (entries, mut keys) =
        (|table| if let Json::Object(entries) = table { entries } else { Default::default() }, BTreeMap::new());
    for (kind, value) in entries(job) {
        if !value.is_object() {
            keys.insert((String::new(), kind), value);
            continue;
        }
        for (name, node) in entries(value) {
            let fixed =
                entries(node).into_iter().filter(|(key, _)| kind != "operator" || !SWAPPED.contains(&key.as_str()));
            keys.extend(fixed.map(|(key, value)| ((kind.clone(), format!("{name}.{key}")), value)));
        }
    }
    keys
}

impl Definition {
    pub fn read(path: &Path, overrides: &[String], parallelism: Option<usize>) -> Result<Definition, Invalid> {
        let (mut text, label) = (String::new(), path.display().to_string());
        let read = File::open(path).and_then(|file| file.take(JOB_FILE_BYTES + 1).read_to_string(&mut text));
        read.map_err(|error| Invalid(format!("error: cannot read {label}: {error}")))?;
        if text.len() as u64 > JOB_FILE_BYTES {
            return Err(Invalid(format!("error: {label} is over the limit of {}", size(JOB_FILE_BYTES as usize))));
        }
        let (folder, overrides) = (path.parent().unwrap_or(path).to_owned(), overrides.to_vec());
        Ok(Definition { label, text, overrides, parallelism, folder, working_folder: PathBuf::new() })
    }

    /// Overrides a key, in place of any override of it or of what is within it.
    pub fn set(&mut self, path: &str, value: &str) {
        self.overrides.retain(|other| !other.strip_prefix(path).is_some_and(|rest| rest.starts_with(['=', '.'])));
        self.overrides.push(format!("{path}={value}"));
    }

    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        self.overrides.iter().chain([&self.text]).flat_map(|text| Secrets::names_in(text))
    }

    /// The environment's variables that it names as secrets.
    pub fn secrets_from_environment(&self) -> Secrets {
        Secrets(self.secret_names().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))).collect())
    }

    /// With the overrides applied. Only its syntax is checked, and secrets stay as their names.
    pub fn json(&self) -> Result<Json, Invalid> {
        let document = Document::parse(self)?;
        let mut json = json(&Value::Table(document.root));
        self.parallelism.inspect(|subtasks| json["parallelism"] = (*subtasks).into());
        if document.report.is_clean() { Ok(json) } else { Err(document.report.invalid()) }
    }

    /// The keys that differ from another's and that a swap cannot change, as `NAME.KEY`.
    pub fn differences_beyond_a_swap(&self, other: &Definition) -> Result<Vec<String>, Invalid> {
        let (own, others) = (fixed_keys(self.json()?), fixed_keys(other.json()?));
        let names: BTreeSet<_> =
            own.keys().chain(others.keys()).filter(|name| own.get(*name) != others.get(*name)).collect();
        Ok(names.into_iter().map(|(_, name)| name.clone()).collect())
    }

    /// As `json`, without the passwords that were written into it.
    pub fn shown(&self) -> Json {
        let mut json = self.json().unwrap_or_default();
        mask(&mut json);
        json
    }
}
