//! Converts an operator's stored state to the types that its function has now.

use anyhow::{Context, Result, anyhow};
use penstock_core::batch::Format;
use penstock_core::cells::{Cell, EVENT_TIMER, NEVER};
use penstock_core::function::{Instance, Launch, StateInfo};
use penstock_core::layout::Layout;
use penstock_core::plan::OperatorNode;
use penstock_core::recovery::Shelf;
use penstock_core::text::{excerpt, printable};
use penstock_formats::{Decoder, row_to_json};
use penstock_row::{Field, Reader, Type};

use crate::manifest::{StoredState, now, space};
use crate::merge::sort_journals;
use crate::snapshot::Snapshot;

/// Whether two types differ at most in their defaults.
pub fn same_shape(a: &Type, b: &Type) -> bool {
    match (a, b) {
        (Type::Record(a), Type::Record(b)) | (Type::Variant(a), Type::Variant(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.name == b.name && same_shape(&a.ty, &b.ty))
        }
        (Type::Option(a), Type::Option(b)) | (Type::List(a), Type::List(b)) | (Type::Map(a), Type::Map(b)) => {
            same_shape(a, b)
        }
        (Type::Tuple(a), Type::Tuple(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_shape(a, b)),
        _ => a == b,
    }
}

/// Says why stored values would not keep their meaning under a new type.
fn check_evolution(old: &Type, new: &Type) -> Result<(), String> {
    let within =
        |old: &Field, new: &Field| check_evolution(&old.ty, &new.ty).map_err(|it| format!("in `{}`, {it}", old.name));
    match (old, new) {
        (Type::Int(old), Type::Int(new)) if new.bits > old.bits && new.signed >= old.signed => Ok(()),
        (Type::Option(old), Type::Option(new))
        | (Type::List(old), Type::List(new))
        | (Type::Map(old), Type::Map(new)) => check_evolution(old, new),
        (Type::Tuple(old), Type::Tuple(new)) if old.len() == new.len() => {
            old.iter().zip(new).try_for_each(|(old, new)| check_evolution(old, new))
        }
        (Type::Record(old), Type::Record(new)) => {
            new.iter().try_for_each(|new| match old.iter().find(|it| it.name == new.name) {
                Some(old) => within(old, new),
                None => new
                    .fallback()
                    .map(drop)
                    .ok_or(format!("the new field `{}` is neither optional nor has a default", new.name)),
            })
        }
        (Type::Variant(old), Type::Variant(new)) => old.iter().try_for_each(|old| {
            within(old, new.iter().find(|it| it.name == old.name).ok_or(format!("the case `{}` is gone", old.name))?)
        }),
        _ if old == new => Ok(()),
        _ => Err(format!("{old} has become {new}")),
    }
}

/// The way of one stored state into one of the function's.
struct Route {
    to: usize,
    decoder: Decoder,
    /// Its index, and the layout of what it must give.
    migration: Option<(usize, Layout)>,
    changes_ttl: bool,
}

fn route(old: &StoredState, to: usize, new: &StateInfo) -> Result<Route, String> {
    let ((old_key, old_value), (new_key, new_value)) = (old.holds.types(), new.holds.types());
    if old.holds.kind() != new.holds.kind() {
        return Err(format!("it was a {} state, and is now a {} state", old.holds.kind(), new.holds.kind()));
    }
    if let Some((old_key, new_key)) = old_key.zip(new_key).filter(|(old, new)| !same_shape(old, new)) {
        return Err(format!("the type of its keys has changed from {old_key} to {new_key}"));
    }
    // A migration written for exactly this type knows better than the rules do.
    let exact = new.migrations.iter().position(|from| same_shape(old_value, from) && !same_shape(old_value, new_value));
    let migration = match check_evolution(old_value, new_value) {
        Err(cause) if exact.is_none() => {
            let near = new.migrations.iter().position(|from| check_evolution(old_value, from).is_ok());
            Some(near.ok_or_else(|| format!("{cause}, and no `#[state(migrate = …)]` takes {old_value}"))?)
        }
        _ => exact,
    };
    let decoded = migration.map_or(new_value, |index| &new.migrations[index]);
    let decoder = Decoder::new(&Format::Row(old_value.clone()).into(), decoded).map_err(|error| error.to_string())?;
    let migration = migration.map(|index| (index, Layout::new([new_value])));
    Ok(Route { to, decoder, migration, changes_ttl: old.ttl_ms != new.ttl_ms })
}

pub struct Upgrade<'a> {
    operator: &'a OperatorNode,
    /// By stored state. None drops it.
    routes: Vec<Option<Route>>,
    instance: Option<Box<dyn Instance>>,
    now: i64,
}

impl<'a> Upgrade<'a> {
    /// `refuse` gets each state that cannot be kept, and why.
    pub fn new(old: &[StoredState], operator: &'a OperatorNode, mut refuse: impl FnMut(&str, &str)) -> Upgrade<'a> {
        let routes = old.iter().map(|old| {
            let new = operator.function.states.iter().enumerate().find(|(_, new)| new.name == old.name);
            let route = new.ok_or("the function no longer has it".to_owned()).and_then(|(to, new)| route(old, to, new));
            route.map_err(|cause| refuse(&old.name, &cause)).ok()
        });
        Upgrade { operator, routes: routes.collect(), instance: None, now: now() }
    }

    /// Whether one of the function's states comes from a stored one.
    pub fn fills(&self, state: usize) -> bool {
        self.routes.iter().flatten().any(|route| route.to == state)
    }

    pub fn changes_nothing(&self) -> bool {
        let is_plain =
            |route: &Route| route.decoder.changes_nothing() && route.migration.is_none() && !route.changes_ttl;
        self.routes
            .iter()
            .enumerate()
            .all(|(from, route)| route.as_ref().is_some_and(|it| it.to == from && is_plain(it)))
    }

    /// Gives all of a stored node's cells, converted and in order.
    pub fn rewrite(
        &mut self,
        stored: &Snapshot,
        id: u32,
        mut each: impl FnMut(Shelf, Cell<'_>) -> Result<()>,
    ) -> Result<()> {
        const SORTED_AT_ONCE: usize = 1 << 20;
        for shelf in [Shelf::Keyed, Shelf::Broadcast] {
            // States may have changed places, which reorders the cells of one hash.
            let (mut converted, mut last_hash) = (Vec::new(), 0);
            stored.scan(space(id, shelf), 0..=u32::MAX, |cell| {
                if std::mem::replace(&mut last_hash, cell.hash) != cell.hash && converted.len() > SORTED_AT_ONCE {
                    sort_journals(&[&std::mem::take(&mut converted)], |cell| each(shelf, cell))?;
                }
                self.convert(cell, &mut converted).with_context(|| self.subject(cell))
            })?;
            sort_journals(&[&converted], |cell| each(shelf, cell))?;
        }
        stored.scan(space(id, Shelf::Notes), 0..=u32::MAX, |cell| each(Shelf::Notes, cell))
    }

    fn subject(&self, cell: Cell<'_>) -> String {
        let route = self.routes.get(usize::from(cell.state)).and_then(Option::as_ref);
        let state = route.map_or("", |route| &self.operator.function.states[route.to].name);
        let key = self.operator.key.as_ref().and_then(|ty| row_to_json(Reader(cell.key).value(ty).ok()?, ty).ok());
        format!("`{state}`{}", key.map(|key| format!(" of key {}", excerpt(key.as_bytes()))).unwrap_or_default())
    }

    fn convert(&mut self, cell: Cell<'_>, out: &mut Vec<u8>) -> Result<()> {
        let Some(Some(route)) = self.routes.get_mut(usize::from(cell.state)) else {
            // Timers and windows stay as they are.
            (cell.state >= EVENT_TIMER).then(|| cell.write(out));
            return Ok(());
        };
        let (OperatorNode { component, function, params, limits, .. }, mut value) = (self.operator, Vec::new());
        route.decoder.decode(cell.value.unwrap_or_default(), &mut value)?;
        if let Some((migration, layout)) = &route.migration {
            let launch = || {
                component.launch(Launch {
                    function: &function.name,
                    params,
                    limits: *limits,
                    subtask: 0,
                    subtasks: 1,
                    state: None,
                })
            };
            let instance = self.instance.take().map_or_else(launch, Ok);
            let migrated = instance.and_then(|it| self.instance.insert(it).migrate(route.to, *migration, &value));
            value = migrated.map_err(|cause| anyhow!("its migration failed: {}", printable(&cause)))?;
            layout.check_whole(&value)?;
        }
        let expiry = function.states[route.to]
            .ttl_ms
            .map_or(NEVER, |ttl| cell.expiry.min(self.now.saturating_add(ttl)).min(NEVER - 1));
        Cell { state: route.to as u16, value: Some(&value), expiry, ..cell }.write(out);
        Ok(())
    }
}
