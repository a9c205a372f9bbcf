//! One file of a source, which is known by what it is and not by its name.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use penstock_core::cells::Cell;
use penstock_core::recovery::Misfit;

use crate::input::Input;
use crate::location::{Location, cannot_read};
use crate::position::{Bookmark, Position, Version};

pub struct Tracked {
    /// What checkpoints call it.
    serial: u64,
    pub path: PathBuf,
    pub mark: Bookmark,
    pub input: Option<Input>,
    /// Since when it has been out of its source, and has not grown.
    pub gone_since: Option<Instant>,
    /// Whether it is forgotten once it has been read to its end.
    pub is_done_with: bool,
}

/// The files that are there now.
pub type Listing = Vec<(PathBuf, Version)>;

pub fn listing(files: Vec<PathBuf>) -> Listing {
    files.into_iter().filter_map(|path| path.metadata().ok().map(|file| (path, Version::of(&file)))).collect()
}

impl Tracked {
    pub fn new(location: &Location, (path, version): (PathBuf, Version), is_complete: bool) -> Tracked {
        let mark =
            Bookmark { name: Some(location.name_of(&path).to_vec()), version, position: Position::START, is_complete };
        Tracked { serial: fastrand::u64(..), path, mark, input: None, gone_since: None, is_done_with: false }
    }

    pub fn unread_bytes(&self) -> u64 {
        let read = self.input.as_ref().map_or(self.mark.position.offset, |input| input.bytes_read);
        self.mark.version.length.saturating_sub(read)
    }

    pub fn remember(&self, cells: &mut Vec<u8>) -> Result<()> {
        Cell::named(&self.serial.to_le_bytes(), Some(&postcard::to_vec(&self.mark)?)).write(cells);
        Ok(())
    }

    pub fn forget(self, cells: &mut Vec<u8>) {
        forget(self.serial, cells);
    }
}

fn forget(serial: u64, cells: &mut Vec<u8>) {
    Cell::named(&serial.to_le_bytes(), None).write(cells);
}

/// Where a file that was rotated while the job was stopped may be.
fn neighbours(location: &Location, files: &Listing) -> Listing {
    let mut folders: Vec<_> = files.iter().filter_map(|(path, _)| path.parent()).collect();
    folders.dedup();
    let folders = folders.into_iter().filter(|_| !matches!(location, Location::Folder(_)));
    let entries = folders.filter_map(|folder| fs::read_dir(folder.join(".")).ok()).flatten().flatten();
    listing(entries.map(|entry| entry.path()).collect())
}

/// Finds the files that a checkpoint had begun, and takes them out of `files`. Those that are gone are forgotten in
/// `cells`. Fails if any of what was read has changed, or what was known to be unread has gone.
pub fn resume(
    location: &Location,
    files: &mut Listing,
    remembered: &[(Vec<u8>, Vec<u8>)],
    follows: bool,
    cells: &mut Vec<u8>,
) -> Result<Vec<Tracked>> {
    let marks = remembered
        .iter()
        .map(|(serial, mark)| Ok((u64::from_le_bytes(serial[..].try_into()?), postcard::from_bytes(mark)?)));
    let marks: Vec<(u64, Bookmark)> = marks.collect::<Result<_>>()?;
    let by_identity: HashMap<_, _> = files.iter().map(|file| (file.1.identity, file)).collect();
    let begun: HashSet<_> = marks.iter().map(|(_, mark)| mark.version.identity).collect();
    let others = files.iter().filter(|(_, version)| !begun.contains(&version.identity));
    let by_name: HashMap<_, _> = others.map(|file| (location.name_of(&file.0), file)).collect();
    let around = if follows && !marks.is_empty() { neighbours(location, files) } else { Vec::new() };
    let around: HashMap<_, _> = around.iter().rev().map(|file| (file.1.identity, file)).collect();
    let mut resumed = Vec::new();
    for (serial, mark) in marks {
        let name = mark.name.as_deref();
        // A copy under the same name will do, as when the whole input has moved.
        let listed = by_identity.get(&mark.version.identity).or_else(|| by_name.get(name?)).copied();
        let rotated = around.get(&mark.version.identity).copied();
        let mut found = None;
        for (path, version) in listed.into_iter().chain(rotated) {
            if *version == mark.version || mark.position.fits(path).with_context(cannot_read(path))? {
                found = Some((path.clone(), *version));
                break;
            }
        }
        let is_one_file = !matches!(location, Location::Folder(_) | Location::Glob(_));
        let problem = match (found, listed) {
            (Some((path, version)), _) => {
                let name = listed.is_some_and(|listed| listed.0 == path).then(|| location.name_of(&path).to_vec());
                let mark = Bookmark { name, version, ..mark };
                resumed.push(Tracked { serial, path, mark, input: None, gone_since: None, is_done_with: false });
                continue;
            }
            (None, Some((path, _))) => format!("{} has been replaced: it does not hold what was read", path.display()),
            _ if name.is_some_and(|name| name.is_empty() != is_one_file) => {
                "its `url` leads to another kind of input than before".to_owned()
            }
            _ if mark.position.offset >= mark.version.length => {
                forget(serial, cells);
                continue;
            }
            _ => format!(
                "{} has gone before it was read to its end",
                String::from_utf8_lossy(name.unwrap_or(b"a rotated file"))
            ),
        };
        return Err(Misfit(problem).into());
    }
    let taken: HashSet<_> = resumed.iter().map(|file| file.mark.version.identity).collect();
    files.retain(|(_, version)| !taken.contains(&version.identity));
    resumed.sort_by(|a, b| {
        a.mark
            .name
            .is_some()
            .cmp(&b.mark.name.is_some())
            .then_with(|| alphanumeric_sort::compare_path(&a.path, &b.path))
    });
    Ok(resumed)
}
