//! Chooses a connector by its URL, and finds components.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use penstock_core::connector::{BadSetting, LookupInfo, LookupSpec, SinkInfo, SinkSpec, SourceInfo, SourceSpec, Url};
use penstock_core::fence::Fence;
use penstock_core::function::Component;
use penstock_core::secrets::Secrets;

use crate::Host;
use crate::inbox::Inbox;

type Loaded = Result<Arc<dyn Component>, String>;

/// For making one plan.
pub struct Resources<'a> {
    host: &'a Host,
    secrets: Secrets,
    served: Option<(&'a Served, &'a BTreeMap<String, PathBuf>)>,
    components: RefCell<HashMap<PathBuf, Loaded>>,
    /// Whether to let a source pass that only a server can run.
    pub is_only_checking: bool,
}

/// What all plans of a server's job share. A swap finds its connectors here, so it does not touch their systems.
pub(crate) struct Served {
    pub fence: Arc<Fence>,
    pub inbox: Arc<Inbox>,
    pub sources: Known<SourceInfo>,
    pub lookups: Known<LookupInfo>,
}

/// By name.
pub(crate) type Known<T> = Mutex<HashMap<String, T>>;

/// None for a path.
fn scheme(url: &Url) -> Option<&str> {
    let (scheme, rest) = url.text.split_once(':')?;
    (scheme != "file" && (rest.starts_with("//") || matches!(scheme, "sqlite" | "http" | "jdbc"))).then_some(scheme)
}

fn unsupported<T>(scheme: Option<&str>, supported: &str) -> Result<T, BadSetting> {
    let what = scheme.map_or("a file".to_owned(), |scheme| format!("`{scheme}:`"));
    Err(BadSetting::new("url", format!("{what} is not supported here; expected {supported}")))
}

fn once<T: Clone>(
    known: Option<&Known<T>>,
    name: String,
    find: impl FnOnce() -> Result<T, BadSetting>,
) -> Result<T, BadSetting> {
    let found = known.and_then(|known| known.lock().get(&name).cloned()).map_or_else(find, Ok)?;
    known.inspect(|known| _ = known.lock().insert(name, found.clone()));
    Ok(found)
}

impl<'a> Resources<'a> {
    pub fn local(host: &'a Host, secrets: Secrets) -> Resources<'a> {
        Resources { host, secrets, served: None, components: RefCell::default(), is_only_checking: false }
    }

    pub(crate) fn on(self, served: &'a Served, components: &'a BTreeMap<String, PathBuf>) -> Resources<'a> {
        Resources { served: Some((served, components)), ..self }
    }

    fn served(&self) -> Option<&Served> {
        self.served.map(|(served, _)| served)
    }
}

impl penstock_job::Resources for Resources<'_> {
    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    fn fence(&self) -> Option<Arc<Fence>> {
        self.served().map(|served| served.fence.clone())
    }

    fn component(&self, url: &Url) -> Result<Arc<dyn Component>> {
        if let Some((_, stored)) = self.served {
            return self.host.load_stored(stored.get(&url.text).context("the server has no such component")?);
        }
        let load = |path: &PathBuf| {
            self.host.locate(path, true).and_then(|it| self.host.load(&it)).map_err(|error| format!("{error:#}"))
        };
        let mut components = self.components.borrow_mut();
        components.entry(url.path(&url.text)).or_insert_with_key(load).clone().map_err(|cause| anyhow!(cause))
    }

    fn source(&self, spec: SourceSpec) -> Result<SourceInfo, BadSetting> {
        let inbox = self.served().map(|served| served.inbox.clone());
        once(self.served().map(|it| &it.sources), spec.name.clone(), || match scheme(&spec.url) {
            None => penstock_files::source(spec),
            Some("sqlite") => penstock_sql::source(spec, self.host.runtime()),
            Some("http") if spec.url.text == "http:" => match inbox.is_some() || self.is_only_checking {
                true => crate::inbox::source(spec, inbox),
                false => Err(BadSetting::new("url", "`http:` needs a server; use `penstock deploy`")),
            },
            other => unsupported(other, "a file, a folder, a glob, `-`, `sqlite:FILE` or, on a server, just `http:`"),
        })
    }

    fn sink(&self, spec: SinkSpec) -> Result<SinkInfo, BadSetting> {
        match scheme(&spec.url) {
            None => penstock_files::sink(spec),
            other => unsupported(other, "a file, a folder that ends in `/`, or `-`"),
        }
    }

    fn lookup(&self, spec: LookupSpec) -> Result<LookupInfo, BadSetting> {
        once(self.served().map(|it| &it.lookups), spec.name.clone(), || match scheme(&spec.url) {
            Some("sqlite") => penstock_sql::lookup(spec, self.host.runtime()),
            other => unsupported(other, "`sqlite:FILE`"),
        })
    }
}
