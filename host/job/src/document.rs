//! The job file as a tree that remembers where each value was written, with `--set` applied.

use std::sync::Arc;

use penstock_core::fence::Fence;
use penstock_core::secrets::Secrets;
use penstock_core::text::{excerpt, suggestion};
use serde_json::Value as Json;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Definition;
use crate::report::{Invalid, Place, Report};

const NODE_KINDS: [&str; 4] = ["source", "operator", "lookup", "sink"];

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

pub struct Document<'a> {
    pub definition: &'a Definition,
    pub fence: Option<Arc<Fence>>,
    pub root: Vec<Entry>,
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

pub fn json(value: &Value) -> Json {
    match value {
        Value::Text(text) => text.as_str().into(),
        Value::Integer(number) => {
            serde_json::Number::from_i128(*number).map_or_else(|| number.to_string().into(), Json::from)
        }
        Value::Float(number) if number.is_finite() => (*number).into(),
        Value::Float(number) => number.to_string().into(),
        Value::Bool(flag) => (*flag).into(),
        Value::List(items) => items.iter().map(|item| json(&item.value)).collect(),
        Value::Table(entries) => entries.iter().map(|entry| (entry.key.clone(), json(&entry.item.value))).collect(),
    }
}

fn fill(key: &str, item: &mut Item, secrets: &Secrets, missing: &impl Fn(Place, &str)) {
    match &mut item.value {
        Value::Text(text) => match secrets.fill(text, key == "url") {
            Ok(filled) => *text = filled,
            Err(name) => missing(item.place, name),
        },
        Value::List(items) => items.iter_mut().for_each(|item| fill(key, item, secrets, missing)),
        Value::Table(entries) => entries.iter_mut().for_each(|it| fill(&it.key, &mut it.item, secrets, missing)),
        _ => {}
    }
}

impl<'a> Document<'a> {
    pub fn parse(definition: &'a Definition) -> Result<Document<'a>, Invalid> {
        let (mut report, text) = (Report::default(), &definition.text);
        report.add_text(definition.label.clone(), text);
        let (parsed, errors) = DeTable::parse_recoverable(text);
        errors.iter().for_each(|error| report.error(Place::new(0, error.span().unwrap_or_default()), error.message()));
        // What was recovered would only give errors that follow from these.
        if !report.is_clean() {
            return Err(report.invalid());
        }
        let mut document = Document { definition, fence: None, root: entries(parsed.get_ref(), 0, 0), report };
        definition.overrides.iter().for_each(|setting| _ = document.set(setting));
        Ok(document)
    }

    pub fn fill_secrets(&mut self, secrets: &Secrets) {
        let missing = |place, name: &str| {
            let name = excerpt(name.as_bytes());
            let advice = match self.fence {
                Some(_) => format!("the server must be started with `--secret {name}`"),
                None => format!("set the environment variable `{name}`"),
            };
            self.report.error(place, format!("there is no secret `{name}`; {advice}"));
        };
        self.root.iter_mut().for_each(|entry| fill(&entry.key, &mut entry.item, secrets, &missing));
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
