//! Which jobs a node holds: it takes up those that it is given, lets go of those that it has lost, and hands some on.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use penstock_protocol::views::Level;
use tokio::time::{sleep, timeout};

use super::Cluster;
use super::membership::BEAT;
use super::roster::{Roster, should_run};
use crate::job::Job;
use crate::lifecycle::STOP_PATIENCE;
use crate::revision::Revision;
use crate::server::Server;

/// What would put a job in a better place.
enum Need {
    /// To a node, and why.
    HandOver(String, String),
    Regroup(String),
}

impl Server {
    /// Never returns.
    pub(crate) async fn keep_custody(self: Arc<Server>, cluster: Arc<Cluster>) {
        loop {
            // The heartbeat tells the operator if the catalog is away.
            _ = timeout(2 * cluster.lease, self.look_around(&cluster)).await;
            sleep(BEAT).await;
        }
    }

    async fn look_around(self: &Arc<Server>, cluster: &Arc<Cluster>) -> Result<()> {
        let mut roster = cluster.fresh_roster().await?;
        if roster.members.iter().any(|it| it.has_expired) && cluster.may_expel() {
            for node in cluster.catalog.expel().await? {
                (self.base.settings.tell)(&format!("warn: the node {node} has not renewed its lease, and is out"));
            }
            roster = cluster.fresh_roster().await?;
        }
        while let Some(orphan) = roster.leases.iter().find(|lease| lease.node.is_none()) {
            let Some(heir) = roster.candidates(&orphan.job).into_iter().next() else { break };
            cluster.catalog.assign(&orphan.job, &heir.address).await?;
            roster = cluster.fresh_roster().await?;
        }
        for job in self.held() {
            let lease = roster.lease(&job.name).filter(|lease| lease.node.is_some());
            if job.since < roster.asked && lease.map(|it| it.epoch) != job.tenure.as_ref().map(|it| it.epoch) {
                self.let_go(&job).await;
            } else if !job.is_tended.swap(true, SeqCst) {
                tokio::spawn(self.clone().tend(cluster.clone(), roster.clone(), job));
            }
        }
        let given = roster.leases.iter().filter(|it| it.node.as_ref() == Some(&cluster.address));
        for lease in given.filter(|it| !cluster.offer().is_leaving && !self.jobs.lock().contains_key(&it.job)) {
            self.take_up(cluster, &lease.job).await?;
        }
        self.tokens.refresh().await
    }

    async fn take_up(self: &Arc<Server>, cluster: &Cluster, name: &str) -> Result<()> {
        let _arrivals = self.arrivals.lock().await;
        if self.jobs.lock().contains_key(name) {
            return Ok(());
        }
        let Some(epoch) = cluster.catalog.take_lease(name, &cluster.address).await? else { return Ok(()) };
        let Some(stored) = cluster.catalog.jobs(Some(name)).await?.pop() else {
            // Its node died while it was being created.
            return cluster.catalog.under(name, epoch).delete_job("").await;
        };
        let (server, job) = (self.clone(), self.load(stored, Some(epoch)).await?);
        job.tell(Level::Info, &format!("it is now held by the node {}", cluster.address));
        tokio::spawn(async move { server.recover(&job).await });
        Ok(())
    }

    /// It does not wait for the job's turn, since all that could yet be done in that is fenced.
    async fn let_go(&self, job: &Arc<Job>) {
        self.forget(job);
        let process = job.shown.lock().process.take();
        if let Some(process) = process {
            job.tell(Level::Warn, "another node has taken it over");
            process.kill().await;
        }
    }

    async fn tend(self: Arc<Server>, cluster: Arc<Cluster>, roster: Arc<Roster>, job: Arc<Job>) {
        // Its creation failed while the catalog was away.
        if let Some(_turn) =
            job.turn.try_lock().ok().filter(|turn| turn.proposed.is_none() && job.revision().is_err() && !job.is_over())
        {
            _ = self.remove(&job).await;
        }
        if need(&cluster, &roster, &job).await.is_some() {
            // One job moves at a time, since each move changes what is best for the next.
            let (turn, _moving) = (&mut *job.turn.lock().await, self.moving.lock().await);
            let need = async { need(&cluster, &*cluster.fresh_roster().await.ok()?, &job).await };
            match need.await.filter(|_| !job.is_over()) {
                Some(Need::HandOver(node, reason)) => {
                    job.tell(Level::Info, &format!("it moves to the node {node}, since {reason}"));
                    self.hand_over(&job, Some(&node)).await;
                }
                Some(Need::Regroup(reason)) => {
                    job.tell(Level::Info, &format!("it restarts from a checkpoint, since {reason}"));
                    job.halt().await;
                    turn.quick_restarts = 0;
                    job.revive(Duration::ZERO);
                }
                None => {}
            }
        }
        job.is_tended.store(false, SeqCst);
    }

    /// Within the job's turn.
    async fn hand_over(&self, job: &Arc<Job>, to: Option<&str>) {
        job.halt().await;
        match job.catalog.release(&job.name, to).await {
            Ok(()) => self.forget(job),
            Err(_) => job.revive(Duration::ZERO),
        }
    }

    /// Returns once other nodes have its jobs, and those that it followed go on without it.
    pub(crate) async fn leave(&self, cluster: &Cluster) {
        cluster.offer.lock().is_leaving = true;
        let is_known = cluster.renew().await.is_ok();
        join_all(self.held().iter().map(async |job| {
            let _turn = job.turn.lock().await;
            self.hand_over(job, None).await;
            job.is_over.store(true, SeqCst);
        }))
        .await;
        if is_known {
            _ = timeout(STOP_PATIENCE, cluster.seated.subscribe().wait_for(|seated| *seated == 0)).await;
            // If this fails, its lease runs out.
            _ = cluster.leave().await;
        }
    }
}

fn better_holder(cluster: &Cluster, roster: &Roster, job: &Job, revision: &Revision) -> Option<Need> {
    let best = roster.candidates(&job.name).into_iter().find(|it| it.about.lacks(revision).is_none())?;
    let is_crowded =
        should_run(roster.lease(&job.name)?) && roster.load(&cluster.address) > roster.load(&best.address) + 1;
    let lack = cluster.offer().lacks(revision).map(|lack| format!("this one lacks {lack}"));
    Some(Need::HandOver(best.address.clone(), lack.or(is_crowded.then(|| "this one has more jobs".to_owned()))?))
}

async fn need(cluster: &Cluster, roster: &Roster, job: &Job) -> Option<Need> {
    let revision = job.revision().ok().filter(|_| !cluster.offer().is_leaving)?;
    if let Some(need) = better_holder(cluster, roster, job, &revision) {
        return Some(need);
    }
    let crew = job.running_process()?.followers.clone();
    if let Some(leaving) = roster.members.iter().find(|it| it.about.is_leaving && crew.contains(&it.address)) {
        return Some(Need::Regroup(format!("the node {} is leaving", leaving.address)));
    }
    let (candidates, wanted) = cluster.candidates(roster, job, &revision);
    for node in candidates.into_iter().filter(|it| crew.len() < wanted && !crew.contains(&it.address)) {
        if cluster.is_reachable(node).await {
            return Some(Need::Regroup(format!("the node {} can take a share", node.address)));
        }
    }
    None
}
