//! What one node calls another for.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use penstock_protocol::line;
use penstock_protocol::views::Job;
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::crew::{Link, take_seat};
use crate::Server;

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// HTTP, from a client whose token the caller has checked.
    Api,
    /// The jobs that the node holds.
    Jobs,
    /// A `SeatOrder` may follow.
    Seat,
    Link(Link),
}

impl Cluster {
    /// Those of the other nodes that answer.
    pub async fn jobs_elsewhere(&self) -> Vec<Job> {
        let roster = self.roster();
        let others = roster.members.iter().filter(|it| it.address != self.address && !it.is_late);
        let asked = others.map(async |node| {
            let (_mouth, mut ear) = line::open(self.mesh.call(&node.address, &Purpose::Jobs).await?)?;
            Ok::<Vec<Job>, anyhow::Error>(ear.hear().await?.context("it has gone")?.0)
        });
        join_all(asked).await.into_iter().flatten().flatten().collect()
    }
}

impl Server {
    /// Answers other nodes, and gives `api` each connection that brings HTTP. Only a lone server returns.
    pub async fn serve_mesh(self: Arc<Server>, api: impl Fn(UnixStream) + Clone + Send + 'static) {
        let Some(cluster) = self.base.cluster.clone() else { return };
        let mesh = cluster.mesh.clone();
        mesh.serve(move |purpose, socket| match purpose {
            Purpose::Api => api(socket),
            Purpose::Jobs => _ = tokio::spawn(self.clone().tell_jobs(socket)),
            Purpose::Seat => _ = tokio::spawn(take_seat(self.base.clone(), cluster.clone(), socket)),
            Purpose::Link(link) => cluster.links.leave(link, socket),
        })
        .await;
    }

    async fn tell_jobs(self: Arc<Server>, socket: UnixStream) -> Result<()> {
        line::open(socket)?.0.say(&self.own_views().await);
        Ok(())
    }

    /// For HTTP to another node.
    pub async fn call_api(&self, node: &str) -> Result<UnixStream> {
        self.base.cluster.as_ref().context("this server is in no cluster")?.mesh.call(node, &Purpose::Api).await
    }
}
