//! How a function's states lie in an entry. A swap may change that, and each entry follows when it is next used.

use penstock_core::function::{Holds, StateInfo};
use penstock_core::schema::Schema;
use penstock_row::wire::ABSENT;

#[derive(Default)]
pub struct Kinds {
    /// By stored state.
    all: Vec<Kind>,
    generations: Vec<Generation>,
    pub current: u16,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// With its index among the value states.
    Value(u32),
    List,
    /// A state that the function lacks is held as a map too, whatever its kind.
    Map,
}

#[derive(PartialEq)]
pub struct Generation {
    /// For each value state: its stored state, and its form.
    pub values: Vec<(u16, u8)>,
    lists: Vec<u16>,
    pub unset_values: Vec<u8>,
}

impl Kinds {
    pub fn adopt(&mut self, declared: &[StateInfo], schema: &Schema) {
        let (mut values, mut lists) = (Vec::new(), Vec::new());
        self.all = vec![Kind::Map; schema.states.len()];
        for (state, id) in declared.iter().filter_map(|state| Some((state, schema.active(&state.name)?))) {
            self.all[usize::from(id)] = match state.holds {
                Holds::Value(_) => {
                    values.push((id, schema.states[usize::from(id)].form));
                    Kind::Value(values.len() as u32 - 1)
                }
                Holds::List(_) => {
                    lists.push(id);
                    Kind::List
                }
                Holds::Map(..) | Holds::Broadcast(..) => Kind::Map,
            };
        }
        let generation = Generation { unset_values: ABSENT.to_le_bytes().repeat(values.len()), values, lists };
        let known = self.generations.iter().position(|other| *other == generation);
        self.current = known.unwrap_or(self.generations.len()) as u16;
        self.generations.extend(known.is_none().then_some(generation));
    }

    #[inline]
    pub fn of(&self, state: u16) -> Kind {
        self.all.get(usize::from(state)).copied().unwrap_or(Kind::Map)
    }

    #[inline]
    pub fn generation(&self, generation: u16) -> &Generation {
        &self.generations[usize::from(generation)]
    }
}
