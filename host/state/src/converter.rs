//! Gives stored values the types that a function has now.

use std::borrow::Cow;

use anyhow::{Result, anyhow};
use penstock_core::function::Instance;
use penstock_core::layout::Layout;
use penstock_core::plan::OperatorNode;
use penstock_core::schema::Schema;
use penstock_core::text::printable;
use penstock_row::Reader;

use crate::evolution::Route;

pub struct Converter {
    /// By stored state. None for one that the function does not have.
    targets: Vec<Option<Target>>,
    /// For migrations. Their instance is not the one that handles events, which may be in the middle of a call.
    operator: OperatorNode,
    instance: Option<Box<dyn Instance>>,
}

struct Target {
    /// Among the function's states.
    index: usize,
    form: u8,
    layout: Layout,
    keeps_fields: bool,
    /// By form.
    routes: Vec<Result<Route, String>>,
}

impl Converter {
    pub fn new(schema: &Schema, operator: &OperatorNode) -> Converter {
        let mut targets: Vec<_> = schema.states.iter().map(|_| None).collect();
        for (index, state) in operator.function.states.iter().enumerate() {
            let Some(id) = schema.active(&state.name).map(usize::from) else { continue };
            let (stored, layout) = (&schema.states[id], Layout::new([state.holds.types().1]));
            let route = |(form, ty)| match Route::new(ty, state)? {
                Route { migration: None, .. } if stored.migrating.contains(&form) => {
                    Err(format!("it is still {ty}, and no `#[state(migrate = …)]` takes that"))
                }
                route => Ok(route),
            };
            let routes = (0..).zip(&stored.forms).map(route).collect();
            targets[id] = Some(Target { index, form: stored.form, layout, keeps_fields: stored.keeps_fields, routes });
        }
        Converter { targets, operator: operator.clone(), instance: None }
    }

    fn routes(&self) -> impl Iterator<Item = &Result<Route, String>> {
        self.targets.iter().flatten().flat_map(|target| &target.routes)
    }

    /// Whether there is a way from each type in which values may be stored.
    pub fn has_all_routes(&self) -> bool {
        self.routes().all(Result::is_ok)
    }

    /// Whether that depends on the values.
    pub fn may_fail(&self) -> bool {
        self.routes().any(|route| !route.as_ref().is_ok_and(|it| it.migration.is_none() && it.reshape.doubt.is_none()))
    }

    #[inline]
    fn target(&self, state: u16) -> Option<&Target> {
        self.targets.get(usize::from(state))?.as_ref()
    }

    /// The form that `convert` gives. None if it leaves the state alone.
    #[inline]
    pub fn form(&self, state: u16) -> Option<u8> {
        self.target(state).map(|target| target.form)
    }

    /// Parts a converted value into the function's row and the fields that are kept for other versions.
    #[inline]
    pub fn split<'a>(&self, state: u16, value: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let mut kept = Reader(value);
        match self.target(state).filter(|target| target.keeps_fields) {
            Some(target) if target.layout.skip(&mut kept).is_ok() => (&value[..value.len() - kept.0.len()], kept.0),
            _ => (value, &[]),
        }
    }

    #[inline]
    pub fn convert<'a>(&mut self, state: u16, form: u8, value: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        match self.form(state) {
            Some(wanted) if wanted != form => self.follow_route(state, form, value).map(Cow::Owned),
            _ => Ok(Cow::Borrowed(value)),
        }
    }

    fn follow_route(&mut self, state: u16, form: u8, value: &[u8]) -> Result<Vec<u8>> {
        let Converter { targets, operator, instance } = self;
        let target = targets[usize::from(state)].as_ref();
        let (target, route) = target
            .and_then(|target| Some((target, target.routes.get(usize::from(form))?)))
            .ok_or_else(|| anyhow!("it is of a type that its checkpoint does not list"))?;
        let route = route.as_ref().map_err(|cause| anyhow!(cause.clone()))?;
        let value = route.reshape.apply(value)?;
        let Some(migration) = route.migration else { return Ok(value) };
        let row = Reader(&value).value(&operator.function.states[target.index].migrations[migration])?;
        let migrated = instance.take().map_or_else(|| operator.launch(0, 1), Ok).and_then(|mut launched| {
            let migrated = launched.migrate(target.index, migration, row)?;
            *instance = Some(launched);
            Ok(migrated)
        });
        let migrated = migrated.map_err(|cause| anyhow!("its migration failed: {}", printable(&cause)))?;
        target.layout.check_whole(&migrated)?;
        Ok(migrated)
    }
}
