//! A source: a table or query, read once or followed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use penstock_core::batch::{Encoding, Format};
use penstock_core::connector::{BadSetting, Source, SourceEvent, SourceInfo, SourceSpec, SourceStart};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::capturable::Capturable;
use crate::capture::capture;
use crate::changes::{Outgoing, Rows};
use crate::connection::find_columns;
use crate::database::{Database, Dialect, LOCK_WAIT};
use crate::poll::{Scan, poll};

const POLL_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
enum Way {
    Once,
    Poll(Duration),
    Capture(Capturable),
}

pub fn source(spec: SourceSpec, runtime: &Handle) -> Result<SourceInfo, BadSetting> {
    let database = Database::at(&spec.url)?;
    let (scan, way, query) = runtime.block_on(inspect(&database, &spec))?;
    let (follows, columns, paths) = (!matches!(way, Way::Once), scan.query.columns.clone(), database.file().cloned());
    let (encoding, runtime) =
        (Arc::new(Encoding { format: Format::Json, time_format: spec.time_format }), runtime.clone());
    let open = move |start: SourceStart| {
        let ((events, received), database, scan, way) = (mpsc::channel(2), database.clone(), scan.clone(), way.clone());
        let mut out = Outgoing::new(events.clone(), scan.place.clone(), encoding.clone(), &start);
        let mut sent: Rows = start.remembered.into_iter().map(|(name, line)| (name, (0, line.into()))).collect();
        let bookmark = out.take_bookmark(&mut sent);
        let read = async move {
            match way {
                Way::Once => poll(&database, &scan, None, sent, out).await,
                Way::Poll(every) => poll(&database, &scan, Some(every), sent, out).await,
                Way::Capture(table) => capture(&database, &table, sent, bookmark, out).await,
            }
        };
        runtime.spawn(async move {
            tokio::select! {
                last = read => drop(events.send(last.map(|()| SourceEvent::Ended)).await),
                () = events.closed() => {}
            }
        });
        Ok(Box::new(Events(received)) as Box<dyn Source>)
    };
    Ok(SourceInfo {
        columns: Some(columns),
        query: Some(query),
        has_changes: follows,
        paths: paths.into_iter().collect(),
        ..SourceInfo::new(follows, Arc::new(open))
    })
}

async fn inspect(database: &Database, spec: &SourceSpec) -> Result<(Scan, Way, String), BadSetting> {
    let connection = &mut database.connect(LOCK_WAIT).await.map_err(BadSetting::of("url"))?;
    let (setting, text, place, own_key) = match (&spec.table, &spec.query) {
        (Some(table), None) => {
            connection.find_table(table).await.map_err(BadSetting::of("table"))?;
            let key = connection.primary_key(table).await.map_err(BadSetting::of("table"))?;
            ("table", format!("SELECT * FROM {}", database.dialect.table(table)), format!("table {table}, row"), key)
        }
        (None, Some(query)) => ("query", query.clone(), "the query's row".to_owned(), Vec::new()),
        _ => return Err(BadSetting::new("url", "a database source needs either `table` or `query`")),
    };
    let query = connection.prepare(&text).await.map_err(BadSetting::of(setting))?;
    if query.parameters > 0 {
        return Err(BadSetting::new(setting, "a source's query has no values to bind; only a lookup's has"));
    }
    // A key may be invisible.
    let own_key = if own_key.iter().all(|column| query.columns.contains(column)) { own_key } else { Vec::new() };
    let scan = Scan {
        key_is_unique: spec.primary_key.is_none() && !own_key.is_empty(),
        key: find_columns(&query.columns, spec.primary_key.as_ref().unwrap_or(&own_key), "primary_key")?,
        place: format!("{}, {place}", database.name()).into(),
        query,
    };
    let way = match &spec.table {
        _ if !spec.follow.unwrap_or(database.dialect != Dialect::Sqlite) => Way::Once,
        Some(table) if database.dialect == Dialect::MySql && spec.capture => {
            let table = Capturable { table: table.clone(), place: scan.place.clone(), may_resnapshot: spec.resnapshot };
            table.check(connection, database).await.map_err(BadSetting::of("table"))?;
            Way::Capture(table)
        }
        _ => Way::Poll(spec.poll_every.unwrap_or(POLL_EVERY)),
    };
    Ok((scan, way, text))
}

struct Events(mpsc::Receiver<Result<SourceEvent>>);

impl Source for Events {
    fn next(&mut self, _bytes: usize) -> Result<SourceEvent> {
        self.0.blocking_recv().unwrap_or_else(|| Err(anyhow!("its reader stopped")))
    }
}
