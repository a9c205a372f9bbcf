//! What is known of a stream before the job runs.

use penstock_core::batch::{Encoding, Format};
use penstock_core::connector::FileFormat;
use penstock_core::plan::{Producer, dead_letter_type};
use penstock_core::text::{find_column, suggestion};
use penstock_formats::Decoder;
use penstock_row::Type;

use crate::report::At;

#[derive(Clone)]
pub struct Stream {
    pub from: Producer,
    /// More than one where records of several inputs pass unchanged.
    pub shapes: Vec<Shape>,
    /// The type of the key that a function has set.
    pub key: Option<Type>,
    pub has_event_time: bool,
    /// Present where event time begins.
    pub clock: Option<Clock>,
    pub has_changes: bool,
    pub is_table: bool,
}

impl Stream {
    pub fn of_dead_letters(from: Producer) -> Stream {
        let shapes = vec![Shape::of_rows(&dead_letter_type())];
        Stream { from, shapes, key: None, has_event_time: false, clock: None, has_changes: false, is_table: false }
    }
}

#[derive(Clone)]
pub struct Clock {
    /// None where a function sets the time.
    pub field: Option<At<String>>,
    pub disorder_ms: i64,
}

/// How some records are written.
#[derive(Clone, PartialEq)]
pub struct Shape {
    pub format: Option<Format>,
    pub file_format: FileFormat,
    pub columns: Option<Vec<String>>,
}

impl Shape {
    pub fn of_rows(ty: &Type) -> Shape {
        let columns =
            matches!(ty, Type::Record(_)).then(|| ty.fields().iter().map(|field| field.name.clone()).collect());
        Shape { format: Some(Format::Row(ty.clone())), file_format: FileFormat::Json, columns }
    }

    pub fn row_type(&self) -> Option<&Type> {
        if let Some(Format::Row(ty)) = &self.format { Some(ty) } else { None }
    }

    /// Says why such records could not be read as `ty`.
    pub fn check(&self, ty: &Type) -> Result<(), String> {
        if let Some(format) = &self.format {
            Decoder::new(&Encoding::from(format.clone()), ty).map_err(|error| error.to_string())?;
        }
        self.columns.as_ref().map_or(Ok(()), |columns| check_columns(columns, ty))
    }
}

pub fn check_columns(columns: &[String], ty: &Type) -> Result<(), String> {
    match ty.fields().iter().find(|field| field.fallback().is_none() && find_column(columns, &field.name).is_none()) {
        Some(missing) => {
            let hint = suggestion(&missing.name, columns.iter().map(String::as_str));
            Err(format!("field `{}`: there is no such column; {hint}", missing.name))
        }
        None => Ok(()),
    }
}

pub fn shapes_of<'a>(streams: impl Iterator<Item = &'a Stream>) -> Vec<Shape> {
    let mut shapes = Vec::new();
    for shape in streams.flat_map(|stream| &stream.shapes) {
        if !shapes.contains(shape) {
            shapes.push(shape.clone());
        }
    }
    shapes
}
