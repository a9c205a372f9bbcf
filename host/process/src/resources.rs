//! Chooses a connector by its URL, and finds components.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use penstock_core::connector::{BadSetting, LookupInfo, LookupSpec, SinkInfo, SinkSpec, SourceInfo, SourceSpec, Url};
use penstock_core::fence::Fence;
use penstock_core::function::Component;
use penstock_core::recovery::is_passing;
use penstock_core::secrets::Secrets;
use penstock_job::unchecked;

use crate::Host;
use crate::planning::{Known, Planner};

type Loaded = Result<Arc<dyn Component>, String>;

/// For making one plan.
pub struct Resources<'a> {
    host: &'a Host,
    secrets: Secrets,
    served: Option<(&'a Planner, &'a BTreeMap<String, String>)>,
    components: RefCell<HashMap<PathBuf, Loaded>>,
    pub aim: Aim,
    /// Why each database that could not be reached was not.
    pub unreached: RefCell<Vec<String>>,
    /// The first connector that is a file.
    pub(crate) file_user: RefCell<Option<String>>,
}

/// What a plan is made for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aim {
    Run,
    /// Lets a source pass that only a server can run, and a database that is away.
    Check,
    /// Tries every connector.
    CheckConnections,
}

/// How long `run` waits for a database at its start.
const DATABASE_WAIT: Duration = Duration::from_secs(30);
const DATABASES: &str = "`mysql://`, `mariadb://` or `postgres://`";

/// None for a path.
fn scheme(url: &Url) -> Option<&str> {
    let (scheme, rest) = url.text.split_once(':')?;
    (scheme != "file" && (rest.starts_with("//") || matches!(scheme, "sqlite" | "http" | "jdbc"))).then_some(scheme)
}

fn is_database_server(scheme: &str) -> bool {
    matches!(scheme, "mysql" | "mariadb" | "postgres" | "postgresql")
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
        Resources {
            host,
            secrets,
            served: None,
            components: RefCell::default(),
            aim: Aim::Run,
            unreached: RefCell::default(),
            file_user: RefCell::default(),
        }
    }

    pub(crate) fn on(self, served: &'a Planner, components: &'a BTreeMap<String, String>) -> Resources<'a> {
        Resources { served: Some((served, components)), ..self }
    }

    fn served(&self) -> Option<&Planner> {
        self.served.map(|(served, _)| served)
    }

    fn note_files(&self, kind: &str, name: &str, url: &Url) {
        if matches!(scheme(url), None | Some("sqlite")) && url.text != "-" {
            self.file_user.borrow_mut().get_or_insert_with(|| format!("the {kind} `{name}`"));
        }
    }

    fn probes(&self) -> bool {
        self.aim == Aim::CheckConnections
    }

    /// A database's tables are part of the plan, so making one connects to it.
    fn database<T>(&self, ask: impl Fn() -> Result<T, BadSetting>, unchecked: fn() -> T) -> Result<T, BadSetting> {
        let since = Instant::now();
        loop {
            let bad = match ask() {
                Err(bad) if bad.is_unreachable => bad,
                outcome => return outcome,
            };
            let is_first = self.unreached.borrow().is_empty();
            if self.aim != Aim::Run || self.served.is_some() || !is_first || since.elapsed() > DATABASE_WAIT {
                self.unreached.borrow_mut().push(bad.message.clone());
                return if self.aim == Aim::Check { Ok(unchecked()) } else { Err(bad) };
            }
            thread::sleep(Duration::from_millis(250));
        }
    }
}

impl penstock_job::Resources for Resources<'_> {
    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    fn fence(&self) -> Option<Arc<Fence>> {
        self.served().map(|served| Arc::new(served.setting.fence.clone()))
    }

    fn component(&self, url: &Url) -> Result<Arc<dyn Component>> {
        if let Some((served, digests)) = self.served {
            let digest = digests.get(&url.text).context("the server has no such component")?;
            let path = served.setting.components.fetch(digest, self.host.runtime()).inspect_err(|error| {
                self.unreached.borrow_mut().extend(is_passing(error).then(|| format!("{error:#}")));
            });
            return self.host.load_stored(&path?);
        }
        let load = |path: &PathBuf| {
            self.host.locate(path, true).and_then(|it| self.host.load(&it)).map_err(|error| format!("{error:#}"))
        };
        let mut components = self.components.borrow_mut();
        components.entry(url.path(&url.text)).or_insert_with_key(load).clone().map_err(|cause| anyhow!(cause))
    }

    fn source(&self, spec: SourceSpec) -> Result<SourceInfo, BadSetting> {
        self.note_files("source", &spec.name, &spec.url);
        let (inbox, runtime) = (self.served().and_then(|served| served.inbox.clone()), self.host.runtime());
        once(self.served().map(|it| &it.sources), spec.name.clone(), || match scheme(&spec.url) {
            None => penstock_files::source(spec),
            Some("kafka") => penstock_kafka::source(spec, self.probes()),
            Some(scheme) if scheme == "sqlite" || is_database_server(scheme) => {
                self.database(|| penstock_sql::source(spec.clone(), runtime), unchecked::source)
            }
            Some("http") if spec.url.text == "http:" => match inbox.is_some() || self.aim != Aim::Run {
                true => crate::inbox::source(spec, inbox),
                false => Err(BadSetting::new("url", "`http:` needs a server; use `penstock deploy`")),
            },
            other => unsupported(
                other,
                &format!(
                    "a file, a folder, a glob, `-`, `kafka://`, `sqlite:FILE`, {DATABASES} or, on a server, just `http:`"
                ),
            ),
        })
    }

    fn sink(&self, spec: SinkSpec) -> Result<SinkInfo, BadSetting> {
        self.note_files("sink", &spec.name, &spec.url);
        let name = format!("{} {:?} {:?}", spec.name, spec.input_format, spec.input_columns);
        once(self.served().map(|it| &it.sinks), name, || match scheme(&spec.url) {
            None => penstock_files::sink(spec),
            Some("kafka") => penstock_kafka::sink(spec, self.probes()),
            Some(scheme) if is_database_server(scheme) => {
                self.database(|| penstock_sql::sink(spec.clone(), self.host.runtime()), unchecked::sink)
            }
            other => unsupported(other, &format!("a file, a folder that ends in `/`, `-`, `kafka://`, {DATABASES}")),
        })
    }

    fn lookup(&self, spec: LookupSpec) -> Result<LookupInfo, BadSetting> {
        self.note_files("lookup", &spec.name, &spec.url);
        let runtime = self.host.runtime();
        once(self.served().map(|it| &it.lookups), spec.name.clone(), || match scheme(&spec.url) {
            Some(scheme) if scheme == "sqlite" || is_database_server(scheme) => {
                self.database(|| penstock_sql::lookup(spec.clone(), runtime), unchecked::lookup)
            }
            Some("http" | "https") => penstock_web::lookup(spec, self.probes(), runtime),
            other => unsupported(other, &format!("`sqlite:FILE`, `http://`, `https://`, {DATABASES}")),
        })
    }
}
