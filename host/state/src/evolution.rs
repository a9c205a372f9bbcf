//! Which of an operator's stored states another version of its function can take over.

use penstock_core::function::StateInfo;
use penstock_core::limits::STATES;
use penstock_core::plan::OperatorNode;
use penstock_core::schema::{Schema, Standing, StoredState, Version};
use penstock_row::Type;

use crate::reshape::{Reshape, same_shape};

const VERSIONS_KEPT: usize = 100;

/// The way of one stored type into a state.
pub(crate) struct Route {
    pub reshape: Reshape,
    /// The function's migration that takes what `reshape` gives.
    pub migration: Option<usize>,
}

impl Route {
    pub fn new(from: &Type, state: &StateInfo) -> Result<Route, String> {
        let to = state.holds.types().1;
        let by_rule = Reshape::new(from, to);
        let is_sure = by_rule.as_ref().is_ok_and(|reshape| reshape.doubt.is_none());
        let sure = |(index, taken): (usize, &Type)| {
            let reshape = Reshape::new(from, taken).ok().filter(|reshape| reshape.doubt.is_none())?;
            Some(Route { reshape, migration: Some(index) })
        };
        let migrations = || state.migrations.iter().enumerate();
        // A migration written for exactly this type knows better than the rules do.
        let exact = migrations().filter(|(_, taken)| same_shape(from, taken) && !same_shape(from, to)).find_map(sure);
        let migrated = exact.or_else(|| migrations().filter(|_| !is_sure).find_map(sure));
        migrated.map_or_else(|| Ok(Route { reshape: by_rule?, migration: None }), Ok)
    }
}

/// Returns whether a migration changes the state. `returning` is the function's record, if it has run here before. It
/// is then enough that the values which exist convert.
fn take_over(old: &mut StoredState, new: &StateInfo, returning: Option<&Version>) -> Result<bool, String> {
    let ((old_key, old_value), (new_key, new_value)) = (old.holds.types(), new.holds.types());
    if old.holds.kind() != new.holds.kind() {
        return Err(format!("it was a {} state, and is now a {} state", old.holds.kind(), new.holds.kind()));
    }
    if let Some((old_key, new_key)) = old_key.zip(new_key).filter(|(old, new)| !same_shape(old, new)) {
        return Err(format!("the type of its keys has changed from {old_key} to {new_key}"));
    }
    let route = Route::new(old_value, new);
    let migrates = route.as_ref().is_ok_and(|route| route.migration.is_some());
    if !migrates && !same_shape(old_value, new_value) && returning.is_some_and(|it| it.migrated.contains(&old.name)) {
        return Err(format!("a migration has made it {old_value}, which this version cannot read"));
    }
    if let Some(cause) = route.map_or_else(Some, |route| route.reshape.doubt.filter(|_| returning.is_none())) {
        return Err(format!("{cause}, and no migration (`migrate`) takes {old_value}"));
    }
    if !same_shape(old_value, new_value) {
        if old.forms.is_empty() {
            old.forms.push(old_value.clone());
        }
        let known = old.forms.iter().position(|form| same_shape(form, new_value));
        old.form = known.unwrap_or(old.forms.len()) as u8;
        old.forms.extend(known.is_none().then(|| new_value.clone()));
    }
    for (form, route) in (0..).zip(&old.forms).filter_map(|(form, ty)| Some((form, Route::new(ty, new).ok()?))) {
        old.keeps_fields |= route.reshape.keeps_fields && route.migration.is_none();
        old.migrating.extend(route.migration.filter(|_| !old.migrating.contains(&form)).map(|_| form));
    }
    old.migrating.retain(|form| *form != old.form);
    (old.holds, old.ttl_ms, old.standing) = (new.holds.clone(), new.ttl_ms, Standing::Active);
    Ok(migrates)
}

/// The schema under which an operator's function runs on cells stored under `old`, none of which has to change first.
/// `refuse` gets each state that cannot be kept, and why.
pub fn evolve(old: &Schema, operator: &OperatorNode, mut refuse: impl FnMut(&str, &str)) -> Schema {
    let (Schema { mut states, mut versions }, function) = (old.clone(), &operator.function);
    let (component, name) = (operator.component.digest().to_owned(), function.name.clone());
    let returning = versions.extract_if(.., |it| it.component == component && it.function == name).next();
    for old in states.iter_mut().filter(|old| old.standing != Standing::Dropped) {
        let outcome = match function.states.iter().find(|new| new.name == old.name) {
            Some(new) => take_over(old, new, returning.as_ref()),
            None if old.standing == Standing::Dormant => continue,
            None if returning.is_some() => {
                // Broadcast state would miss changes while it slept.
                old.standing = if old.holds.kind() == "broadcast" { Standing::Dropped } else { Standing::Dormant };
                continue;
            }
            None => Err("the function no longer has it".to_owned()),
        };
        match outcome {
            Ok(migrates) => {
                let behind = versions.iter_mut().filter(|it| migrates && !it.migrated.contains(&old.name));
                behind.for_each(|version| version.migrated.push(old.name.clone()));
            }
            Err(cause) => {
                refuse(&old.name, &cause);
                old.standing = Standing::Dropped;
            }
        }
    }
    versions.push(Version { component, function: name, migrated: Vec::new() });
    versions.drain(..versions.len().saturating_sub(VERSIONS_KEPT));
    let mut schema = Schema { states, versions };
    for StateInfo { name, holds, ttl_ms, .. } in &function.states {
        if schema.active(name).is_none() {
            schema.states.push(StoredState::new(name.clone(), holds.clone(), *ttl_ms));
        }
    }
    schema
}

/// Whether so many types and states have piled up that all must be converted before there are more.
pub fn is_crowded(schema: &Schema) -> bool {
    let dropped = schema.states.iter().filter(|state| state.standing == Standing::Dropped);
    dropped.count() > STATES || schema.states.iter().any(|it| it.forms.len() >= 200 && it.standing == Standing::Active)
}
