//! Converts stored values for a plan: for good when a job starts, and on trial before a swap.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use penstock_core::cells::{Cell, NEVER};
use penstock_core::plan::{OperatorNode, Plan};
use penstock_core::recovery::{Misfit, Obstacle, Shelf};
use penstock_core::schema::{Schema, Standing, StoredState};
use penstock_core::time::now;
use penstock_state::shown::show_key;
use penstock_state::{Converter, is_crowded};

use crate::Place;
use crate::fit::{Fit, kind_of};
use crate::manifest::{StoredNode, space};
use crate::run::RunWriter;
use crate::snapshot::Snapshot;

const SHELVES: [Shelf; 2] = [Shelf::Keyed, Shelf::Broadcast];

/// An operator that goes on with its state.
struct Heir<'a> {
    operator: &'a OperatorNode,
    id: u32,
    old: &'a Schema,
    new: &'a Schema,
}

impl Heir<'_> {
    fn changes_ttl(&self) -> bool {
        self.old.states.iter().zip(&self.new.states).any(|(old, new)| old.ttl_ms != new.ttl_ms)
    }

    fn subject(&self, cell: Cell<'_>) -> String {
        let name = &self.operator.name;
        let key = show_key(self.operator, cell.key).map(|key| format!(" of key {key}")).unwrap_or_default();
        let state = self.new.states.get(usize::from(cell.state)).map_or("", |state| &state.name);
        format!("cannot convert the state of `{name}`: `{state}`{key}")
    }

    fn verify(&self, stored: &Snapshot) -> Result<()> {
        let mut converter = Converter::new(self.new, self.operator);
        let mut is_unsettled = !converter.has_all_routes() || is_crowded(self.new);
        let shelves = if converter.may_fail() { &SHELVES[..] } else { &[] };
        for shelf in shelves {
            stored.scan(space(self.id, *shelf), 0..=u32::MAX, |cell| {
                match converter.convert(cell.state, cell.form, cell.value.unwrap_or_default()) {
                    Ok(_) => {}
                    // The running version may have a way with it that the next lacks.
                    Err(_) if self.old.states[usize::from(cell.state)].form != cell.form => is_unsettled = true,
                    Err(error) => bail!(Misfit(format!("{}: {error}", self.subject(cell)))),
                }
                Ok(())
            })?;
        }
        if is_unsettled { Err(Obstacle::Unsettled.into()) } else { Ok(()) }
    }

    fn needs_rewriting(&self) -> bool {
        let is_stale = |state: &StoredState| match state.standing {
            Standing::Active => !state.forms.is_empty(),
            Standing::Dormant => false,
            Standing::Dropped => true,
        };
        self.changes_ttl() || self.new.states.iter().any(is_stale)
    }

    /// Writes all its cells again under another id, with one form for each state. Returns their schema.
    fn rewrite(&self, stored: &Snapshot, id: u32, writer: &mut RunWriter) -> Result<Schema> {
        let (mut states, mut places) = (Vec::new(), Vec::new());
        for state in &self.new.states {
            places.push((state.standing != Standing::Dropped).then_some(states.len() as u16));
            states.extend(match state.standing {
                Standing::Active => Some(StoredState { forms: vec![], form: 0, migrating: vec![], ..state.clone() }),
                Standing::Dormant => Some(state.clone()),
                Standing::Dropped => None,
            });
        }
        let (mut converter, now) = (Converter::new(self.new, self.operator), now());
        for shelf in SHELVES {
            stored.scan(space(self.id, shelf), 0..=u32::MAX, |cell| {
                let state = match places.get(usize::from(cell.state)) {
                    Some(Some(state)) => *state,
                    Some(None) => return Ok(()),
                    // Timers and windows stay as they are.
                    None => return writer.push(space(id, shelf), cell),
                };
                let value = converter.convert(cell.state, cell.form, cell.value.unwrap_or_default());
                let value = value.with_context(|| self.subject(cell))?;
                let form = converter.form(cell.state).map_or(cell.form, |_| 0);
                let ttl = states[usize::from(state)].ttl_ms;
                let expiry = ttl.map_or(NEVER, |ttl| cell.expiry.min(now.saturating_add(ttl)).min(NEVER - 1));
                writer.push(space(id, shelf), Cell { state, value: Some(&value), form, expiry, ..cell })
            })?;
        }
        stored.scan(space(self.id, Shelf::Notes), 0..=u32::MAX, |cell| writer.push(space(id, Shelf::Notes), cell))?;
        Ok(Schema { states, versions: self.new.versions.clone() })
    }
}

impl Fit<'_> {
    /// Each with its index.
    fn heirs<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = (usize, Heir<'a>)> {
        plan.operators.iter().zip(&self.schemas).enumerate().filter_map(|(index, (operator, new))| {
            let node = self.kept.get(operator.name.as_str())?;
            Some((index, Heir { operator, id: node.id, old: &node.operator()?.schema, new }))
        })
    }

    /// Tries each value whose conversion is not certain. Fails with a `Misfit` or an `Obstacle`.
    pub fn verify(&self, stored: &Snapshot, plan: &Plan) -> Result<()> {
        self.heirs(plan).try_for_each(|(_, heir)| heir.verify(stored))
    }

    /// Why cells would have to be rewritten or read again before the plan can run.
    pub fn cause_of_restart(&self, plan: &Plan) -> Option<String> {
        let afresh = plan.nodes().map(|node| plan.name_of(node)).find(|name| !self.kept.contains_key(name));
        let ttl = self.heirs(plan).find(|(_, heir)| heir.changes_ttl());
        let ttl = ttl.map(|(_, heir)| format!("a TTL of `{}` changes", heir.operator.name));
        afresh.map(|name| format!("`{name}` starts afresh")).or(ttl)
    }

    /// The checkpoint as the plan will use it. What has to be converted goes into new runs, which count only once the
    /// manifest is written.
    pub fn settle(&self, stored: &Snapshot, plan: &Plan, place: &Place) -> Result<Snapshot> {
        let (mut settled, mut schemas, mut kept) = (stored.clone(), self.schemas.clone(), Vec::new());
        for (index, heir) in self.heirs(plan).filter(|(_, heir)| heir.needs_rewriting()) {
            let (id, mut writer) = (settled.manifest.new_id(), RunWriter::new(place));
            schemas[index] = heir.rewrite(stored, id, &mut writer)?;
            settled.runs.push(Arc::new(writer.finish()?));
            kept.push((heir.operator.name.as_str(), id));
        }
        kept.extend(self.kept.iter().map(|(name, node)| (*name, node.id)));
        let nodes = plan.nodes().map(|node| {
            let name = plan.name_of(node);
            let id = kept.iter().find(|it| it.0 == name).map_or_else(|| settled.manifest.new_id(), |it| it.1);
            (name.to_owned(), StoredNode { id, kind: kind_of(plan, node, &schemas) })
        });
        settled.manifest.nodes = nodes.collect();
        (settled.manifest.job, settled.manifest.revision) = (plan.name.clone(), plan.revision);
        Ok(settled)
    }
}
