//! What an operator's stored cells mean. All of it is part of the checkpoint format.

use penstock_row::Type;
use serde::{Deserialize, Serialize};

use crate::function::Holds;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Schema {
    /// A cell names its state by its index here, which a swap never changes.
    pub states: Vec<StoredState>,
    /// Those that have run on this state, the latest last.
    #[serde(default)]
    pub versions: Vec<Version>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredState {
    pub name: String,
    pub holds: Holds,
    pub ttl_ms: Option<i64>,
    /// The types in which values may be stored. A cell names one by its index. Empty while there is only one.
    #[serde(default)]
    pub forms: Vec<Type>,
    /// That of the type in `holds`.
    #[serde(default)]
    pub form: u8,
    /// The forms that only a migration may convert, since one has been due for them.
    #[serde(default)]
    pub migrating: Vec<u8>,
    /// Whether a value's row may be followed by fields that its type lacks.
    #[serde(default)]
    pub keeps_fields: bool,
    #[serde(default)]
    pub standing: Standing,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    #[default]
    Active,
    /// A rollback has left it to a later version, which may return.
    Dormant,
    /// Its cells go at the next start.
    Dropped,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    pub component: String,
    pub function: String,
    /// The states that a migration has changed since it last ran.
    pub migrated: Vec<String>,
}

impl StoredState {
    pub fn new(name: String, holds: Holds, ttl_ms: Option<i64>) -> StoredState {
        let (forms, migrating) = (Vec::new(), Vec::new());
        StoredState { name, holds, ttl_ms, forms, form: 0, migrating, keeps_fields: false, standing: Standing::Active }
    }

    pub fn type_of(&self, form: u8) -> &Type {
        self.forms.get(usize::from(form)).unwrap_or(self.holds.types().1)
    }
}

impl Schema {
    /// The index of the state that a function has under this name.
    pub fn active(&self, name: &str) -> Option<u16> {
        let is_it = |state: &StoredState| state.name == name && state.standing == Standing::Active;
        self.states.iter().position(is_it).map(|index| index as u16)
    }
}
