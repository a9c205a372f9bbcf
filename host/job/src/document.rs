//! The job file as a tree that remembers where each value was written, with `--set` applied.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use penstock_core::limits::JOB_FILE_BYTES;
use penstock_core::text::{size, suggestion};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::report::{Invalid, Place, Report};

pub const NODE_KINDS: [&str; 4] = ["source", "operator", "lookup", "sink"];

#[derive(Clone)]
pub enum Value {
    Text(String),
    Integer(i128),
    Float(f64),
    Bool(bool),
    List(Vec<Item>),
    Table(Vec<Entry>),
}

#[derive(Clone)]
pub struct Item {
    pub value: Value,
    pub place: Place,
    /// How a `--set` spelled it, since text needs no quotes there.
    pub spelling: Option<String>,
}

#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub key_place: Place,
    pub item: Item,
}

pub struct Document {
    pub root: Vec<Entry>,
    pub folder: PathBuf,
    pub report: Report,
}

impl Item {
    fn new(parsed: &Spanned<DeValue<'_>>, text: usize, offset: usize) -> Item {
        let value = match parsed.get_ref() {
            DeValue::String(string) => Value::Text(string.to_string()),
            DeValue::Integer(int) => {
                Value::Integer(i128::from_str_radix(int.as_str(), int.radix()).unwrap_or(i128::MAX))
            }
            DeValue::Float(float) => Value::Float(float.as_str().parse().unwrap_or(f64::NAN)),
            DeValue::Boolean(flag) => Value::Bool(*flag),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Array(items) => Value::List(items.iter().map(|item| Item::new(item, text, offset)).collect()),
            DeValue::Table(table) => Value::Table(entries(table, text, offset)),
        };
        Item { value, place: place_of(parsed, text, offset), spelling: None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { self.spelling.as_deref() }
    }
}

fn place_of<T>(parsed: &Spanned<T>, text: usize, offset: usize) -> Place {
    Place::new(text, parsed.span().start + offset..parsed.span().end + offset)
}

fn entries(table: &DeTable<'_>, text: usize, offset: usize) -> Vec<Entry> {
    let entries = table.iter().map(|(key, value)| Entry {
        key: key.get_ref().to_string(),
        key_place: place_of(key, text, offset),
        item: Item::new(value, text, offset),
    });
    entries.collect()
}

impl Document {
    pub fn read(path: &Path, overrides: &[String]) -> Result<Document, Invalid> {
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(JOB_FILE_BYTES + 1).read_to_string(&mut text));
        read.map_err(|error| Invalid(format!("error: cannot read {}: {error}", path.display())))?;
        if text.len() as u64 > JOB_FILE_BYTES {
            return Err(Invalid(format!(
                "error: {} is over the limit of {}",
                path.display(),
                size(JOB_FILE_BYTES as usize)
            )));
        }
        let mut report = Report::default();
        report.add_text(path.display().to_string(), &text);
        let (parsed, errors) = DeTable::parse_recoverable(&text);
        errors.iter().for_each(|error| report.error(Place::new(0, error.span().unwrap_or_default()), error.message()));
        // What was recovered would only give errors that follow from these.
        if !report.is_clean() {
            return Err(report.invalid());
        }
        let folder = path.parent().unwrap_or(path).to_owned();
        let mut document = Document { root: entries(parsed.get_ref(), 0, 0), folder, report };
        overrides.iter().for_each(|setting| _ = document.set(setting));
        Ok(document)
    }

    /// The names of the job's nodes, each with its kind.
    fn nodes(&self) -> impl Iterator<Item = (&str, &str)> {
        let kinds = self.root.iter().filter(|kind| NODE_KINDS.contains(&kind.key.as_str()));
        kinds.flat_map(|kind| {
            let nodes = if let Value::Table(nodes) = &kind.item.value { &nodes[..] } else { &[] };
            nodes.iter().map(|node| (node.key.as_str(), kind.key.as_str()))
        })
    }

    fn set(&mut self, setting: &str) -> Option<()> {
        const DEEPEST: usize = 16;
        let text = self.report.add_text("--set".to_owned(), setting);
        let parts = setting.split_once('=').and_then(|(path, value)| Some((path, path.split_once('.')?, value)));
        let Some((path, (name, keys), spelling)) = parts.filter(|(path, ..)| path.split('.').count() <= DEEPEST) else {
            return self.report.refuse(Place::new(text, 0..setting.len()), "expected `NAME.KEY=VALUE`");
        };
        let Some(kind) = self.nodes().find(|(node, _)| *node == name).map(|(_, kind)| kind.to_owned()) else {
            let hint = suggestion(name, self.nodes().map(|(node, _)| node));
            return self.report.refuse(Place::new(text, 0..name.len()), format!("the job has no `{name}`; {hint}"));
        };
        let (key_place, place) =
            (Place::new(text, name.len() + 1..path.len()), Place::new(text, path.len() + 1..setting.len()));
        let parsed = DeValue::parse(spelling).ok().map(|value| Item::new(&value, text, path.len() + 1).value);
        let value = parsed.unwrap_or_else(|| Value::Text(spelling.to_owned()));
        let is_plain = !matches!(value, Value::List(_) | Value::Table(_));
        let item = Item { value, place, spelling: is_plain.then(|| spelling.to_owned()) };
        put(
            &mut self.root,
            &[kind.as_str(), name].into_iter().chain(keys.split('.')).collect::<Vec<_>>(),
            key_place,
            item,
        );
        Some(())
    }
}

fn put(table: &mut Vec<Entry>, keys: &[&str], key_place: Place, item: Item) {
    let Some((key, deeper)) = keys.split_first() else { return };
    let index = table.iter().position(|entry| entry.key == *key).unwrap_or_else(|| {
        let item = Item { value: Value::Table(Vec::new()), place: key_place, spelling: None };
        table.push(Entry { key: (*key).to_owned(), key_place, item });
        table.len() - 1
    });
    match &mut table[index].item {
        slot if deeper.is_empty() => *slot = item,
        Item { value: Value::Table(inner), .. } => put(inner, deeper, key_place, item),
        slot => {
            let mut inner = Vec::new();
            put(&mut inner, deeper, key_place, item);
            *slot = Item { value: Value::Table(inner), place: key_place, spelling: None };
        }
    }
}
