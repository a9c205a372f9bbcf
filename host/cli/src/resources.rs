//! Chooses a connector by its URL, and finds components.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use penstock_core::connector::{BadSetting, LookupInfo, LookupSpec, SinkInfo, SinkSpec, SourceInfo, SourceSpec, Url};
use penstock_core::function::Component;
use tokio::runtime::{Builder, Handle, Runtime};

type Loaded = Result<Arc<dyn Component>, String>;

pub struct Resources {
    cache: Option<PathBuf>,
    wasm: penstock_wasm::Runtime,
    tokio: Runtime,
    components: RefCell<HashMap<PathBuf, Loaded>>,
}

/// None for a path.
fn scheme(url: &Url) -> Option<&str> {
    let (scheme, rest) = url.text.split_once(':')?;
    (scheme != "file" && (rest.starts_with("//") || matches!(scheme, "sqlite" | "http" | "jdbc"))).then_some(scheme)
}

fn unsupported<T>(scheme: Option<&str>, supported: &str) -> Result<T, BadSetting> {
    let what = scheme.map_or("a file".to_owned(), |scheme| format!("`{scheme}:`"));
    Err(BadSetting::new("url", format!("{what} is not supported here; expected {supported}")))
}

impl Resources {
    pub fn new() -> Result<Resources> {
        let cache = dirs::cache_dir().map(|folder| folder.join("penstock"));
        let wasm = penstock_wasm::Runtime::new(cache.as_ref().map(|cache| cache.join("compiled")).as_deref())?;
        let tokio = Builder::new_multi_thread().enable_all().build()?;
        Ok(Resources { cache, wasm, tokio, components: RefCell::default() })
    }

    pub fn runtime(&self) -> &Handle {
        self.tokio.handle()
    }

    pub fn cache(&self) -> Option<&Path> {
        self.cache.as_deref()
    }

    fn locate(&self, path: &Path, trust_stamp: bool) -> Result<PathBuf> {
        if path.is_file() || path.extension().is_some_and(|extension| extension == "wasm") {
            return Ok(path.to_owned());
        }
        penstock_build::build(path, self.cache.as_deref(), trust_stamp)
    }

    /// Loading the result checks it, and spares its first run the compiling.
    pub fn build(&self, project: &Path) -> Result<PathBuf> {
        let component = self.locate(project, false)?;
        self.wasm.load(&component).map(|_| component)
    }
}

impl penstock_job::Resources for Resources {
    fn component(&self, url: &Url) -> Result<Arc<dyn Component>> {
        let load = |path: &PathBuf| {
            self.locate(path, true).and_then(|it| self.wasm.load(&it)).map_err(|error| format!("{error:#}"))
        };
        self.components
            .borrow_mut()
            .entry(url.path(&url.text))
            .or_insert_with_key(load)
            .clone()
            .map_err(|cause| anyhow!(cause))
    }

    fn source(&self, spec: SourceSpec) -> Result<SourceInfo, BadSetting> {
        match scheme(&spec.url) {
            None => penstock_files::source(spec),
            Some("sqlite") => penstock_sql::source(spec, self.runtime()),
            other => unsupported(other, "a file, a folder, a glob, `-` or `sqlite:FILE`"),
        }
    }

    fn sink(&self, spec: SinkSpec) -> Result<SinkInfo, BadSetting> {
        match scheme(&spec.url) {
            None => penstock_files::sink(spec),
            other => unsupported(other, "a file, a folder that ends in `/`, or `-`"),
        }
    }

    fn lookup(&self, spec: LookupSpec) -> Result<LookupInfo, BadSetting> {
        match scheme(&spec.url) {
            Some("sqlite") => penstock_sql::lookup(spec, self.runtime()),
            other => unsupported(other, "`sqlite:FILE`"),
        }
    }
}
