//! Works out what to decode from each record: the function's row, and beside it the fields of the key and the time.

use penstock_core::limits::NESTING;
use penstock_core::plan::{FieldPath, KeyFrom, Timing, View};
use penstock_row::{Field, Type};

use crate::report::{At, Report};
use crate::stream::Stream;

pub struct ViewMaker<'a> {
    view: View,
    input: &'a Type,
    stream: &'a Stream,
    report: &'a Report,
}

/// The indexes that lead to a field, and its type.
fn find<'a>(mut ty: &'a Type, path: &[&str]) -> Option<(Vec<usize>, &'a Type)> {
    let mut indexes = Vec::new();
    for name in path {
        let index = ty.fields().iter().position(|field| field.name == *name)?;
        indexes.push(index);
        ty = &ty.fields()[index].ty;
    }
    Some((indexes, ty))
}

/// Equal keys must have equal bytes, which floats, maps and JSON do not promise.
pub fn can_be_key(ty: &Type) -> bool {
    !matches!(ty, Type::F32 | Type::F64 | Type::Json | Type::Map(_)) && ty.members().into_iter().all(can_be_key)
}

/// The type of each field of a key, if it has that many.
pub fn key_members<'a>(key: &'a Type, fields: &[String]) -> Option<Vec<&'a Type>> {
    match (key, fields) {
        (Type::Record(members), [only]) if members.len() != 1 || members[0].name != *only => Some(vec![key]),
        (Type::Tuple(_) | Type::Record(_), _) if key.members().len() == fields.len() => Some(key.members()),
        (_, [_]) if !key.is_unit() => Some(vec![key]),
        _ => None,
    }
}

impl<'a> ViewMaker<'a> {
    pub fn new(input: &'a Type, stream: &'a Stream, report: &'a Report) -> ViewMaker<'a> {
        ViewMaker {
            view: View { case: None, parts: vec![input.clone()], key: None, time: None },
            input,
            stream,
            report,
        }
    }

    /// Dots lead into nested records, unless a field has them in its own name.
    fn path<'n>(&self, name: &'n str) -> Vec<&'n str> {
        let mut columns = self.stream.shapes.iter().flat_map(|shape| shape.columns.iter().flatten());
        let is_one_name = find(self.input, &[name]).is_some() || columns.any(|column| column == name);
        name.splitn(if is_one_name { 1 } else { NESTING }, '.').collect()
    }

    /// A field's type, as the function reads it or else as it was emitted.
    pub fn known_type(&self, name: &str) -> Option<Type> {
        let upstream = self.stream.shapes.iter().filter_map(|shape| shape.row_type());
        [self.input].into_iter().chain(upstream).find_map(|ty| Some(find(ty, &self.path(name))?.1.clone()))
    }

    fn locate(&mut self, name: &At<String>, ty: &Type, purpose: &str) -> FieldPath {
        let path = self.path(&name.value);
        let alone = path.iter().rev().fold(ty.clone(), |inner, name| Type::Record(vec![Field::new(*name, inner)]));
        let parts = &mut self.view.parts;
        let found = find(&parts[0], &path).map(|(indexes, found)| (indexes, found == ty));
        if !matches!(found, Some((_, true))) {
            for cause in self.stream.shapes.iter().filter_map(|shape| shape.check(&alone).err()) {
                self.report.error(name.place, format!("cannot take the {purpose} from this input: {cause}"));
            }
        }
        let indexes = match (found, &mut parts[0], &path[..]) {
            (Some((indexes, true)), ..) => [vec![0], indexes].concat(),
            (None, Type::Record(fields), [only]) => {
                fields.push(Field::new(*only, ty.clone()));
                vec![0, fields.len() - 1]
            }
            _ => {
                parts.push(alone);
                [vec![parts.len() - 1], vec![0; path.len()]].concat()
            }
        };
        FieldPath { name: name.value.clone(), indexes }
    }

    pub fn key_by(&mut self, fields: &At<Vec<String>>, types: &[&Type]) {
        let names = fields.value.iter().map(|name| At { value: name.clone(), place: fields.place });
        let paths = names.zip(types).map(|(name, ty)| self.locate(&name, ty, "key")).collect();
        self.view.key = Some(KeyFrom::Fields(paths));
    }

    pub fn finish(mut self) -> View {
        if let Some(clock) = &self.stream.clock {
            let field = clock.field.as_ref().map(|name| {
                let is_time = |ty: &Type| matches!(ty.required(), Type::Int(_) | Type::F32 | Type::F64 | Type::String);
                self.locate(
                    name,
                    &self.known_type(&name.value).filter(is_time).unwrap_or(Type::Timestamp),
                    "event time",
                )
            });
            self.view.time = Some(Timing { field, disorder_ms: clock.disorder_ms });
        }
        self.view
    }
}
