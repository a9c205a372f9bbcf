//! Where state that outgrows memory goes. This is the only crate that knows redb.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use penstock_core::memory::Spill;
use redb::backends::FileBackend;
use redb::{Database, ReadableTable, Table, TableDefinition, WriteTransaction};

const TABLE: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("state");
/// The system's page cache does most of the work.
const CACHE_BYTES: usize = 4 << 20;

/// One transaction that is never committed, in a file without a name, so that nothing is synced or left behind.
struct Disk {
    transaction: WriteTransaction,
    _database: Database,
    folder: PathBuf,
}

pub fn open(folder: &Path) -> Result<Box<dyn Spill>> {
    let open = || -> Result<Disk> {
        std::fs::create_dir_all(folder)?;
        let file = FileBackend::new(tempfile::tempfile_in(folder)?);
        let database = Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(file)?;
        Ok(Disk { transaction: database.begin_write()?, _database: database, folder: folder.to_owned() })
    };
    Ok(Box::new(open().with_context(|| failed(folder))?))
}

fn failed(folder: &Path) -> String {
    format!("cannot keep state on disk in {}", folder.display())
}

impl Disk {
    fn with<T>(&self, act: impl FnOnce(&mut Table<'_, &'static [u8], &'static [u8]>) -> Result<T>) -> Result<T> {
        let table = self.transaction.open_table(TABLE).map_err(Into::into);
        table.and_then(|mut table| act(&mut table)).with_context(|| failed(&self.folder))
    }
}

impl Spill for Disk {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.with(|table| Ok(table.insert(key, value).map(drop)?))
    }

    fn take(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.with(|table| Ok(table.remove(key)?.map(|value| value.value().to_vec())))
    }

    fn keys(&mut self, range: Range<&[u8]>, most: usize) -> Result<Vec<Vec<u8>>> {
        self.with(|table| table.range(range)?.take(most).map(|found| Ok(found?.0.value().to_vec())).collect())
    }
}
