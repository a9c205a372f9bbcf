//! Finds each operator's function, and gives it its parameters and TTLs.

use std::sync::Arc;

use penstock_core::batch::{Encoding, Format};
use penstock_core::function::{Component, FunctionInfo, Launch};
use penstock_core::text::{quoted_list, same_name, suggestion};
use penstock_formats::Decoder;
use penstock_row::{Field, Type};
use serde_json::Value as Json;

use crate::Resources;
use crate::document::json;
use crate::spec::{Operator, milliseconds};

pub struct Function {
    pub component: Arc<dyn Component>,
    pub info: FunctionInfo,
    pub params: Vec<u8>,
}

pub fn load(spec: &Operator<'_>, resources: &dyn Resources) -> Option<Function> {
    let table = &spec.table;
    let component =
        resources.component(spec.component.as_ref()?).map_err(|error| table.error("component", error)).ok()?;
    let functions = component.functions();
    let names = || functions.iter().map(|function| function.name.as_str());
    let named =
        functions.iter().find(|function| same_name(&function.name, spec.function.as_deref().unwrap_or(table.name)));
    let mut info = match (named, &spec.function, functions) {
        (Some(function), ..) | (None, None, [function]) => function.clone(),
        (None, Some(name), _) => {
            return table
                .refuse("function", format!("the component has no function `{name}`; {}", suggestion(name, names())));
        }
        (None, None, _) => {
            return table.refuse("component", format!("set `function` to one of {}", quoted_list(names())));
        }
    };
    apply_ttls(spec, &mut info);
    let params = params(spec, &info);
    if let Some(params) = &params {
        let trial = Launch { function: &info.name, params, limits: spec.limits, subtask: 0, subtasks: 1 };
        if let Err(cause) = component.launch(trial) {
            table.error("params", format!("the function `{}` failed to open: {cause}", info.name));
        }
    }
    Some(Function { component, info, params: params.unwrap_or_default() })
}

fn apply_ttls(spec: &Operator<'_>, info: &mut FunctionInfo) {
    if let Some(ttls) = &spec.ttl {
        for entry in ttls.entries {
            let ttl = ttls.positive_duration(&entry.key).map(milliseconds);
            match info.states.iter().position(|state| state.name == entry.key && !spec.table.has("window")) {
                Some(index) => info.states[index].ttl_ms = ttl,
                None => {
                    let hint = suggestion(&entry.key, info.states.iter().map(|state| state.name.as_str()));
                    ttls.error(
                        &entry.key,
                        format!("the function has no state `{}` that can expire; {hint}", entry.key),
                    );
                }
            }
        }
    }
    for state in info.states.iter().filter(|state| !state.is_keyed() && state.ttl_ms.is_some()) {
        spec.table
            .error("ttl", format!("`{}` is broadcast state, which cannot expire: subtasks would differ", state.name));
    }
}

/// The row of the function's parameters, if all are right.
fn params(spec: &Operator<'_>, info: &FunctionInfo) -> Option<Vec<u8>> {
    let table = spec.params.as_ref();
    let value = |field: &Field| {
        let given = table.and_then(|table| Some((table, table.item(&field.name)?)));
        let Some((table, item)) = given else {
            let message =
                format!("the function needs the parameter `{}`, of type {}, in `params`", field.name, field.ty);
            return field.fallback().map(<[u8]>::to_vec).or_else(|| spec.table.refuse("params", message));
        };
        let text = item.text().filter(|_| *field.ty.required() == Type::String);
        let (json, mut row) = (text.map_or_else(|| json(&item.value), Json::from).to_string(), Vec::new());
        let decoded = Decoder::new(&Encoding::from(Format::Json), &field.ty)
            .and_then(|mut it| it.decode(json.as_bytes(), &mut row));
        decoded
            .map_err(|cause| table.error(&field.name, format!("parameter `{}`: {cause}", field.name)))
            .ok()
            .map(|()| row)
    };
    let values: Vec<_> = info.params.fields().iter().map(value).collect();
    table.inspect(|table| table.refuse_unknown_keys());
    Some(values.into_iter().collect::<Option<Vec<_>>>()?.concat())
}
