//! Who may call. Only digests are kept, apart from the admin token in its file.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::RwLock;
use penstock_core::text::excerpt;
use penstock_protocol::requests::NewToken;
use penstock_protocol::views::{Scope, Token};
use penstock_protocol::{Kind, Outcome};
use tempfile::NamedTempFile;

use crate::base::Base;
use crate::cluster::BEAT;
use crate::names::{check_name, random, sha256};
use crate::tasks::detached;

pub struct Tokens {
    base: Arc<Base>,
    admin: String,
    /// By digest.
    others: RwLock<HashMap<String, Token>>,
    refreshing: tokio::sync::Mutex<()>,
    /// Where the admin token is, unless it was given.
    pub file: Option<PathBuf>,
}

fn stored_admin_token(path: &PathBuf) -> Result<String> {
    if !path.exists() {
        // It has mode 0600 from the start.
        let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
        writeln!(file, "{}", random(48)?)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
    }
    Ok(fs::read_to_string(path)?)
}

impl Tokens {
    pub(crate) async fn open(base: Arc<Base>) -> Result<Tokens> {
        let (given, path) = (base.settings.admin_token.clone(), base.settings.data_dir.join("token"));
        let stored = || stored_admin_token(&path).with_context(|| format!("cannot keep a token in {}", path.display()));
        let (file, admin) = (given.is_none().then(|| path.clone()), given.map_or_else(stored, Ok)?);
        ensure!(!admin.trim().is_empty(), "the admin token is empty");
        let others = RwLock::new(base.catalog.tokens().await?.into_iter().collect());
        Ok(Tokens { base, admin: sha256(admin.trim().as_bytes()), others, refreshing: Default::default(), file })
    }

    /// Other nodes of a cluster make and revoke tokens too.
    pub(crate) async fn refresh(&self) -> Result<()> {
        let _turn = self.refreshing.lock().await;
        let all = self.base.catalog.tokens().await?;
        *self.others.write() = all.into_iter().collect();
        Ok(())
    }

    /// In a cluster, a change holds on every node by the time that it is answered.
    async fn spread(&self) -> Result<()> {
        self.refresh().await?;
        if self.base.cluster.is_some() {
            tokio::time::sleep(3 * BEAT).await;
        }
        Ok(())
    }

    /// The time that it takes tells of digests, and so nothing of tokens.
    pub fn holder(&self, token: &str) -> Option<Token> {
        let digest = sha256(token.as_bytes());
        let admin = || Token { name: "admin".to_owned(), scope: Scope::Admin, job: None, token: None };
        (digest == self.admin).then(admin).or_else(|| self.others.read().get(&digest).cloned())
    }

    pub async fn list(&self) -> Outcome<Vec<Token>> {
        Ok(self.base.catalog.tokens().await?.into_iter().map(|(_, token)| token).collect())
    }

    pub async fn create(self: &Arc<Self>, NewToken { name, scope, job }: NewToken) -> Outcome<Token> {
        check_name("token", &name)?;
        job.as_ref().map_or(Ok(()), |job| check_name("job", job))?;
        if job.is_some() && scope != Scope::Ingest {
            return Err(Kind::Invalid.because("only an ingest token can be limited to a job"));
        }
        let (this, secret, token) = (self.clone(), random(48)?, Token { name, scope, job, token: None });
        detached(async move {
            let digest = sha256(secret.as_bytes());
            if !this.base.catalog.add_token(&token.name, &digest, &token).await? {
                return Err(Kind::Conflict.because(format!("there is a token `{}` already", token.name)));
            }
            this.spread().await?;
            Ok(Token { token: Some(secret), ..token })
        })
        .await
    }

    pub async fn delete(&self, name: &str) -> Outcome<()> {
        self.others.write().retain(|_, token| token.name != name);
        let missing = || Kind::NotFound.because(format!("there is no token `{}`", excerpt(name.as_bytes())));
        self.base.catalog.delete_token(name).await?.then_some(()).ok_or_else(missing)?;
        Ok(self.spread().await?)
    }
}
