//! From a stored value of one type to another, by field name.
//!
//! Fields that the new type lacks are kept after the row, each as a label and a blob, and come back if a later type has
//! them. That layout and the labels are part of the checkpoint format.

use penstock_core::keys::label;
use penstock_row::{Field, Int, Malformed, Reader, Type, Write};

pub struct Reshape {
    from: Type,
    way: Way,
    /// Why some values may not convert.
    pub doubt: Option<String>,
    pub keeps_fields: bool,
}

enum Way {
    Same(Type),
    Int(Int, Int),
    Option(Box<Way>),
    List(Box<Way>),
    Map(Box<Way>),
    Tuple(Vec<Way>),
    /// Each old field has a label if it is to be kept.
    Record(Vec<(Type, Option<i64>)>, Vec<(String, FieldFrom)>),
    /// By old case: its name and, unless it is gone, its new index.
    Variant(Vec<(String, Option<(u32, Way)>)>),
}

enum FieldFrom {
    Field(usize, Way),
    Kept { label: Option<i64>, fallback: Option<Vec<u8>> },
}

type Kept<'a> = Vec<(i64, &'a [u8])>;

/// A type without its defaults.
fn shape(ty: &Type) -> String {
    let members: Vec<_> = ty.members().into_iter().map(shape).collect();
    let names = |fields: &[Field]| fields.iter().map(|it| format!("{}:{}", it.name.len(), it.name)).collect::<String>();
    let kind = match ty {
        Type::Record(fields) => format!("record {}", names(fields)),
        Type::Variant(cases) => format!("variant {}", names(cases)),
        Type::Option(_) => "option".to_owned(),
        Type::List(_) => "list".to_owned(),
        Type::Map(_) => "map".to_owned(),
        Type::Tuple(_) => "tuple".to_owned(),
        scalar => scalar.to_string(),
    };
    format!("{kind}({})", members.join(","))
}

/// Whether two types differ at most in their defaults.
pub fn same_shape(a: &Type, b: &Type) -> bool {
    shape(a) == shape(b)
}

/// Where a type is within the value.
#[derive(Clone, Default)]
struct Path {
    /// As in "in `a`, in `b`, ".
    words: String,
    steps: String,
    /// An item has no lasting place by which to find its fields again.
    is_in_item: bool,
}

impl Path {
    fn step(&self, step: &str) -> Path {
        Path { steps: format!("{}{}:{step}", self.steps, step.len()), ..self.clone() }
    }

    fn named(&self, name: &str) -> Path {
        Path { words: format!("{}in `{name}`, ", self.words), ..self.step(name) }
    }

    fn label(&self, field: &Field) -> Option<i64> {
        (!self.is_in_item).then(|| label(&format!("{} {}", self.step(&field.name).steps, shape(&field.ty))))
    }
}

fn find<'a>(fields: &'a [Field], name: &str) -> Option<(usize, &'a Field)> {
    fields.iter().enumerate().find(|(_, field)| field.name == name)
}

impl Reshape {
    /// Fails if no value would keep its meaning.
    pub fn new(from: &Type, to: &Type) -> Result<Reshape, String> {
        let mut reshape = Reshape { from: from.clone(), way: Way::Same(Type::UNIT), doubt: None, keeps_fields: false };
        reshape.way = reshape.plan(from, to, &Path::default())?;
        Ok(reshape)
    }

    fn doubt(&mut self, path: &Path, cause: String) {
        self.doubt.get_or_insert(format!("{}{cause}", path.words));
    }

    fn plan(&mut self, old: &Type, new: &Type, path: &Path) -> Result<Way, String> {
        let item = || Path { is_in_item: true, ..path.clone() };
        Ok(match (old, new) {
            _ if same_shape(old, new) => Way::Same(old.clone()),
            (Type::Int(from), Type::Int(to)) => {
                if to.bits <= from.bits || (from.signed && !to.signed) {
                    self.doubt(path, format!("{old} has become {new}"));
                }
                Way::Int(*from, *to)
            }
            (Type::Option(old), Type::Option(new)) => Way::Option(self.plan(old, new, path)?.into()),
            (Type::List(old), Type::List(new)) => Way::List(self.plan(old, new, &item())?.into()),
            (Type::Map(old), Type::Map(new)) => Way::Map(self.plan(old, new, &item())?.into()),
            (Type::Tuple(old), Type::Tuple(new)) if old.len() == new.len() => {
                let members = old.iter().zip(new).enumerate();
                let members = members.map(|(index, (old, new))| self.plan(old, new, &path.step(&index.to_string())));
                Way::Tuple(members.collect::<Result<_, _>>()?)
            }
            (Type::Record(old), Type::Record(new)) => self.plan_record(old, new, path)?,
            (Type::Variant(old), Type::Variant(new)) => {
                let case = |old: &Field| {
                    let Some((index, new)) = find(new, &old.name) else {
                        self.doubt(path, format!("the case `{}` is gone", old.name));
                        return Ok((old.name.clone(), None));
                    };
                    Ok((old.name.clone(), Some((index as u32, self.plan(&old.ty, &new.ty, &path.named(&old.name))?))))
                };
                Way::Variant(old.iter().map(case).collect::<Result<_, String>>()?)
            }
            _ => return Err(format!("{}{old} has become {new}", path.words)),
        })
    }

    fn plan_record(&mut self, old: &[Field], new: &[Field], path: &Path) -> Result<Way, String> {
        let kept = |field: &Field| path.label(field).filter(|_| find(new, &field.name).is_none());
        let from: Vec<_> = old.iter().map(|field| (field.ty.clone(), kept(field))).collect();
        self.keeps_fields |= from.iter().any(|(_, label)| label.is_some());
        let mut fields = Vec::new();
        for field in new {
            let from = match (find(old, &field.name), field.fallback()) {
                (Some((index, old)), _) => {
                    FieldFrom::Field(index, self.plan(&old.ty, &field.ty, &path.named(&field.name))?)
                }
                (None, fallback) => {
                    if fallback.is_none() {
                        self.doubt(
                            path,
                            format!("the new field `{}` is neither optional nor has a default", field.name),
                        );
                    }
                    FieldFrom::Kept { label: path.label(field), fallback: fallback.map(<[u8]>::to_vec) }
                }
            };
            fields.push((field.name.clone(), from));
        }
        Ok(Way::Record(from, fields))
    }

    /// Returns the row, with the kept fields after it.
    pub fn apply(&self, value: &[u8]) -> anyhow::Result<Vec<u8>> {
        let (mut rest, mut kept, mut out) = (Reader(value), Kept::new(), Vec::with_capacity(value.len() + 24));
        let row = rest.value(&self.from)?;
        while !rest.is_empty() {
            kept.push((rest.i64()?, rest.blob()?));
        }
        self.way.apply(&mut Reader(row), &mut kept, &mut out)?;
        for (label, field) in kept {
            out.put_i64(label);
            out.put_blob(field);
        }
        Ok(out)
    }
}

impl Way {
    fn apply<'a>(&self, row: &mut Reader<'a>, kept: &mut Kept<'a>, out: &mut Vec<u8>) -> anyhow::Result<()> {
        match self {
            Way::Same(ty) => out.put_bytes(row.value(ty)?),
            Way::Int(from, to) => {
                let number = row.i64()?;
                let value = from.value(number);
                anyhow::ensure!(to.holds(value), "{value} does not fit {}", Type::Int(*to));
                out.put_i64(number);
            }
            Way::Option(inner) => {
                let is_present = row.flag()?;
                out.push(is_present.into());
                is_present.then(|| inner.apply(row, kept, out)).transpose()?;
            }
            Way::List(item) | Way::Map(item) => {
                let count = row.u32()?;
                out.put_u32(count);
                for _ in 0..count {
                    matches!(self, Way::Map(_)).then(|| row.blob().map(|key| out.put_blob(key))).transpose()?;
                    item.apply(row, kept, out)?;
                }
            }
            Way::Tuple(members) => members.iter().try_for_each(|member| member.apply(row, kept, out))?,
            Way::Variant(cases) => {
                let (name, case) = row.case(cases)?;
                let Some((index, value)) = case else { anyhow::bail!("it is of the case `{name}`, which is gone") };
                out.put_u32(*index);
                value.apply(row, kept, out)?;
            }
            Way::Record(from, fields) => {
                let values = from.iter().map(|(ty, _)| row.value(ty)).collect::<Result<Vec<_>, Malformed>>()?;
                for (label, value) in from.iter().zip(&values).filter_map(|((_, label), it)| Some(((*label)?, *it))) {
                    kept.retain(|(other, _)| *other != label);
                    kept.push((label, value));
                }
                for (name, field) in fields {
                    match field {
                        FieldFrom::Field(index, way) => way
                            .apply(&mut Reader(values[*index]), kept, out)
                            .map_err(|error| anyhow::anyhow!("in `{name}`, {error}"))?,
                        FieldFrom::Kept { label, fallback } => {
                            let found = kept.iter().position(|(other, _)| Some(*other) == *label);
                            let value = found.map(|index| kept.remove(index).1).or(fallback.as_deref());
                            let Some(value) = value else { anyhow::bail!("it has no `{name}`, which has no default") };
                            out.put_bytes(value);
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
