//! A cluster as its catalog had it at one moment, and where its work should go.

use std::time::Instant;

use anyhow::Result;
use penstock_core::keys::label;
use penstock_protocol::views::{Node, State};
use penstock_sql::catalog::{Catalog, Lease, StoredNode};
use serde::{Deserialize, Serialize};

use crate::revision::{Revision, Standing};

/// What a node says of itself. A catalog stores it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    pub version: String,
    pub cores: usize,
    /// The same for nodes whose `--files` is one folder.
    pub files: Option<String>,
    pub secrets: Vec<String>,
    pub is_leaving: bool,
}

pub type Member = StoredNode<Offer>;

pub struct Roster {
    /// It shows all that was done before this.
    pub asked: Instant,
    pub members: Vec<Member>,
    pub leases: Vec<Lease<Standing>>,
}

impl Offer {
    /// Why a job cannot run here.
    pub fn lacks(&self, revision: &Revision) -> Option<String> {
        let secret = revision.definition.secret_names().find(|name| !self.secrets.iter().any(|own| own == name));
        let file_user = revision.planned.file_user.as_ref().filter(|_| self.files != revision.files);
        file_user.map(|user| format!("the folder of {user}")).or(secret.map(|name| format!("the secret `{name}`")))
    }
}

pub fn should_run(lease: &Lease<Standing>) -> bool {
    lease.about.as_ref().is_none_or(|standing| standing.state == State::Running)
}

impl Roster {
    pub async fn read(catalog: &Catalog) -> Result<Roster> {
        Ok(Roster { asked: Instant::now(), members: catalog.nodes().await?, leases: catalog.leases().await? })
    }

    pub fn lease(&self, job: &str) -> Option<&Lease<Standing>> {
        self.leases.iter().find(|lease| lease.job == job)
    }

    fn held_by(&self, node: &str) -> impl Iterator<Item = &Lease<Standing>> {
        self.leases.iter().filter(move |lease| lease.node.as_deref() == Some(node))
    }

    /// The running jobs that a node holds.
    pub fn load(&self, node: &str) -> usize {
        self.held_by(node).filter(|lease| should_run(lease)).count()
    }

    /// Those who can take work for a job, the least loaded first. All nodes come to the same order.
    pub fn candidates(&self, job: &str) -> Vec<&Member> {
        let mut fit: Vec<_> = self.members.iter().filter(|it| !it.is_late && !it.about.is_leaving).collect();
        fit.sort_by_cached_key(|it| (self.load(&it.address), label(&format!("{job} {}", it.address))));
        fit
    }

    pub fn views(&self) -> Vec<Node> {
        let view = |Member { address, is_late, about, .. }: &Member| Node {
            address: address.clone(),
            state: if *is_late {
                "late"
            } else if about.is_leaving {
                "leaving"
            } else {
                "up"
            }
            .to_owned(),
            version: about.version.clone(),
            cores: about.cores,
            jobs: self.held_by(address).map(|lease| lease.job.clone()).collect(),
        };
        self.members.iter().map(view).collect()
    }
}
