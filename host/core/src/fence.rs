//! The files that a job on a server may reach.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::connector::resolved;

/// Its paths are resolved.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fence {
    /// Without one, no file can be reached.
    pub root: Option<PathBuf>,
    /// What is the server's own, even within the root.
    pub private: Vec<PathBuf>,
}

impl Fence {
    /// Where a link leads is not told, since that is outside too.
    pub fn admit(&self, path: &Path) -> Result<()> {
        let Some(root) = &self.root else {
            anyhow::bail!("this server gives jobs no files; start it with `--files DIR`")
        };
        let real = resolved(path);
        // What is left unresolved does not exist yet, or is a link to what does not.
        let is_plain =
            !real.components().any(|part| part == Component::ParentDir) && !real.ancestors().any(Path::is_symlink);
        ensure!(is_plain && real.starts_with(root), "{} leads outside the server's `--files`", path.display());
        ensure!(!self.private.iter().any(|it| real.starts_with(it)), "{} is the server's own", path.display());
        Ok(())
    }
}
