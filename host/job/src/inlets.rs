//! How records get into an operator: as which type, under which key, and to which subtask.

use penstock_core::function::{FunctionInfo, StateInfo};
use penstock_core::plan::{Consumer, Edge, Inlet, KeyFrom, LookupOrder, Port, Route};
use penstock_core::text::{same_name, suggestion};
use penstock_row::Type;

use crate::graph::{Node, Wire};
use crate::planner::Planner;
use crate::report::At;
use crate::spec::Operator;
use crate::stream::Stream;
use crate::views::{ViewMaker, can_be_key, key_members};

pub struct Input<'a> {
    pub wire: &'a Wire,
    pub stream: Stream,
    case: Option<u32>,
    ty: &'a Type,
}

pub struct Inputs<'a> {
    pub list: Vec<Input<'a>>,
    /// False if an error elsewhere has hidden some, so that nothing should be concluded from their absence.
    pub is_whole: bool,
}

pub struct Routing {
    pub key: Option<Type>,
    /// Of all inputs but the broadcast ones.
    pub route: Route,
}

pub fn key_fields<'s>(spec: &'s Operator<'_>, port: Port) -> Option<&'s At<Vec<String>>> {
    match port {
        Port::First => spec.key_by.as_ref(),
        Port::Second => spec.second_key_by.as_ref().or(spec.key_by.as_ref()),
        Port::Broadcast => None,
    }
}

impl Planner<'_> {
    /// The type that a function reads from a wire, and the case of its broadcast type that this fills.
    pub fn input_type<'f>(
        &self,
        wire: &Wire,
        info: &'f FunctionInfo,
    ) -> Result<(Option<u32>, &'f Type), Option<At<String>>> {
        let ty = match wire.port {
            Port::First => &info.input,
            Port::Second => info.second_input.as_ref().ok_or(None)?,
            Port::Broadcast => info.broadcast_input.as_ref().ok_or(None)?,
        };
        let cases = if let (Type::Variant(cases), Port::Broadcast) = (ty, wire.port) { &cases[..] } else { &[] };
        let name = wire.case.as_ref().unwrap_or(&wire.name);
        match cases.iter().position(|case| same_name(&case.name, &name.value)) {
            Some(index) => Ok((Some(index as u32), &cases[index].ty)),
            None if wire.case.is_none() => Ok((None, ty)),
            None => {
                let hint = suggestion(&name.value, cases.iter().map(|case| case.name.as_str()));
                Err(Some(At {
                    value: format!("the function's broadcast type has no case `{}`; {hint}", name.value),
                    ..*name
                }))
            }
        }
    }

    pub fn inputs<'a>(&'a self, node: Node, info: &'a FunctionInfo) -> Inputs<'a> {
        let input = |wire| {
            let stream = self.stream(wire)?.clone();
            let found =
                self.input_type(wire, info).map_err(|error| error.map(|it| self.report.error(it.place, it.value)));
            let (case, ty) = found.ok()?;
            for cause in stream.shapes.iter().filter_map(|shape| shape.check(ty).err()) {
                let message = format!("`{}` does not fit the function `{}`: {cause}", wire.name.value, info.name);
                self.report.error(wire.name.place, message);
            }
            Some(Input { wire, stream, case, ty })
        };
        let list: Vec<_> = self.graph.inputs(node).filter_map(input).collect();
        Inputs { is_whole: !list.is_empty() && list.len() == self.graph.inputs(node).count(), list }
    }

    /// For a function that declares no key type: that of the fields where anything knows them, and else text.
    fn infer_key(&self, spec: &Operator<'_>, data: &[&Input<'_>]) -> Option<Type> {
        let Some(named) = data.iter().find_map(|input| key_fields(spec, input.wire.port)) else {
            return data.iter().find_map(|input| input.stream.key.clone());
        };
        let known = |index: usize| {
            data.iter().find_map(|input| {
                let name = key_fields(spec, input.wire.port)?.value.get(index)?;
                ViewMaker::new(input.ty, &input.stream, self.report).known_type(name)
            })
        };
        let mut types: Vec<_> = (0..named.value.len()).map(|index| known(index).unwrap_or(Type::String)).collect();
        if types.len() == 1 { types.pop() } else { Some(Type::Tuple(types)) }
    }

    pub fn routing(
        &self,
        spec: &Operator<'_>,
        info: &FunctionInfo,
        inputs: &Inputs<'_>,
        lookup: Option<LookupOrder>,
    ) -> Option<Routing> {
        let (table, name) = (&spec.table, &info.name);
        let data: Vec<_> = inputs.list.iter().filter(|input| input.wire.port != Port::Broadcast).collect();
        let is_asked_for = table.has("key_by") || table.has("second_key_by");
        let need = match info.states.iter().find(|state| StateInfo::is_keyed(state)) {
            _ if info.key.is_some() => Some(format!("the function `{name}` is keyed")),
            Some(state) => Some(format!("the function `{name}` has the keyed state `{}`", state.name)),
            None if lookup == Some(LookupOrder::PerKey) => Some("its lookup is ordered per key".to_owned()),
            None => is_asked_for.then(|| "its other input is keyed".to_owned()),
        };
        if need.is_none() && (spec.partition.is_some() || data.iter().any(|input| input.stream.key.is_none())) {
            let route = match (lookup, spec.partition) {
                (Some(_), Some(_)) => return table.refuse("partition", "a lookup's `order` decides its partitioning"),
                (Some(LookupOrder::Ordered), None) => Route::Single,
                (Some(_), None) => Route::Rebalance,
                (None, partition) => partition.unwrap_or(Route::Forward),
            };
            return Some(Routing { key: None, route });
        }
        if spec.partition.is_some() {
            table.error("partition", format!("`{}` is keyed, so its key decides its partitioning", table.name));
        }
        let key = info.key.clone().or_else(|| self.infer_key(spec, &data));
        let lacks_key = |input: &&Input<'_>| key_fields(spec, input.wire.port).is_none() && input.stream.key.is_none();
        if data.iter().any(lacks_key) && !key.as_ref().is_some_and(Type::is_unit) && !table.may_have("key_by") {
            table.error("", format!("`{}` needs `key_by`: {}", table.name, need.unwrap_or_default()));
        }
        if let Some(key) = key.as_ref().filter(|key| !can_be_key(key)) {
            table.error(
                "key_by",
                format!("a key cannot be {key}: equal floats, maps and JSON values may differ in their bytes"),
            );
        }
        Some(Routing { key, route: Route::ByKey })
    }

    pub fn edges(
        &self,
        spec: &Operator<'_>,
        operator: usize,
        inputs: &Inputs<'_>,
        key: Option<&Type>,
        route: Route,
    ) -> Vec<Edge> {
        let edge = |Input { wire, stream, case, ty }: &Input<'_>| {
            let (mut maker, is_broadcast) = (ViewMaker::new(ty, stream, self.report), wire.port == Port::Broadcast);
            let mut takes_upstream_key = false;
            match (key.filter(|_| !is_broadcast), key_fields(spec, wire.port), &stream.key) {
                (Some(key), Some(fields), _) => match key_members(key, &fields.value) {
                    Some(types) => maker.key_by(fields, &types),
                    None => self
                        .report
                        .error(fields.place, format!("the key is {key}, which these fields do not match in number")),
                },
                (Some(key), None, Some(set)) if key == set => takes_upstream_key = true,
                (Some(key), None, Some(set)) if !key.is_unit() => {
                    self.report.error(
                        wire.name.place,
                        format!("`{}` is keyed by {set}, where {key} is needed", wire.name.value),
                    );
                }
                _ => {}
            }
            let mut view = maker.finish();
            view.case = *case;
            if takes_upstream_key {
                view.key = Some(KeyFrom::Upstream);
            }
            if is_broadcast && spec.broadcast_in_watermark && !stream.has_event_time {
                self.report.error(
                    wire.name.place,
                    format!("`{}` has no event time to count in the watermark", wire.name.value),
                );
            }
            let in_watermark = stream.has_event_time && (!is_broadcast || spec.broadcast_in_watermark);
            let route = if is_broadcast { Route::Broadcast } else { route };
            let inlet = Inlet { operator, port: wire.port, route, view, in_watermark };
            Edge { from: stream.from, to: Consumer::Operator(Box::new(inlet)) }
        };
        inputs.list.iter().map(edge).collect()
    }
}
