use std::fmt;

use penstock_row::Malformed;

/// A value, or a type, that does not fit where it is needed. Boxed, since results are on the hot path.
#[derive(Debug)]
pub struct BadValue(Box<Details>);

#[derive(Debug)]
struct Details {
    /// Innermost first.
    path: Vec<String>,
    cause: String,
}

impl BadValue {
    #[cold]
    pub fn new(cause: impl fmt::Display) -> BadValue {
        BadValue(Box::new(Details { path: Vec::new(), cause: cause.to_string() }))
    }

    #[cold]
    pub fn within(mut self, field: impl fmt::Display) -> BadValue {
        self.0.path.push(field.to_string());
        self
    }
}

impl fmt::Display for BadValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.path.is_empty() {
            let path: Vec<_> = self.0.path.iter().rev().map(String::as_str).collect();
            write!(f, "field `{}`: ", path.join("."))?;
        }
        f.write_str(&self.0.cause)
    }
}

impl std::error::Error for BadValue {}

impl From<Malformed> for BadValue {
    fn from(error: Malformed) -> BadValue {
        BadValue::new(error)
    }
}

impl From<std::collections::TryReserveError> for BadValue {
    fn from(error: std::collections::TryReserveError) -> BadValue {
        BadValue::new(error)
    }
}
