//! A folder or a prefix of an S3 bucket, with calls that block.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use bytes::Bytes;
use object_store::aws::AmazonS3Builder;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion};
use penstock_core::connector::resolved;
use penstock_core::recovery::Passing;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

const UPLOAD_PART_BYTES: usize = 5 << 20;
const SAVEPOINTS: &str = "savepoints";

#[derive(Clone)]
pub struct Place {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    /// None on S3.
    folder: Option<PathBuf>,
    shown: String,
    runtime: Handle,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl Place {
    /// A path, or `s3://BUCKET/PREFIX`. Nothing is made yet.
    pub fn new(url: &str, runtime: &Handle) -> Result<Place> {
        let (shown, runtime) = (url.trim_end_matches('/').to_owned(), runtime.clone());
        match url.split_once("://") {
            Some(("s3", rest)) => {
                ensure!(
                    !rest.contains('@'),
                    "an S3 URL holds no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                );
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                // A longer fault is for the job to wait out, where it is seen.
                let retry =
                    RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() };
                let store =
                    AmazonS3Builder::from_env().with_bucket_name(bucket).with_allow_http(true).with_retry(retry);
                Ok(Place {
                    store: Arc::new(store.build()?),
                    prefix: Path::parse(prefix)?,
                    folder: None,
                    shown,
                    runtime,
                })
            }
            Some((scheme, _)) if scheme != "file" => {
                bail!("state cannot be kept on `{scheme}:`; expected a folder or `s3://`")
            }
            _ => {
                let folder = resolved(url.strip_prefix("file://").unwrap_or(url).as_ref());
                let store = Arc::new(LocalFileSystem::new().with_fsync(true));
                Ok(Place { store, prefix: Path::from_absolute_path(&folder)?, folder: Some(folder), shown, runtime })
            }
        }
    }

    pub fn folder(&self) -> Option<&std::path::Path> {
        self.folder.as_deref()
    }

    pub(crate) fn child(&self, name: &str) -> Place {
        let (prefix, folder) = (self.path(name), self.folder.as_ref().map(|folder| folder.join(name)));
        Place { prefix, folder, shown: format!("{self}/{name}"), ..self.clone() }
    }

    pub(crate) fn savepoints(&self) -> Place {
        self.child(SAVEPOINTS)
    }

    pub fn savepoint(&self, name: &str) -> Result<Place> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        let is_name = is_plain && (1..=100).contains(&name.len()) && !name.starts_with('.');
        ensure!(is_name, "a savepoint's name is 1 to 100 ASCII letters, digits, `_`, `-` and `.`, with no `.` first");
        Ok(self.savepoints().child(name))
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.clone().join(name)
    }

    fn wait<T>(&self, name: &str, call: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.runtime.block_on(call).map_err(|error| self.explain(name, error.into()))
    }

    /// Keeps the cause, without each layer's account of it.
    fn explain(&self, name: &str, error: Error) -> Error {
        let (code, text) = (error.root_cause().downcast_ref().and_then(io::Error::raw_os_error), error.to_string());
        let cause = match code {
            Some(code) if self.folder.is_some() => io::Error::from_raw_os_error(code).into(),
            _ if self.folder.is_some() || text.contains("status code: 4") => anyhow!(text),
            _ => Passing(text).into(),
        };
        cause.context(format!("{self}/{name}"))
    }

    /// None if there is no such object.
    pub(crate) fn get(&self, name: &str) -> Result<Option<(Bytes, UpdateVersion)>> {
        self.wait(name, async {
            let found = match self.store.get(&self.path(name)).await {
                Err(object_store::Error::NotFound { .. }) => return Ok(None),
                found => found?,
            };
            let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
            Ok(Some((found.bytes().await?, version)))
        })
    }

    pub fn read(&self, name: &str) -> Result<Option<Bytes>> {
        Ok(self.get(name)?.map(|(bytes, _)| bytes))
    }

    /// Leaves an object that is there already.
    pub fn create(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.put(name, bytes, PutMode::Create).map(drop)
    }

    pub(crate) fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        self.wait(name, self.store.get_range(&self.path(name), range))
    }

    /// None if the object is not as `mode` expects.
    pub(crate) fn put(&self, name: &str, bytes: Vec<u8>, mode: PutMode) -> Result<Option<UpdateVersion>> {
        self.wait(name, async {
            match self.store.put_opts(&self.path(name), bytes.into(), mode.into()).await {
                Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => Ok(None),
                put => put.map(|put| Some(put.into())),
            }
        })
    }

    pub(crate) fn upload(&self, name: &str) -> Upload {
        let writer = BufWriter::with_capacity(self.store.clone(), self.path(name), UPLOAD_PART_BYTES);
        Upload { writer: Some(writer.with_max_concurrency(2)), place: self.clone(), name: name.to_owned() }
    }

    pub(crate) fn delete(&self, name: &str) -> Result<()> {
        match &self.folder {
            // object_store cannot name what its own interrupted writes leave behind.
            Some(folder) => fs::remove_file(folder.join(name)).with_context(|| format!("{self}/{name}")),
            None => self.wait(name, self.store.delete(&self.path(name))),
        }
    }

    /// The names of all that is directly within it.
    pub(crate) fn list(&self) -> Result<Vec<String>> {
        let Some(folder) = &self.folder else {
            let listed = self.wait("", self.store.list_with_delimiter(Some(&self.prefix)))?;
            let paths = listed.objects.into_iter().map(|object| object.location).chain(listed.common_prefixes);
            return Ok(paths.filter_map(|path| path.filename().map(str::to_owned)).collect());
        };
        let entries = folder.exists().then(|| fs::read_dir(folder)).transpose().with_context(|| self.to_string())?;
        entries.into_iter().flatten().map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }
}

/// An object that appears whole, or not at all.
pub struct Upload {
    writer: Option<BufWriter>,
    place: Place,
    name: String,
}

impl Upload {
    pub fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.writer.as_mut().map_or(Ok(()), |writer| self.place.wait(&self.name, writer.put(bytes)))
    }

    pub fn finish(mut self) -> Result<()> {
        let finished = self.writer.take().map_or(Ok(()), |mut writer| self.place.runtime.block_on(writer.shutdown()));
        finished.map_err(|error| self.place.explain(&self.name, error.into()))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.writer.take().map(|mut writer| self.place.runtime.block_on(writer.abort()));
    }
}
