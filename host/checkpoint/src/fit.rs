//! Matches a checkpoint's nodes with a plan's, by name, and refuses a change that would orphan or misread state.

use std::collections::BTreeMap;
use std::mem::discriminant;

use anyhow::{Result, bail};
use penstock_core::plan::{KeyFrom, Plan, Port};
use penstock_core::recovery::{Misfit, Node, PENDING, Shelf};
use penstock_core::schema::{Schema, Standing};
use penstock_state::{evolve, same_shape};

use crate::manifest::{Kind, StoredNode, StoredOperator, StoredRole, space};
use crate::snapshot::Snapshot;

/// How a plan takes over a checkpoint.
pub struct Fit<'a> {
    /// The nodes whose cells stay, by name.
    pub kept: BTreeMap<&'a str, &'a StoredNode>,
    /// By operator.
    pub schemas: Vec<Schema>,
}

pub fn kind_of(plan: &Plan, node: Node, schemas: &[Schema]) -> Kind {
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
        schema: schemas.get(index).cloned().unwrap_or_default(),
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

    fn may_drop(&self, name: &str) -> bool {
        let node = name.split('.').next().unwrap_or(name);
        self.may_drop.iter().any(|allowed| allowed == name || allowed == node)
    }

    fn drop_or_refuse(&mut self, name: &str, cause: &str) {
        if !self.may_drop(name) {
            self.problems.push(format!("`{name}`: {cause}; to drop its state, pass `--drop-state {name}`"));
        }
    }
}

/// Looks at types alone. Fails with a `Misfit`.
pub fn to_plan<'a>(stored: &'a Snapshot, plan: &Plan, may_drop: &[String]) -> Result<Fit<'a>> {
    let kinds: BTreeMap<_, _> = plan.nodes().map(|node| (plan.name_of(node), kind_of(plan, node, &[]))).collect();
    let (mut fitting, mut kept) = (Fitting { stored, may_drop, problems: Vec::new() }, BTreeMap::new());
    for (name, old) in &stored.manifest.nodes {
        match conflict(&old.kind, kinds.get(name.as_str())) {
            Some(cause) if fitting.holds_anything(old)? => fitting.drop_or_refuse(name, &cause),
            Some(_) => {}
            None => _ = kept.insert(name.as_str(), old),
        }
    }

    let (none, mut schemas) = (Schema::default(), Vec::new());
    for (index, operator) in plan.operators.iter().enumerate() {
        let old = kept.get(operator.name.as_str()).and_then(|node| node.operator()).map_or(&none, |it| &it.schema);
        let named = |state: &str| format!("{}.{state}", operator.name);
        let mut schema = evolve(old, operator, |state, cause| fitting.drop_or_refuse(&named(state), cause));
        for state in schema.states.iter_mut().filter(|it| it.standing == Standing::Dormant) {
            if fitting.may_drop(&named(&state.name)) {
                state.standing = Standing::Dropped;
            }
        }
        // A table that has been read is not sent again, so a state that is new would stay empty.
        if let Some(empty) = schema.states[old.states.len()..].iter().find(|it| it.holds.kind() == "broadcast") {
            for source in plan.broadcast_sources(index).into_iter().map(|source| plan.sources[source].name.as_str()) {
                if kept.remove(source).map_or(Ok(false), |old| fitting.holds_anything(old))? {
                    let cause = format!("it must be read again from its start to fill `{}`", named(&empty.name));
                    fitting.drop_or_refuse(source, &cause);
                }
            }
        }
        schemas.push(schema);
    }
    if !fitting.problems.is_empty() {
        bail!(Misfit(format!("the job does not fit its stored state:\n  {}", fitting.problems.join("\n  "))));
    }
    Ok(Fit { kept, schemas })
}
