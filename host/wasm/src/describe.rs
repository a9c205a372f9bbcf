//! Checks what a component says of itself.

use std::collections::HashSet;
use std::vec::IntoIter;

use anyhow::{Context, Result, bail, ensure};
use penstock_core::function::{FunctionInfo, Holds, OutputInfo, Role, StateInfo};
use penstock_core::layout::Layout;
use penstock_core::limits::{NESTING, SCHEMA_NODES, STATES};
use penstock_core::text::excerpt;
use penstock_row::{Field, Int, Type};

use crate::bindings::penstock::function::types::{self, Node, Shape};

pub fn functions(described: Vec<types::Function>) -> Result<Vec<FunctionInfo>> {
    ensure!(!described.is_empty(), "it holds no function");
    check_names("function", described.iter().map(|function| &function.name))?;
    let checked = described.into_iter().map(|described| {
        let name = described.name.clone();
        function(described).with_context(|| format!("its function `{name}` is not valid"))
    });
    checked.collect()
}

fn check_names<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        let shown = || excerpt(name.as_bytes());
        ensure!(name.len() <= 256 && !name.contains(char::is_control), "`{}` cannot name a {what}", shown());
        ensure!(seen.insert(name), "the {what} `{}` is declared twice", shown());
    }
    Ok(())
}

fn function(described: types::Function) -> Result<FunctionInfo> {
    ensure!(described.states.len() <= STATES, "it has more than {STATES} states");
    check_names("state", described.states.iter().map(|state| &state.name))?;
    check_names("counter", described.counters.iter())?;
    let mut outputs = described.outputs.into_iter().map(output).collect::<Result<Vec<_>>>()?;
    let role = match described.role {
        types::Role::Process => Role::Process,
        types::Role::Aggregate => Role::Aggregate,
        types::Role::Lookup(row) => match outputs.pop() {
            Some(OutputInfo { value: Some(query), key: None, timed: false, .. }) => {
                Role::Lookup { query, row: schema(row)? }
            }
            _ => bail!("a lookup's last output must carry its queries"),
        },
    };
    ensure!(outputs.first().is_some_and(|main| main.name.is_empty()), "its first output must have no name");
    check_names("side output", outputs.iter().map(|output| &output.name))?;
    let function = FunctionInfo {
        name: described.name,
        role,
        input: schema(described.input)?,
        second_input: described.second_input.map(schema).transpose()?,
        broadcast_input: described.broadcast_input.map(schema).transpose()?,
        key: described.key.map(schema).transpose()?,
        params: schema(described.params)?,
        outputs,
        states: described.states.into_iter().map(state).collect::<Result<_>>()?,
        counters: described.counters,
    };
    ensure!(matches!(function.params, Type::Record(_)), "its parameters must be a record");
    let has_one_input = function.second_input.is_none() && function.broadcast_input.is_none();
    ensure!(has_one_input || function.role == Role::Process, "aggregates and lookups have one input");
    if function.role == Role::Aggregate {
        ensure!(function.key.is_some(), "an aggregate must have a key");
        let only_accumulator = matches!(&function.states[..], [StateInfo { holds: Holds::Value(_), ttl_ms: None, .. }]);
        ensure!(only_accumulator, "an aggregate has no state but its accumulator");
    }
    Ok(function)
}

fn output(described: types::Output) -> Result<OutputInfo> {
    let (value, key) = (described.value.map(schema).transpose()?, described.key.map(schema).transpose()?);
    Ok(OutputInfo { name: described.name, value, key, timed: described.timed })
}

fn state(described: types::State) -> Result<StateInfo> {
    let holds = match described.holds {
        types::Holds::Value(value) => Holds::Value(schema(value)?),
        types::Holds::List(item) => Holds::List(schema(item)?),
        types::Holds::Map((key, value)) => Holds::Map(schema(key)?, schema(value)?),
        types::Holds::Broadcast((key, value)) => Holds::Broadcast(schema(key)?, schema(value)?),
    };
    let ttl_ms = described.ttl_ms.map(|ttl| i64::try_from(ttl).unwrap_or(i64::MAX));
    let migrations = described.migrations.into_iter().map(schema).collect::<Result<_>>()?;
    Ok(StateInfo { name: described.name, holds, ttl_ms, migrations })
}

fn schema(nodes: types::Schema) -> Result<Type> {
    ensure!(nodes.len() <= SCHEMA_NODES, "a type has more than {SCHEMA_NODES} parts");
    let mut nodes = nodes.into_iter();
    let root = field(&mut nodes, 0)?;
    ensure!(nodes.next().is_none(), "nodes follow the end of a schema");
    Ok(root.ty)
}

fn field(nodes: &mut IntoIter<Node>, depth: usize) -> Result<Field> {
    ensure!(depth <= NESTING, "a type is nested more than {NESTING} deep");
    let node = nodes.next().context("a schema ends too soon")?;
    let mut members = (0..node.members).map(|_| field(nodes, depth + 1)).collect::<Result<Vec<_>>>()?;
    if matches!(node.shape, Shape::Record | Shape::Variant) {
        check_names("field", members.iter().map(|member| &member.name))?;
    }
    let int = |signed, bits| Type::Int(Int { signed, bits });
    let ty = match (node.shape, members.len()) {
        (Shape::Bool, 0) => Type::Bool,
        (Shape::S8, 0) => int(true, 8),
        (Shape::S16, 0) => int(true, 16),
        (Shape::S32, 0) => int(true, 32),
        (Shape::S64, 0) => int(true, 64),
        (Shape::U8, 0) => int(false, 8),
        (Shape::U16, 0) => int(false, 16),
        (Shape::U32, 0) => int(false, 32),
        (Shape::U64, 0) => int(false, 64),
        (Shape::F32, 0) => Type::F32,
        (Shape::F64, 0) => Type::F64,
        (Shape::String, 0) => Type::String,
        (Shape::Bytes, 0) => Type::Bytes,
        (Shape::Timestamp, 0) => Type::Timestamp,
        (Shape::Json, 0) => Type::Json,
        (Shape::Option, 1) => Type::Option(Box::new(members.remove(0).ty)),
        (Shape::List, 1) => Type::List(Box::new(members.remove(0).ty)),
        (Shape::Map, 1) => Type::Map(Box::new(members.remove(0).ty)),
        (Shape::Tuple, _) => Type::Tuple(members.into_iter().map(|member| member.ty).collect()),
        (Shape::Record, _) => Type::Record(members),
        (Shape::Variant, 1..) => Type::Variant(members),
        (shape, count) => bail!("{shape:?} cannot have {count} members"),
    };
    if let Some(default) = &node.default {
        Layout::new([&ty])
            .check_whole(default)
            .with_context(|| format!("the default of `{}`", excerpt(node.name.as_bytes())))?;
    }
    Ok(Field { name: node.name, ty, default: node.default })
}
