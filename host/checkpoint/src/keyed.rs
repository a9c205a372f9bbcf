//! Shows one key's state, or a page of broadcast state, from the latest checkpoint.

use anyhow::{Result, bail};
use penstock_core::function::Holds;
use penstock_core::keys::{KeyGroupTable, hash_key, hashes_of, key_group};
use penstock_core::recovery::{Misfit, OWNERS, Shelf};
use penstock_core::schema::Standing;
use penstock_state::shown::{KeyState, as_json, parse_key};
use serde_json::{Value, json};

use crate::Place;
use crate::inspect::operator;
use crate::manifest::space;
use crate::snapshot::Snapshot;

/// Fails with a `Misfit` if there can be no such key.
pub fn key_state(place: &Place, name: &str, key: &str) -> Result<Value> {
    Snapshot::read(place, |snapshot| {
        let (id, operator) = operator(&snapshot, name)?;
        let Some(ty) = &operator.key else { bail!(Misfit(format!("`{name}` is not keyed"))) };
        let (key, mut found, mut owners) = (parse_key(key, ty)?, KeyState::default(), None);
        let (hash, group) = (hash_key(&key), key_group(hash_key(&key)));
        // A window's key goes on with its number, and has another hash within the group.
        snapshot.scan(space(id, Shelf::Keyed), hashes_of(group..=group), |cell| {
            if cell.key.starts_with(&key) { found.add(operator.meaning(), cell) } else { Ok(()) }
        })?;
        snapshot.scan(space(id, Shelf::Notes), 0..=u32::MAX, |note| {
            if note.key == OWNERS.as_bytes() {
                owners = note.value.and_then(KeyGroupTable::of_note);
            }
            Ok(())
        })?;
        Ok(json!({
            "key": as_json(&key, ty)?,
            "key_group": group,
            "subtask": owners.map(|(owners, _)| owners.subtask(hash)),
            "checkpoint": snapshot.manifest.number,
            "state": found.states,
            "timers": found.timers,
            "windows": found.windows(),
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
                if operator.meaning().active(cell).is_some()
                    && keys.as_ref().is_none_or(|it| it.iter().any(|it| it == cell.item))
                {
                    let shown = operator.meaning().entry(cell)?;
                    entries.push(json!({ "state": shown["state"], "key": shown["item"], "value": shown["value"] }));
                }
                Ok(())
            });
            scanned.or_else(|error| next.map(drop).ok_or(error))?;
        }
        Ok(json!({ "checkpoint": snapshot.manifest.number, "entries": entries, "next": next }))
    })
}
