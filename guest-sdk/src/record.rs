//! The Rust types that can be elements, keys, parameters and state.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, Hash};

use penstock_row::{Int, Malformed, Reader, Type, Write, owned};

/// A type that the host can decode input to, encode output from, and keep in state. Implement it by deriving it.
///
/// | Attribute | On | Effect |
/// |---|---|---|
/// | `#[record(rename = "x")]` | a field or case | Its name in the data |
/// | `#[record(rename_all = "camelCase")]` | a type | The style of all its names |
/// | `#[record(default)]`, `#[record(default = 5)]` | a field | Its value where the input lacks it |
#[diagnostic::on_unimplemented(note = "add `#[derive(Record)]` to `{Self}`")]
pub trait Record: Sized {
    #[doc(hidden)]
    fn schema() -> Type;
    #[doc(hidden)]
    fn write(&self, out: &mut Vec<u8>);
    #[doc(hidden)]
    fn read(row: &mut Row<'_>) -> Self;
}

/// A row that the host has checked against the schema of the type that reads it.
pub struct Row<'a>(Reader<'a>);

#[inline(always)]
pub(crate) fn trusted<T>(read: Result<T, Malformed>) -> T {
    read.unwrap_or_else(|_| malformed())
}

#[cold]
fn malformed() -> ! {
    panic!("the host sent a malformed row")
}

#[doc(hidden)]
#[inline(always)]
pub fn decode<T: Record>(bytes: &[u8]) -> T {
    T::read(&mut Row::new(bytes))
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8]) -> Row<'a> {
        Row(Reader(bytes))
    }

    /// The index of an enum's case.
    #[inline]
    pub fn case(&mut self) -> u32 {
        trusted(self.0.u32())
    }
}

/// An instant, in milliseconds since 1970-01-01T00:00:00Z.
///
/// It is read from a number of milliseconds or a date and time as text, and written as RFC 3339 text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

/// Any JSON value, as text: for data that has no fixed shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Json(pub String);

/// Raw bytes. As a whole input they are the record's own bytes; as a field they are Base64 text in the data.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub Vec<u8>);

macro_rules! record {
    ([$($generics:tt)*] $ty:ty: $schema:expr, |$this:ident, $out:ident| $write:expr, |$row:ident| $read:expr) => {
        impl<$($generics)*> Record for $ty {
            fn schema() -> Type {
                $schema
            }

            #[inline(always)]
            fn write(&self, $out: &mut Vec<u8>) {
                let $this = self;
                $write;
            }

            #[inline(always)]
            fn read($row: &mut Row<'_>) -> Self {
                $read
            }
        }
    };
}

macro_rules! integers {
    ($($ty:ty),*) => {$(
        record!([] $ty: Type::Int(Int { signed: <$ty>::MIN != 0, bits: <$ty>::BITS as u8 }),
            |this, out| out.put_i64(*this as i64), |row| trusted(row.0.i64()) as $ty);
    )*};
}

macro_rules! lists {
    ($([$($generics:tt)*] $ty:ty),*) => {$(
        record!([$($generics)*] $ty: Type::List(Box::new(T::schema())),
            |this, out| { out.put_u32(this.len() as u32); this.iter().for_each(|item| item.write(out)) },
            |row| (0..trusted(row.0.u32())).map(|_| T::read(row)).collect());
    )*};
}

macro_rules! maps {
    ($([$($generics:tt)*] $ty:ty),*) => {$(
        record!([$($generics)*] $ty: Type::Map(Box::new(T::schema())),
            |this, out| {
                out.put_u32(this.len() as u32);
                this.iter().for_each(|(name, value)| { name.write(out); value.write(out) })
            },
            |row| (0..trusted(row.0.u32())).map(|_| Record::read(row)).collect::<Vec<(String, T)>>().into_iter().collect());
    )*};
}

macro_rules! tuples {
    ($(($($member:ident $index:tt),*))*) => {$(
        record!([$($member: Record),*] ($($member,)*): Type::Tuple(vec![$($member::schema()),*]),
            |this, out| { $(this.$index.write(out);)* }, |row| ($($member::read(row),)*));
    )*};
}

integers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
lists!([T: Record] Vec<T>, [T: Record] VecDeque<T>, [T: Record + Ord] BTreeSet<T>);
lists!([T: Record + Eq + Hash, S: BuildHasher + Default] HashSet<T, S>);
maps!([T: Record] BTreeMap<String, T>, [T: Record, S: BuildHasher + Default] HashMap<String, T, S>);
tuples!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));

record!([] (): Type::UNIT, |_this, _out| {}, |_row| {});
record!([] bool: Type::Bool, |this, out| out.push(u8::from(*this)), |row| trusted(row.0.flag()));
record!([] f32: Type::F32, |this, out| out.put_f64((*this).into()), |row| trusted(row.0.f64()) as f32);
record!([] f64: Type::F64, |this, out| out.put_f64(*this), |row| trusted(row.0.f64()));
record!([] String: Type::String, |this, out| out.put_blob(this.as_bytes()), |row| text(trusted(row.0.blob())));
record!([] Timestamp: Type::Timestamp, |this, out| this.0.write(out), |row| Timestamp(i64::read(row)));
record!([] Json: Type::Json, |this, out| this.0.write(out), |row| Json(String::read(row)));
record!([] Bytes: Type::Bytes, |this, out| out.put_blob(&this.0), |row| Bytes(trusted(row.0.blob()).to_vec()));
record!([T: Record] Box<T>: T::schema(), |this, out| T::write(this, out), |row| Box::new(T::read(row)));
record!([T: Record] Option<T>: Type::Option(Box::new(T::schema())),
    |this, out| { this.is_some().write(out); this.iter().for_each(|value| value.write(out)) },
    |row| bool::read(row).then(|| T::read(row)));

#[inline(always)]
#[allow(unsafe_code)]
fn text(bytes: &[u8]) -> String {
    // SAFETY: a `Row` comes only from the host, which has checked each string, or from `Record::write`.
    unsafe { String::from_utf8_unchecked(owned(bytes)) }
}
