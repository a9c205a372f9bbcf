//! Keeps a second process away from a job's state.
//!
//! In a folder the system's lock is enough. On S3 a lease only warns a newcomer off; what makes two writers impossible is
//! that each manifest replaces a known version of the last. A cluster waits for neither: its catalog has said who is next.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use object_store::PutMode;
use penstock_core::tenure::Tenure;

use crate::Place;

const LOCK: &str = "lock";
const RENEW_EVERY: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(4);

static PROCESS: LazyLock<String> = LazyLock::new(crate::manifest::unique_name);

#[derive(Default)]
pub struct Lock {
    file: Option<File>,
    renewal: Option<(Sender<()>, JoinHandle<()>)>,
}

pub fn in_use(place: &Place) -> Error {
    anyhow!("another process is using the state in {place}")
}

/// Shuts earlier holders out of a folder. None on S3.
pub fn take_desk(place: &Place, tenure: &Tenure) -> Result<Option<PathBuf>> {
    let desk = place.folder().map(|folder| tenure.take_desk(&folder.join("holders")).inspect(|_| sync_parents(folder)));
    desk.transpose().with_context(|| format!("cannot keep state in {place}"))
}

/// The folder may be new, and must outlast a loss of power as its checkpoints do.
fn sync_parents(folder: &Path) {
    folder.ancestors().skip(1).take(2).for_each(|parent| _ = File::open(parent).and_then(|it| it.sync_all()));
}

impl Lock {
    pub fn take(place: &Place) -> Result<Lock> {
        let Some(folder) = place.folder() else { return Lock::lease(place.clone()) };
        let failed =
            || format!("cannot keep state in {place}, which must be a folder that can be written (`--state-dir`)");
        let file = fs::create_dir_all(folder)
            .and_then(|()| File::options().append(true).create(true).open(folder.join(LOCK)))
            .with_context(failed)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(in_use(place)),
            locked => locked.with_context(failed)?,
        }
        sync_parents(folder);
        Ok(Lock { file: Some(file), renewal: None })
    }

    /// A lock on a file that has been removed keeps nobody out.
    pub fn check(&self, place: &Place) -> Result<()> {
        let Some((file, folder)) = self.file.as_ref().zip(place.folder()) else { return Ok(()) };
        let inode = file.metadata()?.ino();
        ensure!(
            folder.join(LOCK).metadata().is_ok_and(|it| it.ino() == inode),
            "{place} was removed while the job ran"
        );
        Ok(())
    }

    fn lease(place: Place) -> Result<Lock> {
        let holder = || Ok::<_, Error>(place.read(LOCK)?.filter(|it| !it.starts_with(PROCESS.as_bytes())));
        let (mut last, mut since, mut renewals) = (holder()?, Instant::now(), 0);
        while last.is_some() && since.elapsed() < LEASE {
            thread::sleep(RENEW_EVERY / 4);
            if std::mem::replace(&mut last, holder()?) != last && last.is_some() {
                (since, renewals) = (Instant::now(), renewals + 1);
            }
            // One may have been on its way when its process died.
            ensure!(renewals < 2, in_use(&place));
        }
        let renew = |place: &Place| {
            place.put(LOCK, format!("{} {}", *PROCESS, fastrand::u64(..)).into_bytes(), PutMode::Overwrite)
        };
        renew(&place)?;
        let (held, released) = mpsc::channel();
        let renewal = thread::Builder::new().name("lease".to_owned()).spawn(move || {
            while released.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout) {
                _ = renew(&place);
            }
            _ = place.delete(LOCK);
        })?;
        Ok(Lock { file: None, renewal: Some((held, renewal)) })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((held, renewal)) = self.renewal.take() {
            drop(held);
            _ = renewal.join();
        }
    }
}
