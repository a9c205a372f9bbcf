//! Finds the node that answers for a job, and lists what is on all.

use std::time::Duration;

use penstock_protocol::Outcome;
use penstock_protocol::views::{self, Node, State};

use super::Cluster;
use crate::Server;

pub enum Route {
    Here,
    /// With its address on the mesh.
    Node(String),
    /// The job is between two nodes.
    Moving,
}

impl Server {
    /// For how long a call should wait for its job to have a node. None on a lone server.
    pub fn routing_patience(&self) -> Option<Duration> {
        self.base.cluster.as_ref().map(|cluster| 3 * cluster.lease + Duration::from_secs(5))
    }

    /// Unless it `is_careful`, it trusts what the node last heard. A job that is `to_create` goes where there is most room.
    pub async fn route(&self, job: &str, is_careful: bool, to_create: bool) -> Outcome<Route> {
        let Some(cluster) = self.base.cluster.as_ref().filter(|_| !self.jobs.lock().contains_key(job)) else {
            return Ok(Route::Here);
        };
        let elsewhere = |node: &Option<String>| node.clone().filter(|node| *node != cluster.address).map(Route::Node);
        if let Some(route) = cluster.roster().lease(job).filter(|_| !is_careful).and_then(|it| elsewhere(&it.node)) {
            return Ok(route);
        }
        let (roster, offer) = (cluster.fresh_roster().await?, cluster.offer());
        if let Some(lease) = roster.lease(job) {
            return Ok(elsewhere(&lease.node).unwrap_or(Route::Moving));
        }
        // Its paths and secrets must mean there what they would here.
        let mut alike = roster
            .candidates(job)
            .into_iter()
            .filter(|it| (&it.about.files, &it.about.secrets) == (&offer.files, &offer.secrets));
        let best =
            alike.next().filter(|best| offer.is_leaving || roster.load(&best.address) < roster.load(&cluster.address));
        Ok(elsewhere(&best.filter(|_| to_create).map(|best| best.address.clone())).unwrap_or(Route::Here))
    }

    pub async fn nodes(&self) -> Outcome<Vec<Node>> {
        let Some(cluster) = &self.base.cluster else { return Ok(Vec::new()) };
        Ok(cluster.fresh_roster().await?.views())
    }

    /// Adds the jobs of other nodes. One whose node does not answer is shown as its catalog has it.
    pub(crate) async fn add_other_views(&self, cluster: &Cluster, views: &mut Vec<views::Job>) -> Outcome<()> {
        let roster = cluster.fresh_roster().await.unwrap_or_else(|_| cluster.roster());
        views.extend(cluster.jobs_elsewhere().await);
        for lease in roster.leases.iter().filter(|it| it.about.is_some()) {
            if views.iter().any(|view| view.name == lease.job) {
                continue;
            }
            let Some(stored) = cluster.catalog.jobs(Some(&lease.job)).await?.pop() else { continue };
            let Ok(mut view) = self.assemble(stored, None).await?.view().await else { continue };
            if view.state == State::Starting {
                (view.state, view.error) = (State::Restarting, Some("it is waiting for a node".to_owned()));
            }
            views.push(view);
        }
        Ok(())
    }
}
