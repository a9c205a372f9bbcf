//! Matches a checkpoint's nodes with a plan's, by name, and refuses a change that would orphan or misread state.

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use penstock_core::plan::{KeyFrom, Plan, Port};
use penstock_core::recovery::{Misfit, Node, PENDING, Shelf};

use crate::Place;
use crate::evolve::{Upgrade, same_shape};
use crate::manifest::{Kind, StoredNode, StoredOperator, StoredRole, StoredState, space};
use crate::run::RunWriter;
use crate::snapshot::Snapshot;

fn kind_of(plan: &Plan, node: Node) -> Kind {
    let index = match node {
        Node::Source(_) => return Kind::Source,
        Node::Sink(_) => return Kind::Sink,
        Node::Operator(index) => index,
    };
    let operator = &plan.operators[index];
    let key_by = plan.inlets(index).filter(|(_, inlet)| inlet.port != Port::Broadcast).map(|(_, inlet)| {
        let fields = if let Some(KeyFrom::Fields(fields)) = &inlet.view.key { &fields[..] } else { &[] };
        (u8::from(inlet.port == Port::Second), fields.iter().map(|field| field.name.clone()).collect())
    });
    let mut key_by: Vec<_> = key_by.collect();
    key_by.sort();
    key_by.dedup();
    let states = operator.function.states.iter();
    Kind::Operator(Box::new(StoredOperator {
        component: operator.component.digest().to_owned(),
        function: operator.function.name.clone(),
        role: match operator.window {
            Some(window) => StoredRole::Window { shape: window.shape, processing_time: window.processing_time },
            None if operator.lookup.is_some() => StoredRole::Lookup,
            None => StoredRole::Process,
        },
        key: operator.key.clone(),
        key_by,
        states: states
            .map(|it| StoredState { name: it.name.clone(), holds: it.holds.clone(), ttl_ms: it.ttl_ms })
            .collect(),
    }))
}

/// Why none of a node's state can be used.
fn conflict(old: &Kind, new: Option<&Kind>) -> Option<String> {
    let keyed = |it: &StoredOperator| {
        let fields: Vec<_> = it.key_by.iter().flat_map(|(_, fields)| fields).map(|it| format!(" `{it}`")).collect();
        it.key.as_ref().map_or("no key".to_owned(), |key| format!("{key}{}", fields.concat()))
    };
    let same_key = |old: &StoredOperator, new: &StoredOperator| match (&old.key, &new.key) {
        (Some(old_key), Some(new_key)) => same_shape(old_key, new_key) && old.key_by == new.key_by,
        (old_key, new_key) => old_key == new_key,
    };
    match (old, new) {
        (_, None) => Some("the job no longer has it".to_owned()),
        (Kind::Operator(old), Some(Kind::Operator(new))) if old.role != new.role => {
            Some("its windows, or its kind of function, have changed".to_owned())
        }
        (Kind::Operator(old), Some(Kind::Operator(new))) if !same_key(old, new) => {
            Some(format!("its key has changed from {} to {}", keyed(old), keyed(new)))
        }
        (_, Some(new)) => (discriminant(old) != discriminant(new)).then(|| "it is now another kind of node".to_owned()),
    }
}

struct Fitting<'a> {
    stored: &'a Snapshot,
    may_drop: &'a [String],
    problems: Vec<String>,
}

impl Fitting<'_> {
    fn holds_anything(&self, node: &StoredNode) -> Result<bool> {
        let (has, is_operator) =
            (|shelf| self.stored.any(space(node.id, shelf), |_| true), matches!(node.kind, Kind::Operator(_)));
        let has_notes =
            || self.stored.any(space(node.id, Shelf::Notes), |note| !is_operator || note.key == PENDING.as_bytes());
        Ok(has(Shelf::Keyed)? || has(Shelf::Broadcast)? || has_notes()?)
    }

    fn drop_or_refuse(&mut self, name: &str, cause: &str) {
        let node = name.split('.').next().unwrap_or(name);
        if !self.may_drop.iter().any(|allowed| allowed == name || allowed == node) {
            self.problems.push(format!("`{name}`: {cause}; to drop its state, pass `--drop-state {name}`"));
        }
    }
}

/// The checkpoint as the plan will use it. State that has to be converted goes into a new run, which counts only once
/// the manifest is written.
pub fn to_plan(stored: Snapshot, plan: &Plan, may_drop: &[String], place: &Place) -> Result<Snapshot> {
    let kinds: BTreeMap<_, _> = plan.nodes().map(|node| (plan.name_of(node), kind_of(plan, node))).collect();
    let (mut fitting, mut kept) = (Fitting { stored: &stored, may_drop, problems: Vec::new() }, BTreeMap::new());
    for (name, old) in &stored.manifest.nodes {
        match conflict(&old.kind, kinds.get(name.as_str())) {
            Some(cause) if fitting.holds_anything(old)? => fitting.drop_or_refuse(name, &cause),
            Some(_) => {}
            None => _ = kept.insert(name.as_str(), old),
        }
    }

    let mut upgrades = Vec::new();
    for (index, operator) in plan.operators.iter().enumerate() {
        let (old_id, old_states) = match kept.get(operator.name.as_str()) {
            Some(StoredNode { id, kind: Kind::Operator(old) }) => (Some(*id), &old.states[..]),
            _ => (None, &[][..]),
        };
        let refuse = |state: &str, cause: &str| fitting.drop_or_refuse(&format!("{}.{state}", operator.name), cause);
        let upgrade = Upgrade::new(old_states, operator, refuse);
        // A table that has been read is not sent again, so a state that is new would stay empty.
        let mut states = operator.function.states.iter().enumerate();
        if let Some((_, empty)) = states.find(|(index, state)| !state.is_keyed() && !upgrade.fills(*index)) {
            for source in plan.broadcast_sources(index).into_iter().map(|source| plan.sources[source].name.as_str()) {
                if kept.remove(source).map_or(Ok(false), |old| fitting.holds_anything(old))? {
                    let cause =
                        format!("it must be read again from its start to fill `{}.{}`", operator.name, empty.name);
                    fitting.drop_or_refuse(source, &cause);
                }
            }
        }
        upgrades.extend(old_id.filter(|_| !upgrade.changes_nothing()).map(|id| (operator, id, upgrade)));
    }
    if !fitting.problems.is_empty() {
        bail!(Misfit(format!(
            "the job does not fit the state that it would start from:\n  {}",
            fitting.problems.join("\n  ")
        )));
    }

    let (mut fitted, mut ids) =
        (stored.clone(), kept.iter().map(|(name, old)| (*name, old.id)).collect::<BTreeMap<_, _>>());
    for (operator, old_id, mut upgrade) in upgrades {
        let (id, mut writer) = (fitted.manifest.new_id(), RunWriter::new(place));
        let converted = upgrade.rewrite(&stored, old_id, |shelf, cell| writer.push(space(id, shelf), cell));
        converted.with_context(|| format!("cannot convert the state of `{}`", operator.name))?;
        fitted.runs.push(Arc::new(writer.finish()?));
        ids.insert(&operator.name, id);
    }
    let mut node = |(name, kind): (&str, Kind)| {
        (name.to_owned(), StoredNode { id: ids.get(name).copied().unwrap_or_else(|| fitted.manifest.new_id()), kind })
    };
    fitted.manifest.nodes = kinds.into_iter().map(&mut node).collect();
    fitted.manifest.job.clone_from(&plan.name);
    Ok(fitted)
}
