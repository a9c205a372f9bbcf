//! Shows a checkpoint or savepoint as JSON.

use std::collections::HashMap;

use anyhow::{Result, bail};
use penstock_core::cells::{Cell, EVENT_TIMER, NEVER, PROCESSING_TIMER, WINDOW};
use penstock_core::recovery::Shelf;
use penstock_core::text::suggestion;
use penstock_formats::{format_time, row_to_json};
use penstock_row::{Reader, Type};
use serde_json::{Map, Value, json};

use crate::Place;
use crate::manifest::{Kind, StoredOperator, space};
use crate::snapshot::Snapshot;

fn operators(snapshot: &Snapshot) -> impl Iterator<Item = (&str, u32, &StoredOperator)> {
    let nodes = snapshot.manifest.nodes.iter();
    nodes.filter_map(
        |(name, node)| if let Kind::Operator(it) = &node.kind { Some((name.as_str(), node.id, &**it)) } else { None },
    )
}

fn each_cell(snapshot: &Snapshot, id: u32, mut each: impl FnMut(Cell<'_>) -> Result<()>) -> Result<()> {
    [Shelf::Keyed, Shelf::Broadcast]
        .into_iter()
        .try_for_each(|shelf| snapshot.scan(space(id, shelf), 0..=u32::MAX, &mut each))
}

/// It reads every byte, so it also shows that the checkpoint is sound.
pub fn describe(place: &Place) -> Result<Value> {
    Snapshot::read(place, |snapshot| {
        let (manifest, mut counts) = (&snapshot.manifest, HashMap::<_, u64>::new());
        for space in manifest.spaces() {
            snapshot.scan(space, 0..=u32::MAX, |cell| {
                *counts.entry((space, cell.state)).or_default() += 1;
                Ok(())
            })?;
        }
        let described = operators(&snapshot).map(|(name, id, operator)| {
            let count = |state: u16| -> u64 {
                [Shelf::Keyed, Shelf::Broadcast]
                    .iter()
                    .filter_map(|shelf| counts.get(&(space(id, *shelf), state)))
                    .sum()
            };
            let states = (0..).zip(&operator.states).map(|(index, state)| {
                let ty = state.holds.types().1.to_string();
                (state.name.clone(), json!({ "kind": state.holds.kind(), "type": ty, "entries": count(index) }))
            });
            let described = json!({
                "function": operator.function,
                "component": operator.component,
                "key": operator.key.as_ref().map(Type::to_string),
                "states": states.collect::<Map<_, _>>(),
                "timers": count(EVENT_TIMER) + count(PROCESSING_TIMER),
                "windows": count(WINDOW),
            });
            (name.to_owned(), described)
        });
        let named = |is_wanted: fn(&Kind) -> bool| -> Vec<_> {
            manifest.nodes.iter().filter(|(_, node)| is_wanted(&node.kind)).map(|(name, _)| name).collect()
        };
        Ok(json!({
            "job": manifest.job,
            "checkpoint": manifest.number,
            "time": format_time(manifest.time),
            "finished": manifest.is_finished,
            "bytes": manifest.runs.iter().map(|run| run.bytes).sum::<u64>(),
            "sources": named(|kind| matches!(kind, Kind::Source)),
            "operators": described.collect::<Map<_, _>>(),
            "sinks": named(|kind| matches!(kind, Kind::Sink)),
        }))
    })
}

/// Gives each of an operator's values, items, timers and windows.
pub fn each_entry(place: &Place, name: &str, mut each: impl FnMut(Value) -> Result<()>) -> Result<()> {
    let snapshot = Snapshot::read(place, Ok)?;
    let Some((_, id, operator)) = operators(&snapshot).find(|(known, ..)| *known == name) else {
        bail!("there is no operator `{name}`; {}", suggestion(name, operators(&snapshot).map(|(name, ..)| name)));
    };
    each_cell(&snapshot, id, |cell| each(entry(operator, cell)?))
}

/// Bytes may follow the row.
fn as_json(row: &[u8], ty: &Type) -> Result<Value> {
    Ok(serde_json::from_str(&row_to_json(Reader(row).value(ty)?, ty)?)?)
}

fn entry(operator: &StoredOperator, cell: Cell<'_>) -> Result<Value> {
    let (mut entry, value) = (json!({}), cell.value.unwrap_or_default());
    let state = operator.states.get(usize::from(cell.state));
    if let Some(ty) = operator.key.as_ref().filter(|_| state.is_none_or(|state| state.holds.kind() != "broadcast")) {
        entry["key"] = as_json(cell.key, ty)?;
    }
    match state {
        Some(state) => {
            let (item_type, value_type) = state.holds.types();
            entry["state"] = json!(state.name);
            if let Some(ty) = item_type {
                entry["item"] = as_json(cell.item, ty)?;
            }
            entry["value"] = as_json(value, value_type)?;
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
