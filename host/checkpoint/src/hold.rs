//! Replaces a job's manifest, for as long as no other process has taken it over.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use object_store::{PutMode, UpdateVersion};
use penstock_core::recovery::Passing;
use penstock_core::tenure::{Tenure, superseded};

use crate::Place;
use crate::lock::{in_use, take_desk};
use crate::manifest::{MANIFEST, Manifest, unique_name};

pub struct Hold {
    place: Place,
    writer: String,
    /// These two are a cluster's.
    epoch: Option<u64>,
    desk: Option<PathBuf>,
    version: Option<UpdateVersion>,
    is_taken: bool,
}

/// Sees to it that no earlier holder of a cluster's job can commit again, so that its checkpoint can be trusted.
pub fn shut_out(place: &Place, tenure: &Tenure) -> Result<()> {
    let (mut hold, found) = Hold::open(place, Some(tenure))?;
    let stored = found.filter(|_| hold.desk.is_none()).and_then(|bytes| Manifest::decode(&bytes, place).ok());
    stored.map_or(Ok(()), |stored| hold.take_over(stored))
}

impl Hold {
    /// With the manifest that is there.
    pub fn open(place: &Place, tenure: Option<&Tenure>) -> Result<(Hold, Option<Bytes>)> {
        if tenure.is_some_and(|tenure| tenure.has_state) && place.get(MANIFEST)?.is_none() {
            bail!(Passing(format!("its checkpoint is no longer in {place}; put that back, or delete the job")));
        }
        let desk = tenure.map(|tenure| take_desk(place, tenure)).transpose()?.flatten();
        let ((found, version), epoch) = (place.get(MANIFEST)?.unzip(), tenure.map(|tenure| tenure.epoch));
        Ok((Hold { place: place.clone(), writer: unique_name(), epoch, desk, version, is_taken: false }, found))
    }

    pub fn writer(&self) -> &str {
        &self.writer
    }

    /// Writes the manifest as it is but for its writer, so that whoever had it before can commit nothing more.
    pub fn take_over(&mut self, mut manifest: Manifest) -> Result<()> {
        ensure!(self.epoch.is_none_or(|own| manifest.epoch <= own), superseded());
        let stale = self.version.clone().map_or(PutMode::Create, PutMode::Update);
        self.put(&mut manifest)?;
        let is_fenced = self.place.folder().is_some() || self.place.put(MANIFEST, manifest.encode()?, stale)?.is_none();
        ensure!(
            is_fenced,
            "{} does not honour conditional writes, which keep two processes from one state",
            self.place
        );
        Ok(())
    }

    pub fn put(&mut self, manifest: &mut Manifest) -> Result<()> {
        (manifest.writer, manifest.epoch) = (self.writer.clone(), self.epoch.unwrap_or(0));
        let bytes = manifest.encode()?;
        if let Some((desk, folder)) = self.desk.as_ref().zip(self.place.folder()) {
            let put = put_from_desk(desk, folder, &bytes).with_context(|| format!("{}/{MANIFEST}", self.place));
            return put.map_err(|error| if desk.exists() { error } else { superseded() });
        }
        let mode = match self.version.clone() {
            _ if self.place.folder().is_some() => PutMode::Overwrite,
            Some(version) => PutMode::Update(version),
            None => PutMode::Create,
        };
        if let Some(written) = self.place.put(MANIFEST, bytes, mode)? {
            (self.version, self.is_taken) = (Some(written), true);
            return Ok(());
        }
        // A request that was sent again may have met its own first try.
        match Manifest::read(&self.place)? {
            Some(found) if found.writer == self.writer => {
                bail!(Passing(format!("an answer from {} was lost", self.place)))
            }
            _ if self.is_taken && self.epoch.is_some() => Err(superseded()),
            _ if self.is_taken => Err(in_use(&self.place)),
            // The last write of a process that died may arrive late.
            _ => bail!(Passing(format!("{} changed while it was being opened", self.place))),
        }
    }
}

fn put_from_desk(desk: &Path, folder: &Path, bytes: &[u8]) -> std::io::Result<()> {
    // An earlier holder may have this open.
    _ = fs::remove_file(desk.join(MANIFEST));
    let mut file = File::create(desk.join(MANIFEST))?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(desk.join(MANIFEST), folder.join(MANIFEST))?;
    File::open(folder)?.sync_all()
}
