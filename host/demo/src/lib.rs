//! A job on generated payments, with a second version of its component ready to swap in. It calls what any client can.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use penstock_core::time::now;
use penstock_protocol::requests::JobFile;
use penstock_server::{Options, Server};
use serde_json::json;
use tempfile::TempDir;

pub const JOB: &str = "penstock-demo";
const VERSIONS: [&[u8]; 2] = [include_bytes!("../files/version-1.wasm"), include_bytes!("../files/version-2.wasm")];
const BURST_EVERY: Duration = Duration::from_millis(200);

/// Its files go when it does.
pub struct Demo {
    server: Arc<Server>,
    _folder: TempDir,
}

/// A few users pay far more often than the rest, and now and then a shop does not exist.
fn payments() -> String {
    let payment = |_| {
        let (user, shop) = (5000_f64.powf(fastrand::f64()) as u32, fastrand::u32(1..=100));
        let (shop, cents) =
            (if fastrand::u32(..1500) == 0 { shop + 400 } else { shop }, 18_000_f64.powf(fastrand::f64()) as u32);
        format!(
            "{}\n",
            json!({ "user": format!("u{user}"), "shop": shop, "cents": cents, "time": now() - fastrand::i64(0..1000) })
        )
    };
    (0..(200.0 + 60.0 * (now() as f64 / 9000.0).sin()) as u32).map(payment).collect()
}

impl Demo {
    /// `files` is the folder that the server's jobs may reach.
    pub async fn start(server: Arc<Server>, files: &Path) -> Result<Demo> {
        let (folder, mut references) = (TempDir::with_prefix_in("demo-", files.canonicalize()?)?, Vec::new());
        fs::write(folder.path().join("tables.db"), include_bytes!("../files/tables.db"))?;
        for bytes in VERSIONS {
            let mut upload = server.components.begin_upload()?;
            upload.write(bytes)?;
            references.push(format!("demo@{}", server.components.add("demo".to_owned(), upload).await?.0.version));
        }
        // A server that was killed may have left one.
        _ = server.delete(JOB, true).await;
        let toml = include_str!("../files/job.toml").replace("demo@1", &references[0]);
        let file = JobFile {
            toml,
            set: vec![],
            parallelism: Some(2),
            folder: Some(folder.path().display().to_string()),
            working_folder: None,
        };
        server.put(JOB.to_owned(), file, Options::default()).await?;
        let fed = server.clone();
        tokio::spawn(async move {
            while let Ok(job) = fed.job(JOB) {
                // A job that has been stopped refuses them.
                _ = job.ingest("payments".to_owned(), payments().as_bytes(), None).await;
                tokio::time::sleep(BURST_EVERY).await;
            }
        });
        Ok(Demo { server, _folder: folder })
    }

    pub async fn end(self) {
        _ = self.server.delete(JOB, true).await;
    }
}
