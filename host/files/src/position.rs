//! How far a file has been read, and whether it is still the file that was. It is all part of the checkpoint format.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

/// It stays with a file that is renamed. An inode alone would not do, since a new file may get a deleted one's.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    inode: u64,
    born: u128,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub identity: Identity,
    pub length: u64,
    changed: (i64, i64),
}

impl Version {
    pub fn of(file: &Metadata) -> Version {
        let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        let identity = Identity { inode: file.ino(), born: born.as_nanos() };
        Version { identity, length: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Position {
    pub offset: u64,
    pub line: u64,
    /// Of all that comes before `offset`.
    crc: u32,
}

impl Position {
    pub const START: Position = Position { offset: 0, line: 1, crc: 0 };

    pub fn pass(&mut self, bytes: &[u8]) {
        let mut crc = crc32fast::Hasher::new_with_initial(self.crc);
        crc.update(bytes);
        (self.offset, self.crc) = (self.offset + bytes.len() as u64, crc.finalize());
    }

    /// Whether a file begins with the bytes that were passed.
    pub fn fits(self, path: &Path) -> io::Result<bool> {
        let (mut start, mut again) =
            (BufReader::with_capacity(1 << 20, File::open(path)?.take(self.offset)), Position::START);
        while let bytes @ [_, ..] = start.fill_buf()? {
            let length = bytes.len();
            again.pass(bytes);
            start.consume(length);
        }
        Ok((again.offset, again.crc) == (self.offset, self.crc))
    }
}

/// What a checkpoint holds of one file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bookmark {
    /// Within its source. None once it has been rotated out of it.
    pub name: Option<Vec<u8>>,
    /// As it was last seen.
    pub version: Version,
    pub position: Position,
    /// Whether its end also ends its last record, for want of a line break.
    pub is_complete: bool,
}
