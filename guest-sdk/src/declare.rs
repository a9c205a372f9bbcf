//! How a function's own types become its description.

use std::any::type_name;
use std::cell::RefCell;

use penstock_row::{Field, Type};

use crate::bindings::penstock::function::types::{Holds, Node, Output, Schema, Shape, State};
use crate::record::{Row, decode};
use crate::{Record, Result};

/// A struct that is a function. Derive this, implement one kind of function, and name it in [`export!`](crate::export).
///
/// Its name in a job file is the struct's, in kebab case. Each field is one of these:
///
/// | Field | Is |
/// |---|---|
/// | [`ValueState`](crate::ValueState), [`ListState`](crate::ListState), [`MapState`](crate::MapState) | Keyed state. `#[state(ttl = "1h")]` makes it expire |
/// | [`BroadcastState`](crate::BroadcastState) | A table that every subtask has |
/// | [`SideOutput`](crate::SideOutput), [`Counter`](crate::Counter) | An output or a counter, named after the field |
/// | `#[param]`, `#[param(default = 5)]` | A value from the operator's `params` in the job file |
/// | `#[local]` | Something that `open` prepares, such as a compiled pattern. It is lost with the instance |
///
/// `#[state(migrate = f)]` on a state names a `fn(Old) -> Result<New>` for values stored with an earlier type. It may be
/// given several times. For an aggregate's accumulator, it goes on the struct.
#[diagnostic::on_unimplemented(note = "add `#[derive(Function)]` to `{Self}`")]
pub trait Function: Sized + 'static {
    #[doc(hidden)]
    const NAME: &'static str;
    #[doc(hidden)]
    fn declare(declared: &mut Declared);
    #[doc(hidden)]
    fn create(declared: &mut Declared, params: &mut Row<'_>) -> Self;
}

/// A field of a function that stands for something the host holds.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not state, a side output or a counter",
    note = "mark the field `#[param]` to set it in the job file, or `#[local]` to prepare it in `open`"
)]
pub trait Handle {
    fn declare(declared: &mut Declared, name: &str, ttl_ms: Option<u64>) -> Self;
}

/// A handle to state.
pub trait Stores {
    /// What a migration must give.
    type Value: Record;
}

pub(crate) type Migration = Box<dyn Fn(&[u8]) -> Result<Vec<u8>>>;

/// What a function's fields have declared so far.
#[derive(Default)]
pub struct Declared {
    pub params: Vec<Field>,
    pub(crate) side_outputs: Vec<Output>,
    pub(crate) states: Vec<State>,
    /// Indexed like `states`.
    pub(crate) migrations: Vec<Vec<Migration>>,
    pub(crate) counters: Vec<String>,
}

impl Declared {
    /// Returns the state's index.
    pub(crate) fn state(&mut self, name: &str, holds: Holds, ttl_ms: Option<u64>) -> u32 {
        self.states.push(State { name: name.to_owned(), holds, ttl_ms, migrations: Vec::new() });
        self.migrations.push(Vec::new());
        self.states.len() as u32 - 1
    }

    /// Adds a migration to the state last declared.
    pub fn migrate<S: Stores + 'static, Old: Record + 'static>(&mut self, migrate: fn(Old) -> Result<S::Value>) {
        let last = self.states.len() - 1;
        self.states[last].migrations.push(schema::<Old>());
        self.migrations[last].push(Box::new(move |old| migrate(decode(old)).map(|new| row_of(&new))));
    }

    pub(crate) fn value_states(&self) -> usize {
        self.states.iter().filter(|state| matches!(state.holds, Holds::Value(_))).count()
    }
}

fn row_of(value: &impl Record) -> Vec<u8> {
    let mut row = Vec::new();
    value.write(&mut row);
    row
}

pub fn field<T: Record>(name: &str, default: Option<T>) -> Field {
    Field { default: default.as_ref().map(row_of), ..Field::new(name, T::schema()) }
}

/// Describes `T`, which would never end if it held itself.
pub fn nested<T>(describe: impl FnOnce() -> Type) -> Type {
    thread_local!(static WITHIN: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) });
    let name = type_name::<T>();
    assert!(!WITHIN.with_borrow(|outer| outer.contains(&name)), "`{name}` holds itself; use `Json` for such data");
    WITHIN.with_borrow_mut(|outer| outer.push(name));
    let described = describe();
    WITHIN.with_borrow_mut(Vec::pop);
    described
}

pub(crate) fn schema<T: Record>() -> Schema {
    flattened(T::schema())
}

pub(crate) fn flattened(ty: Type) -> Schema {
    let mut nodes = Vec::new();
    flatten(Field::new("", ty), &mut nodes);
    nodes
}

fn flatten(Field { name, ty, default }: Field, nodes: &mut Schema) {
    let unnamed = |ty: Type| Field::new("", ty);
    let (shape, members) = match ty {
        Type::Bool => (Shape::Bool, vec![]),
        Type::Int(int) => {
            let unsigned = [Shape::U8, Shape::U16, Shape::U32, Shape::U64];
            let widths = if int.signed { [Shape::S8, Shape::S16, Shape::S32, Shape::S64] } else { unsigned };
            (widths[(int.bits / 8).ilog2() as usize], vec![])
        }
        Type::F32 => (Shape::F32, vec![]),
        Type::F64 => (Shape::F64, vec![]),
        Type::String => (Shape::String, vec![]),
        Type::Bytes => (Shape::Bytes, vec![]),
        Type::Timestamp => (Shape::Timestamp, vec![]),
        Type::Json => (Shape::Json, vec![]),
        Type::Option(inner) => (Shape::Option, vec![unnamed(*inner)]),
        Type::List(item) => (Shape::List, vec![unnamed(*item)]),
        Type::Map(value) => (Shape::Map, vec![unnamed(*value)]),
        Type::Tuple(members) => (Shape::Tuple, members.into_iter().map(unnamed).collect()),
        Type::Record(fields) => (Shape::Record, fields),
        Type::Variant(cases) => (Shape::Variant, cases),
    };
    nodes.push(Node { shape, name, default, members: members.len() as u32 });
    members.into_iter().for_each(|member| flatten(member, nodes));
}
