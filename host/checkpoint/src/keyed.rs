//! Shows one key's state, or a page of broadcast state, from the latest checkpoint.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use penstock_core::batch::Format;
use penstock_core::cells::{Cell, WINDOW};
use penstock_core::function::Holds;
use penstock_core::keys::{KeyGroupTable, hash_key, hashes_of, key_group};
use penstock_core::recovery::{Misfit, OWNERS, Shelf};
use penstock_core::schema::{Standing, StoredState};
use penstock_core::text::excerpt;
use penstock_formats::Decoder;
use penstock_row::Type;
use serde_json::{Map, Value, json};

use crate::Place;
use crate::inspect::{as_json, entry, operator};
use crate::manifest::{StoredOperator, StoredRole, space};
use crate::snapshot::Snapshot;

/// Of each list or map, and of the timers.
const MOST_ITEMS: usize = 1000;

/// Text is itself, and any other key is JSON, whose quotes may be left out.
fn parse_key(text: &str, ty: &Type) -> Result<Vec<u8>> {
    let decode = |json: &str| {
        let mut row = Vec::new();
        let json = serde_json::from_str::<Value>(json).unwrap_or_else(|_| json!(json)).to_string();
        Decoder::new(&Format::Json.into(), ty)?.decode(json.as_bytes(), &mut row).map(|()| row)
    };
    let row = decode(&if *ty.required() == Type::String { json!(text).to_string() } else { text.to_owned() });
    row.map_err(|cause| Misfit(format!("`{}` is not a key of type {ty}: {cause}", excerpt(text.as_bytes()))).into())
}

fn active<'a>(operator: &'a StoredOperator, cell: Cell<'_>) -> Option<&'a StoredState> {
    operator.schema.states.get(usize::from(cell.state)).filter(|state| state.standing == Standing::Active)
}

#[derive(Default)]
struct KeyState {
    states: Map<String, Value>,
    timers: Vec<Value>,
    /// By the key of the accumulator.
    windows: BTreeMap<Vec<u8>, Value>,
    is_cut_short: bool,
}

impl KeyState {
    fn add(&mut self, operator: &StoredOperator, cell: Cell<'_>) -> Result<()> {
        let (mut shown, state) = (entry(operator, cell)?, active(operator, cell));
        let (value, item) = (shown["value"].take(), shown["item"].take());
        let (items, item) = match state.map(|state| (state.name.clone(), &state.holds)) {
            _ if matches!(operator.role, StoredRole::Window { .. }) => {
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

/// Fails with a `Misfit` if there can be no such key.
pub fn key_state(place: &Place, name: &str, key: &str) -> Result<Value> {
    Snapshot::read(place, |snapshot| {
        let (id, operator) = operator(&snapshot, name)?;
        let Some(ty) = &operator.key else { bail!(Misfit(format!("`{name}` is not keyed"))) };
        let (key, mut found, mut owners) = (parse_key(key, ty)?, KeyState::default(), None);
        let (hash, group) = (hash_key(&key), key_group(hash_key(&key)));
        // A window's key goes on with its number, and has another hash within the group.
        snapshot.scan(space(id, Shelf::Keyed), hashes_of(group..=group), |cell| {
            if cell.key.starts_with(&key) { found.add(operator, cell) } else { Ok(()) }
        })?;
        snapshot.scan(space(id, Shelf::Notes), 0..=u32::MAX, |note| {
            if note.key == OWNERS.as_bytes() {
                owners = note.value.and_then(KeyGroupTable::of_note);
            }
            Ok(())
        })?;
        let mut windows: Vec<_> = found.windows.into_values().collect();
        windows.sort_by_key(|window| window["start"].to_string());
        Ok(json!({
            "key": as_json(&key, ty)?,
            "key_group": group,
            "subtask": owners.map(|(owners, _)| owners.subtask(hash)),
            "checkpoint": snapshot.manifest.number,
            "state": found.states,
            "timers": found.timers,
            "windows": windows,
            "cut_short": found.is_cut_short,
        }))
    })
}

/// About `most` entries from the hash `from` on, or those under one key. `next` is where the next page starts.
pub fn broadcast_entries(place: &Place, name: &str, key: Option<&str>, from: u32, most: usize) -> Result<Value> {
    Snapshot::read(place, |snapshot| {
        let (id, operator) = operator(&snapshot, name)?;
        let key_types = operator.schema.states.iter().filter_map(|state| match &state.holds {
            Holds::Broadcast(key, _) if state.standing == Standing::Active => Some(key),
            _ => None,
        });
        let keys = key.map(|key| key_types.filter_map(|ty| parse_key(key, ty).ok()).collect::<Vec<_>>());
        let (mut entries, mut last_hash, mut next) = (Vec::new(), 0, None);
        let mut ranges: Vec<_> = keys.iter().flatten().map(|key| hash_key(key)..=hash_key(key)).collect();
        ranges.dedup();
        for hashes in ranges.into_iter().chain(key.is_none().then_some(from..=u32::MAX)) {
            let scanned = snapshot.scan(space(id, Shelf::Broadcast), hashes, |cell| {
                if std::mem::replace(&mut last_hash, cell.hash) != cell.hash && entries.len() >= most {
                    next = Some(cell.hash);
                    bail!("the page is full");
                }
                if active(operator, cell).is_some()
                    && keys.as_ref().is_none_or(|it| it.iter().any(|it| it == cell.item))
                {
                    let shown = entry(operator, cell)?;
                    entries.push(json!({ "state": shown["state"], "key": shown["item"], "value": shown["value"] }));
                }
                Ok(())
            });
            scanned.or_else(|error| next.map(drop).ok_or(error))?;
        }
        Ok(json!({ "checkpoint": snapshot.manifest.number, "entries": entries, "next": next }))
    })
}
