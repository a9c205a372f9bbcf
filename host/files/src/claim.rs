//! Keeps a second writer away from a sink's file or folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use penstock_core::tenure::{Tenure, desks};

/// Locks `file`, and returns the folder in which output waits for its commit. That is the one around `office`, or in a
/// cluster a desk within it.
pub fn claim(file: &File, office: &Path, tenure: Option<&Tenure>) -> Result<PathBuf> {
    let (desks, folder) = (desks(office)?, office.with_file_name(""));
    // Only the job that last had the lock has a desk, so whoever keeps the lock then is its own earlier holder.
    let succeeds = tenure.is_some_and(|tenure| desks.iter().any(|desk| tenure.epoch_of(desk).is_some()));
    ensure!(file.try_lock().is_ok() || succeeds, "another job is writing it");
    if let Some(tenure) = tenure {
        return tenure.take_desk(office);
    }
    for desk in &desks {
        for entry in fs::read_dir(desk)? {
            entry.and_then(|entry| fs::rename(entry.path(), folder.join(entry.file_name())))?;
        }
        fs::remove_dir(desk)?;
    }
    Ok(folder)
}
