use std::fmt;

/// The type of a record, key, parameter or piece of state. It is part of the checkpoint format.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Type {
    Bool,
    Int(Int),
    F32,
    F64,
    String,
    Bytes,
    Timestamp,
    Json,
    Option(Box<Type>),
    List(Box<Type>),
    Map(Box<Type>),
    Tuple(Vec<Type>),
    Record(Vec<Field>),
    Variant(Vec<Field>),
}

/// An integer's declared range. All integers are encoded alike, so a key's hash does not depend on its width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Int {
    pub signed: bool,
    pub bits: u8,
}

/// A field of a record, or a case of a variant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Field {
    pub name: String,
    pub ty: Type,
    /// The row that stands in for the field where the input lacks it.
    pub default: Option<Vec<u8>>,
}

impl Int {
    pub const I64: Int = Int { signed: true, bits: 64 };

    #[inline]
    pub fn holds(self, value: i128) -> bool {
        if self.signed { matches!(value >> (self.bits - 1), 0 | -1) } else { value >> self.bits == 0 }
    }

    /// The number that eight encoded bytes stand for.
    #[inline]
    pub fn value(self, encoded: i64) -> i128 {
        if self.signed { encoded.into() } else { encoded.cast_unsigned().into() }
    }
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Field {
        Field { name: name.into(), ty, default: None }
    }

    /// The row to use where the input lacks this field, if it may be left out.
    pub fn fallback(&self) -> Option<&[u8]> {
        self.default.as_deref().or(matches!(self.ty, Type::Option(_)).then_some(&[0]))
    }
}

impl Type {
    pub const UNIT: Type = Type::Tuple(Vec::new());

    pub fn is_unit(&self) -> bool {
        matches!(self, Type::Tuple(members) if members.is_empty())
    }

    /// A record's fields. Other types have none.
    pub fn fields(&self) -> &[Field] {
        match self {
            Type::Record(fields) => fields,
            _ => &[],
        }
    }

    /// The types directly within this one.
    pub fn members(&self) -> Vec<&Type> {
        match self {
            Type::Option(inner) | Type::List(inner) | Type::Map(inner) => vec![inner],
            Type::Tuple(members) => members.iter().collect(),
            Type::Record(fields) | Type::Variant(fields) => fields.iter().map(|field| &field.ty).collect(),
            _ => Vec::new(),
        }
    }

    /// The type itself, or what an option holds.
    pub fn required(&self) -> &Type {
        match self {
            Type::Option(inner) => inner.required(),
            other => other,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |parts: Vec<String>, separator: &str| parts.join(separator);
        match self {
            Type::Bool => f.write_str("bool"),
            Type::Int(int) => write!(f, "{}{}", if int.signed { 'i' } else { 'u' }, int.bits),
            Type::F32 => f.write_str("f32"),
            Type::F64 => f.write_str("f64"),
            Type::String => f.write_str("string"),
            Type::Bytes => f.write_str("bytes"),
            Type::Timestamp => f.write_str("timestamp"),
            Type::Json => f.write_str("json"),
            Type::Option(inner) => write!(f, "optional {inner}"),
            Type::List(item) => write!(f, "list of {item}"),
            Type::Map(value) => write!(f, "map of {value}"),
            Type::Tuple(members) => write!(f, "({})", joined(members.iter().map(Type::to_string).collect(), ", ")),
            Type::Record(fields) => {
                write!(f, "{{{}}}", joined(fields.iter().map(|it| format!("{}: {}", it.name, it.ty)).collect(), ", "))
            }
            Type::Variant(cases) => {
                write!(f, "one of {}", joined(cases.iter().map(|case| case.name.clone()).collect(), " | "))
            }
        }
    }
}
