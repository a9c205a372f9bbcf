//! What a lookup operator needs of whatever carries its requests.

use bytes::Bytes;
use penstock_core::batch::{Encoding, Format};
use penstock_formats::Decoder;
use penstock_row::wire::answer;
use penstock_row::{Type, Write};

use crate::JobContext;

/// One subtask's. Dropping it abandons those that have not been sent.
pub trait Requests: Send {
    fn ask(&self, id: u64, query: Bytes);
    fn take_answers(&self) -> Vec<(u64, Answer)>;
}

/// It is given the index of an operator that has a lookup.
pub type OpenRequests = dyn Fn(&JobContext, usize) -> Box<dyn Requests> + Send + Sync;

/// A request's one final outcome, as `wit/function.wit` lays it out.
#[derive(Clone, PartialEq)]
pub struct Answer {
    pub(crate) tag: u8,
    pub(crate) bytes: Bytes,
}

impl Answer {
    pub const NO_ROWS: Answer = Answer { tag: answer::ROWS, bytes: Bytes::from_static(&[0; 4]) };
    pub const TIMED_OUT: Answer = Answer { tag: answer::TIMED_OUT, bytes: Bytes::new() };

    pub fn failed(message: &str) -> Answer {
        let mut bytes = Vec::new();
        bytes.put_blob(message.as_bytes());
        Answer { tag: answer::FAILED, bytes: bytes.into() }
    }
}

/// Makes answers of JSON Lines. It gets faster once it has seen how a row is spelled.
pub struct RowReader(Decoder);

impl RowReader {
    pub fn new(row: &Type) -> RowReader {
        RowReader(Decoder::new(&Encoding::from(Format::Json), row).expect("JSON can hold any type"))
    }

    pub fn answer(&mut self, lines: &[u8]) -> Result<Answer, String> {
        let (mut rows, mut count) = (Vec::new(), 0);
        let at = rows.reserve_u32();
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            self.0.decode(line.trim_ascii_end(), &mut rows).map_err(|error| format!("a row does not fit: {error}"))?;
            count += 1;
        }
        rows.set_u32(at, count);
        Ok(Answer { tag: answer::ROWS, bytes: rows.into() })
    }
}
