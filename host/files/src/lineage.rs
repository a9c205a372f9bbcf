//! Ties a file or folder to the checkpoints that it was written with.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::Result;
use penstock_core::connector::SinkStart;
use penstock_core::recovery::Misfit;
use serde::{Deserialize, Serialize};

/// What a checkpoint holds of a sink. It is part of the checkpoint format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Note {
    /// Also kept beside the output.
    lineage: u64,
    header_crc: u32,
    /// The output before this checkpoint, and with it: in bytes for a file, and in parts for a folder.
    pub from: u64,
    pub to: u64,
}

impl Note {
    pub fn first(start: &SinkStart) -> Note {
        let lineage = if start.is_trial { fastrand::u64(..TRIALS) } else { fastrand::u64(TRIALS..) };
        Note { lineage, header_crc: crc32fast::hash(&start.header), from: 0, to: 0 }
    }

    /// The checkpoint's note, if the sink goes on at `path`, beside which `receipt` is kept.
    pub fn resumed(start: &SinkStart, receipt: &str, path: &Path) -> Result<Option<Note>> {
        let Some(note) = start.note.as_deref().map(postcard::from_bytes::<Note>).transpose()? else { return Ok(None) };
        match note.receipt() == receipt {
            true if note.header_crc != crc32fast::hash(&start.header) => Err(misfit(path, "has other columns")),
            true => Ok(Some(note)),
            false if start.may_move => Ok(None),
            false => Err(misfit(path, "does not hold the output that the job has committed")),
        }
    }

    pub fn published(self) -> Note {
        Note { from: self.to, ..self }
    }

    pub fn receipt(&self) -> String {
        format!("{CHECKPOINTED}{:016x}\n", self.lineage)
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        Ok(postcard::to_vec(self)?)
    }
}

/// The lineages below this are those of trial runs.
const TRIALS: u64 = 1 << 24;
const CHECKPOINTED: &str = "1 checkpoints ";

pub fn is_checkpointed(receipt: &str) -> bool {
    receipt.starts_with(CHECKPOINTED)
}

/// Whether a job that may yet resume has written it.
pub fn is_claimed(receipt: &str) -> bool {
    receipt.strip_prefix(CHECKPOINTED).is_some_and(|it| !u64::from_str_radix(it.trim(), 16).is_ok_and(|it| it < TRIALS))
}

pub fn misfit(path: &Path, how: &str) -> anyhow::Error {
    Misfit(format!("{} {how}", path.display())).into()
}

/// To start again over it would repeat what its readers have seen.
pub fn refuse_fresh_start(path: &Path) -> anyhow::Error {
    let advice = "resume from them, move the output, or set `overwrite = true` to replace it";
    anyhow::anyhow!(
        "{} holds output that was committed with checkpoints which this run lacks; {advice}",
        path.display()
    )
}

/// Makes the names in a folder durable.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder.join("."))?.sync_all()
}

pub fn cannot_write(path: &Path) -> impl FnOnce() -> String {
    move || format!("cannot write {}", path.display())
}
