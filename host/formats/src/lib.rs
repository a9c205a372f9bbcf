//! JSON, CSV and text, to and from rows. Functions never see a format.

mod convert;
mod csv;
mod decode;
mod digits;
mod encode;
mod error;
mod frame;
#[cfg(test)]
mod fuzz;
mod json;
mod scalar;
mod scan;
mod time;

pub use csv::header::{Header, find_header};
pub use decode::{Decoder, utf8};
pub use encode::{Encoder, header_line, show};
pub use error::BadValue;
pub use frame::{split_records, whole_records};
pub use json::write::row_to_json;
pub use time::{check_time, check_time_pattern, event_time, format_time, parse_instant};
