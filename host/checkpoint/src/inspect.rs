//! Shows a checkpoint or savepoint as JSON.

use std::collections::HashMap;

use anyhow::{Result, bail};
use penstock_core::cells::{Cell, EVENT_TIMER, PROCESSING_TIMER, WINDOW};
use penstock_core::recovery::{Committed, Misfit, Shelf};
use penstock_core::schema::Standing;
use penstock_core::text::suggestion;
use penstock_formats::format_time;
use penstock_row::Type;
use serde_json::{Map, Value, json};

use crate::Place;
use crate::manifest::{Kind, Manifest, StoredOperator, space};
use crate::snapshot::Snapshot;

fn operators(snapshot: &Snapshot) -> impl Iterator<Item = (&str, u32, &StoredOperator)> {
    let nodes = snapshot.manifest.nodes.iter();
    nodes.filter_map(|(name, node)| Some((name.as_str(), node.id, node.operator()?)))
}

/// With the id of its cells. Fails with a `Misfit`.
pub fn operator<'a>(snapshot: &'a Snapshot, name: &str) -> Result<(u32, &'a StoredOperator)> {
    let Some((_, id, operator)) = operators(snapshot).find(|(known, ..)| *known == name) else {
        let hint = suggestion(name, operators(snapshot).map(|(name, ..)| name));
        bail!(Misfit(format!("there is no operator `{name}`; {hint}")));
    };
    Ok((id, operator))
}

/// The latest checkpoint, with the revision of the plan that it belongs to.
pub fn latest(place: &Place) -> Result<Option<(Committed, u64)>> {
    let manifest = Manifest::read(place)?;
    Ok(manifest.map(|Manifest { number, time, runs, revision, .. }| {
        let (new_bytes, bytes) = (runs.last().map_or(0, |run| run.bytes), runs.iter().map(|run| run.bytes).sum());
        (Committed { number, time, new_bytes, bytes }, revision)
    }))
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
            let states = (0..).zip(&operator.schema.states).filter(|(_, state)| state.standing != Standing::Dropped);
            let states = states.map(|(index, state)| {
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
    let (id, operator) = operator(&snapshot, name)?;
    let is_dropped = |cell: &Cell<'_>| {
        operator.schema.states.get(usize::from(cell.state)).is_some_and(|state| state.standing == Standing::Dropped)
    };
    each_cell(&snapshot, id, |cell| if is_dropped(&cell) { Ok(()) } else { each(operator.meaning().entry(cell)?) })
}
