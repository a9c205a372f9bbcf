//! Notices saved files by looking at them, which works on every file system and with every editor's way of saving.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use penstock_build::version_of;

#[derive(Default)]
pub struct Watch(BTreeMap<PathBuf, Option<(SystemTime, u64)>>);

impl Watch {
    /// Takes in those that it does not know yet, as they are now.
    pub fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        let new: Vec<_> = paths.into_iter().filter(|path| !self.0.contains_key(path)).collect();
        self.look(new);
    }

    /// Returns whether one is new, or has changed since the last look.
    pub fn look(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> bool {
        let mut has_changed = false;
        for path in paths {
            let version = version_of(&path);
            has_changed |= self.0.insert(path, version).is_none_or(|before| before != version);
        }
        has_changed
    }
}
