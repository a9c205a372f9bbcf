//! From one function's row to another's, field by field name.

use penstock_core::batch::TimeFormat;
use penstock_core::text::suggestion;
use penstock_row::{Field, Int, Reader, Type, Write};
use smallvec::SmallVec;

use crate::BadValue;
use crate::json::read::read;
use crate::json::write::{put_json, write};
use crate::scalar::put_int;

pub enum Conversion {
    Copy(Type),
    Int {
        from: Int,
        to: Int,
    },
    IntToFloat(Int),
    /// A value that is always there, for an option.
    Some(Box<Conversion>),
    Option(Box<Conversion>),
    List(Box<Conversion>),
    Map(Box<Conversion>),
    Tuple(Vec<Conversion>),
    Record {
        from: Vec<Type>,
        fields: Vec<FieldFrom>,
    },
    /// For each case: its new index, and its value's conversion.
    Variant(Vec<(u32, Conversion)>),
    ToJson(Type),
    FromJson(Type),
}

pub enum FieldFrom {
    Field { name: String, index: usize, conversion: Conversion },
    Fallback(Vec<u8>),
}

fn named(fields: &[Field], name: &str, what: &str) -> Result<usize, BadValue> {
    fields.iter().position(|field| field.name == name).ok_or_else(|| {
        let hint = suggestion(name, fields.iter().map(|field| field.name.as_str()));
        BadValue::new(format!("{what}; {hint}")).within(name)
    })
}

impl Conversion {
    /// Fails where some value of `from` could not be converted. An integer's range, and what a `json` value holds, are
    /// checked later.
    pub fn new(from: &Type, to: &Type) -> Result<Conversion, BadValue> {
        let inner = |from: &Type, to: &Type| Conversion::new(from, to).map(Box::new);
        Ok(match (from, to) {
            _ if from == to => Conversion::Copy(from.clone()),
            (Type::F32, Type::F64) => Conversion::Copy(Type::F64),
            (Type::Int(from), Type::Int(to)) => Conversion::Int { from: *from, to: *to },
            (Type::Int(from), Type::Timestamp) => Conversion::Int { from: *from, to: Int::I64 },
            (Type::Timestamp, Type::Int(to)) => Conversion::Int { from: Int::I64, to: *to },
            (Type::Int(from), Type::F64) => Conversion::IntToFloat(*from),
            (Type::Json, _) => Conversion::FromJson(to.clone()),
            (_, Type::Json) => Conversion::ToJson(from.clone()),
            (Type::Option(from), Type::Option(to)) => Conversion::Option(inner(from, to)?),
            (_, Type::Option(to)) => Conversion::Some(inner(from, to)?),
            (Type::List(from), Type::List(to)) => Conversion::List(inner(from, to)?),
            (Type::Map(from), Type::Map(to)) => Conversion::Map(inner(from, to)?),
            (Type::Tuple(from), Type::Tuple(to)) if from.len() == to.len() => {
                Conversion::Tuple(from.iter().zip(to).map(|(a, b)| Conversion::new(a, b)).collect::<Result<_, _>>()?)
            }
            (Type::Record(from), Type::Record(to)) => Conversion::Record {
                from: from.iter().map(|field| field.ty.clone()).collect(),
                fields: to.iter().map(|field| FieldFrom::new(from, field)).collect::<Result<_, _>>()?,
            },
            (Type::Variant(from), Type::Variant(to)) => {
                let case = |case: &Field| {
                    let index = named(to, &case.name, "the input can have this case, which the function lacks")?;
                    let value = Conversion::new(&case.ty, &to[index].ty).map_err(|error| error.within(&case.name))?;
                    Ok((index as u32, value))
                };
                Conversion::Variant(from.iter().map(case).collect::<Result<_, BadValue>>()?)
            }
            _ => return Err(BadValue::new(format!("the input has {from}, where {to} is needed"))),
        })
    }

    pub fn apply(&self, row: &mut Reader<'_>, out: &mut Vec<u8>) -> Result<(), BadValue> {
        match self {
            Conversion::Copy(ty) => out.extend_from_slice(row.value(ty)?),
            Conversion::Int { from, to } => put_int(from.value(row.i64()?), *to, out)?,
            Conversion::IntToFloat(from) => out.put_f64(from.value(row.i64()?) as f64),
            Conversion::Some(inner) | Conversion::Option(inner) => {
                let present = matches!(self, Conversion::Some(_)) || row.flag()?;
                out.push(present.into());
                if present {
                    inner.apply(row, out)?;
                }
            }
            Conversion::List(inner) | Conversion::Map(inner) => {
                let count = row.u32()?;
                out.put_u32(count);
                for _ in 0..count {
                    if let Conversion::Map(_) = self {
                        out.put_blob(row.blob()?);
                    }
                    inner.apply(row, out)?;
                }
            }
            Conversion::Tuple(members) => members.iter().try_for_each(|member| member.apply(row, out))?,
            Conversion::Record { from, fields } => {
                let mut values = SmallVec::<&[u8], 12>::new();
                for ty in from {
                    values.push(row.value(ty)?);
                }
                for field in fields {
                    match field {
                        FieldFrom::Fallback(fallback) => out.extend_from_slice(fallback),
                        FieldFrom::Field { index, conversion: Conversion::Copy(_), .. } => {
                            out.extend_from_slice(values[*index])
                        }
                        FieldFrom::Field { name, index, conversion } => {
                            conversion.apply(&mut Reader(values[*index]), out).map_err(|error| error.within(name))?;
                        }
                    }
                }
            }
            Conversion::Variant(cases) => {
                let (index, value) = row.case(cases)?;
                out.put_u32(*index);
                value.apply(row, out)?;
            }
            Conversion::ToJson(ty) => put_json(out, |json| write(row, ty, json))?,
            Conversion::FromJson(ty) => read(row.blob()?, ty, &TimeFormat::Standard, out)?,
        }
        Ok(())
    }
}

impl FieldFrom {
    fn new(from: &[Field], to: &Field) -> Result<FieldFrom, BadValue> {
        match (named(from, &to.name, "the input has no such field"), to.fallback()) {
            (Ok(index), _) => {
                let conversion = Conversion::new(&from[index].ty, &to.ty).map_err(|error| error.within(&to.name))?;
                Ok(FieldFrom::Field { name: to.name.clone(), index, conversion })
            }
            (Err(_), Some(fallback)) => Ok(FieldFrom::Fallback(fallback.to_vec())),
            (Err(error), None) => Err(error),
        }
    }
}
