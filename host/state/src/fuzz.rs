use std::sync::Arc;

use penstock_core::cells::Journal;
use penstock_core::function::{Component, FunctionInfo, Holds, Instance, Launch, Limits, Role, StateInfo};
use penstock_core::layout::Layout;
use penstock_core::memory::StateMemory;
use penstock_core::plan::OperatorNode;
use penstock_core::schema::Schema;
use penstock_fuzz::fuzz;
use penstock_row::{Reader, Type, Write};

use crate::{State, evolve};

struct NoCode;

impl Component for NoCode {
    fn functions(&self) -> &[FunctionInfo] {
        &[]
    }

    fn digest(&self) -> &str {
        ""
    }

    fn launch(&self, _: Launch<'_>) -> Result<Box<dyn Instance>, String> {
        Err("it has no code".into())
    }
}

fn operator(types: &[Type]) -> OperatorNode {
    let state = |ty: &Type| StateInfo {
        name: ty.to_string(),
        holds: Holds::Value(ty.clone()),
        ttl_ms: None,
        migrations: vec![],
    };
    let function = FunctionInfo {
        name: "f".into(),
        role: Role::Process,
        input: Type::UNIT,
        second_input: None,
        broadcast_input: None,
        key: Some(Type::Bool),
        params: Type::UNIT,
        outputs: Vec::new(),
        states: types.iter().map(state).collect(),
        counters: Vec::new(),
    };
    OperatorNode {
        name: "step".into(),
        component: Arc::new(NoCode),
        function,
        params: Vec::new(),
        limits: Limits::default(),
        outputs: Vec::new(),
        key: Some(Type::Bool),
        diverts_late: false,
        dead_letters: false,
        gate: None,
        window: None,
        lookup: None,
    }
}

/// By slot, and then by state.
type Values<'a> = [[Option<&'a [u8]>; 3]; 2];

/// None if any write is unsound.
fn applied<'a>(mut values: Values<'a>, mut writes: Reader<'a>, types: &[Type]) -> Option<Values<'a>> {
    while !writes.is_empty() {
        let (slot, index, value) =
            (writes.u32().ok()? as usize, writes.u32().ok()? as usize, writes.optional_blob().ok()?);
        *values.get_mut(slot)?.get_mut(index)? = value;
        value.map_or(Ok(()), |row| Layout::new([&types[index]]).check_whole(row)).ok()?;
    }
    Some(values)
}

#[test]
fn fuzz_writes_to_values_all_apply_or_none_does() {
    let types = [Type::String, Type::UNIT, Type::Option(Type::F64.into())];
    let (operator, mut sample) = (operator(&types), Vec::new());
    let schema = evolve(&Schema::default(), &operator, |state, why| panic!("{state}: {why}"));
    let (text, float) = (&b"\x03\0\0\0a\xC3\xA9"[..], &[1; 9][..]);
    for (slot, index, value) in
        [(0, 0, Some(text)), (1, 2, Some(float)), (0, 1, Some(&[][..])), (1, 0, None), (0, 2, Some(&[0][..]))]
    {
        sample.put_u32(slot);
        sample.put_u32(index);
        sample.put_optional_blob(value);
    }
    let before = applied(Values::default(), Reader(&sample), &types).unwrap();
    let memory = Arc::new(StateMemory::new(1 << 40, Arc::new(|| anyhow::bail!("there is no disk"))));
    fuzz(3_000, &[&sample], |input| {
        let mut state = State::new(&operator, &schema, &memory, Journal::new(true), Journal::new(false));
        let ids = [0, 1].map(|key| state.keys.intern(&[key], key.into()));
        assert_eq!(ids.map(|id| state.slot(id, &mut Vec::new())), [0, 1]);
        state.write_values(&sample).unwrap();
        let expected = applied(before, Reader(input), &types);
        assert_eq!(state.write_values(input).is_ok(), expected.is_some());
        let values = ids.map(|id| [0, 1, 2].map(|index| state.keys.entry(id).value(index)));
        assert_eq!(values, expected.unwrap_or(before));
        state.commit();
        expected.is_some()
    });
}
