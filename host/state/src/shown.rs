//! Cells as JSON, for people.

use std::collections::BTreeMap;

use anyhow::Result;
use penstock_core::batch::Format;
use penstock_core::cells::{Cell, EVENT_TIMER, NEVER, WINDOW};
use penstock_core::function::Holds;
use penstock_core::plan::OperatorNode;
use penstock_core::recovery::Misfit;
use penstock_core::schema::{Schema, Standing, StoredState};
use penstock_core::text::excerpt;
use penstock_formats::{Decoder, format_time, row_to_json};
use penstock_row::{Reader, Type};
use serde_json::{Map, Value, json};

use crate::reshape::Reshape;

/// Of each list or map, and of the timers.
const MOST_ITEMS: usize = 1000;

/// What it takes to read one operator's cells.
#[derive(Clone, Copy)]
pub struct Meaning<'a> {
    pub schema: &'a Schema,
    pub key: Option<&'a Type>,
    pub has_windows: bool,
}

/// Text is itself, and any other key is JSON, whose quotes may be left out.
pub fn parse_key(text: &str, ty: &Type) -> Result<Vec<u8>> {
    let decode = |json: &str| {
        let mut row = Vec::new();
        let json = serde_json::from_str::<Value>(json).unwrap_or_else(|_| json!(json)).to_string();
        Decoder::new(&Format::Json.into(), ty)?.decode(json.as_bytes(), &mut row).map(|()| row)
    };
    let row = decode(&if *ty.required() == Type::String { json!(text).to_string() } else { text.to_owned() });
    row.map_err(|cause| Misfit(format!("`{}` is not a key of type {ty}: {cause}", excerpt(text.as_bytes()))).into())
}

/// As the function would read it or, where that takes a migration, as it is stored.
fn value_of(state: &StoredState, cell: Cell<'_>) -> Result<Value> {
    let (value, from, to) = (cell.value.unwrap_or_default(), state.type_of(cell.form), state.holds.types().1);
    let by_rule = cell.form != state.form && !state.migrating.contains(&cell.form);
    match by_rule.then(|| Reshape::new(from, to).ok()?.apply(value).ok()).flatten() {
        Some(converted) => as_json(&converted, to),
        None => as_json(value, from),
    }
}

/// Bytes may follow the row.
pub fn as_json(row: &[u8], ty: &Type) -> Result<Value> {
    Ok(serde_json::from_str(&row_to_json(Reader(row).value(ty)?, ty)?)?)
}

impl<'a> Meaning<'a> {
    pub fn active(self, cell: Cell<'_>) -> Option<&'a StoredState> {
        self.schema.states.get(usize::from(cell.state)).filter(|state| state.standing == Standing::Active)
    }

    pub fn entry(self, cell: Cell<'_>) -> Result<Value> {
        let (mut entry, value) = (json!({}), cell.value.unwrap_or_default());
        let state = self.schema.states.get(usize::from(cell.state));
        if let Some(ty) = self.key.filter(|_| state.is_none_or(|state| state.holds.kind() != "broadcast")) {
            entry["key"] = as_json(cell.key, ty)?;
        }
        match state {
            Some(state) => {
                entry["state"] = json!(state.name);
                if let Some(ty) = state.holds.types().0 {
                    entry["item"] = as_json(cell.item, ty)?;
                }
                entry["value"] = value_of(state, cell)?;
            }
            None if cell.state == WINDOW => entry["window"] = as_json(value, &Type::Tuple(vec![Type::Timestamp; 2]))?,
            None => {
                let clock = if cell.state == EVENT_TIMER { "event_timer" } else { "processing_timer" };
                entry[clock] = json!(format_time(i64::from_be_bytes(*Reader(cell.item).array()?)));
            }
        }
        if cell.expiry != NEVER {
            entry["expires"] = json!(format_time(cell.expiry));
        }
        Ok(entry)
    }
}

/// All that one key has.
#[derive(Default)]
pub struct KeyState {
    pub states: Map<String, Value>,
    pub timers: Vec<Value>,
    /// By the key of the accumulator.
    windows: BTreeMap<Vec<u8>, Value>,
    pub is_cut_short: bool,
}

impl KeyState {
    pub fn windows(&self) -> Vec<Value> {
        let mut windows: Vec<_> = self.windows.values().cloned().collect();
        windows.sort_by_key(|window| window["start"].to_string());
        windows
    }

    pub fn add(&mut self, meaning: Meaning<'_>, cell: Cell<'_>) -> Result<()> {
        let (mut shown, state) = (meaning.entry(cell)?, meaning.active(cell));
        let (value, item) = (shown["value"].take(), shown["item"].take());
        let (items, item) = match state.map(|state| (state.name.clone(), &state.holds)) {
            _ if meaning.has_windows => {
                let window = self.windows.entry(cell.key.to_vec()).or_default();
                match cell.state {
                    WINDOW => [window["start"], window["end"]] = [0, 1].map(|it| shown["window"][it].take()),
                    _ => window["value"] = value,
                }
                return Ok(());
            }
            Some((name, Holds::Value(_))) => {
                self.states.insert(name, value);
                return Ok(());
            }
            Some((name, holds)) => {
                let item = if matches!(holds, Holds::List(_)) { value } else { json!({ "key": item, "value": value }) };
                (self.states.entry(name).or_insert(json!([])).as_array_mut(), item)
            }
            None => {
                let time =
                    |clock: &str| shown.get(format!("{clock}_timer")).map(|it| json!({ "clock": clock, "time": it }));
                let Some(timer) = time("event").or_else(|| time("processing")) else { return Ok(()) };
                (Some(&mut self.timers), timer)
            }
        };
        match items.filter(|items| items.len() < MOST_ITEMS) {
            Some(items) => items.push(item),
            None => self.is_cut_short = true,
        }
        Ok(())
    }
}

/// The start of a key, for a message.
pub fn show_key(node: &OperatorNode, key: &[u8]) -> Option<String> {
    let ty = node.key.as_ref()?;
    row_to_json(Reader(key).value(ty).ok()?, ty).ok().map(|json| excerpt(json.as_bytes()))
}
