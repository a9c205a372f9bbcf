//! Shuts a job's earlier holder out of a folder that machines share. A lock cannot, since a frozen process keeps its own.
//!
//! A holder prepares files in a *desk*, a folder with its epoch in its name, and commits by renaming them out of it. A
//! later holder renames the desk. From then on each path of the earlier one leads nowhere, whenever it wakes.

use std::fs::{self, File};
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::recovery::Passing;

/// One node's time with one job of a cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenure {
    /// The job's id.
    pub job: String,
    /// A later holder has a higher one.
    pub epoch: u64,
    /// Whether the job has ever started. If its checkpoint is gone all the same, a later holder has deleted it.
    pub has_state: bool,
}

pub fn superseded() -> Error {
    Passing("another node has taken the job over".to_owned()).into()
}

/// All that are in a folder of desks.
pub fn desks(office: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(office) {
        Err(error) if error.kind() == NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

impl Tenure {
    /// None for another job's desk.
    pub fn epoch_of(&self, desk: &Path) -> Option<u64> {
        desk.file_name()?.to_str()?.strip_prefix(&self.job)?.strip_prefix('-')?.parse().ok()
    }

    /// Returns the desk, with what the last holder left in it. Of two who come at once, one sees the other.
    pub fn take_desk(&self, office: &Path) -> Result<PathBuf> {
        let own = office.join(format!("{}-{}", self.job, self.epoch));
        loop {
            fs::create_dir_all(&own)?;
            let all = desks(office)?;
            ensure!(all.iter().all(|desk| self.epoch_of(desk) <= Some(self.epoch)), superseded());
            if all == [own.as_path()] {
                File::open(office)?.sync_all()?;
                return Ok(own);
            }
            for desk in all.iter().filter(|desk| **desk != own) {
                match fs::remove_dir(desk).or_else(|_| fs::rename(desk, &own)) {
                    Err(error) if error.kind() == NotFound => {}
                    taken => taken?,
                }
            }
        }
    }
}
