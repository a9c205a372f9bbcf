//! How far a file has been read, and whether it is still the file that was.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use penstock_core::recovery::Misfit;
use serde::{Deserialize, Serialize};

use crate::location::Location;

/// It is part of the checkpoint format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Position {
    pub offset: u64,
    pub line: u64,
    /// Of all that comes before `offset`.
    crc: u32,
    /// The file's inode, length and time of change when it was opened.
    version: (u64, u64, i64, i64),
}

fn version_of(file: &Metadata) -> (u64, u64, i64, i64) {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

impl Position {
    pub fn start_of(file: &Metadata) -> Position {
        Position { offset: 0, line: 1, crc: 0, version: version_of(file) }
    }

    pub fn pass(&mut self, bytes: &[u8]) {
        let mut crc = crc32fast::Hasher::new_with_initial(self.crc);
        crc.update(bytes);
        (self.offset, self.crc) = (self.offset + bytes.len() as u64, crc.finalize());
    }

    /// The same place in the file as it is now, if all before it is unchanged.
    fn within(self, path: &Path) -> Result<Option<Position>> {
        let file = File::open(path)?;
        let mut again = Position { line: self.line, ..Position::start_of(&file.metadata()?) };
        if again.version == self.version {
            return Ok(Some(self));
        }
        let mut start = BufReader::with_capacity(1 << 20, file.take(self.offset));
        while let bytes @ [_, ..] = start.fill_buf()? {
            let length = bytes.len();
            again.pass(bytes);
            start.consume(length);
        }
        Ok(Some(again).filter(|again| (again.offset, again.crc) == (self.offset, self.crc)))
    }
}

/// Where to go on in each file that has been begun. Fails if any of what was read has changed, or what was not has gone.
pub fn resume(
    location: &Location,
    files: &[PathBuf],
    remembered: &[(Vec<u8>, Vec<u8>)],
) -> Result<HashMap<PathBuf, Position>> {
    let by_name: HashMap<_, _> = files.iter().map(|path| (location.name_of(path), path)).collect();
    let mut positions = HashMap::new();
    for (name, position) in remembered {
        let position: Position = postcard::from_bytes(position)?;
        let was_one_file = name.is_empty();
        let problem = match by_name.get(&name[..]) {
            Some(path) => match position.within(path).with_context(|| format!("cannot read {}", path.display()))? {
                Some(position) => {
                    positions.insert((*path).clone(), position);
                    continue;
                }
                None => format!("{} has been replaced: it does not begin as it did when it was read", path.display()),
            },
            None if was_one_file || !matches!(location, Location::Folder(_) | Location::Glob(_)) => {
                "its `url` leads to another kind of input than before".to_owned()
            }
            None if position.offset >= position.version.1 => continue,
            None => format!("{} has gone before it was read to its end", String::from_utf8_lossy(name)),
        };
        return Err(Misfit(problem).into());
    }
    Ok(positions)
}
