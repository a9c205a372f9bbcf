//! Seats an attempt's followers on other nodes, and connects all of its processes.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use penstock_core::limits::PARALLELISM;
use penstock_protocol::line::{self, Ear, Mouth};
use penstock_protocol::messages::{CrewOrder, Errand};
use penstock_protocol::{Fault, Kind, Outcome};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Bars;
use super::Cluster;
use super::calls::Purpose;
use super::roster::{Member, Roster};
use crate::base::Base;
use crate::job::Job;
use crate::names::random;
use crate::process::Process;
use crate::revision::Revision;

/// For a connection to meet the order that it belongs to.
const MEETING: Duration = Duration::from_secs(10);
/// For a follower's node to say why its process has gone.
const VERDICT: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct SeatOrder {
    version: String,
    job: String,
    id: String,
    attempt: String,
    crew: CrewOrder,
}

/// One connection between two processes of an attempt. The earlier in the crew makes it.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Link {
    attempt: String,
    from: usize,
    is_line: bool,
}

/// Those that have come for processes which have yet to start.
#[derive(Default)]
pub struct Links(watch::Sender<HashMap<Link, UnixStream>>);

/// The leader's end of a crew.
pub struct Recruits {
    /// None if it is alone.
    pub order: Option<CrewOrder>,
    pub cores: usize,
    pub seats: Seats,
}

/// What a process needs of others. Its followers end when this is dropped.
#[derive(Default)]
pub struct Seats {
    pub sockets: Vec<UnixStream>,
    followers: Vec<(String, Mouth, Ear)>,
    bars: Bars,
}

impl Links {
    pub fn leave(&self, link: Link, socket: UnixStream) {
        let links = self.0.clone();
        links.send_modify(|links| _ = links.insert(link.clone(), socket));
        tokio::spawn(async move {
            sleep(MEETING).await;
            links.send_if_modified(|links| links.remove(&link).is_some());
        });
    }

    async fn take(&self, link: Link) -> Result<UnixStream> {
        let (mut links, mut socket) = (self.0.subscribe(), None);
        _ = timeout(MEETING, links.wait_for(|links| links.contains_key(&link))).await;
        self.0.send_modify(|links| socket = links.remove(&link));
        socket.context("it has not called")
    }
}

impl Seats {
    pub fn nodes(&self) -> Vec<String> {
        self.followers.iter().map(|(node, ..)| node.clone()).collect()
    }

    /// After the leader has lost a follower: the fault that began it, if that was a follower's own.
    pub async fn verdict(&mut self) -> Option<Fault> {
        let heard = self.followers.iter_mut().map(async |(node, _, ear)| {
            let (Fault { kind, message }, _) = timeout(VERDICT, ear.hear()).await.ok()?.ok()??;
            let bar = (kind != Kind::Lost).then(|| self.bars.bar(node))?;
            Some(Kind::Lost.because(format!("it goes without the node {node} for {bar:?}, where it failed: {message}")))
        });
        join_all(heard).await.into_iter().flatten().next()
    }
}

impl Cluster {
    /// The other nodes that could run a job's workers, and how many it has use for.
    pub fn candidates<'a>(&self, roster: &'a Roster, job: &Job, revision: &Revision) -> (Vec<&'a Member>, usize) {
        let (mut fit, version) = (roster.candidates(&job.name), self.offer().version);
        fit.retain(|it| {
            it.address != self.address && it.about.version == version && it.about.lacks(revision).is_none()
        });
        fit.retain(|it| !job.bars.holds(&it.address));
        (fit, penstock_job::parallelism(&revision.definition).unwrap_or(PARALLELISM as usize) - 1)
    }

    pub async fn is_reachable(&self, node: &Member) -> bool {
        self.mesh.call(&node.address, &Purpose::Seat).await.is_ok()
    }

    /// Goes without the nodes that do not answer.
    pub async fn recruit(&self, job: &Job, revision: &Revision) -> Outcome<Recruits> {
        let (roster, offer, attempt) = (self.roster(), self.offer(), random(16)?);
        let (mut candidates, wanted) = self.candidates(&roster, job, revision);
        let (mut followers, mut cores) = (Vec::new(), offer.cores);
        while followers.len() < wanted && !candidates.is_empty() {
            let next = candidates.drain(..candidates.len().min(wanted - followers.len()));
            let calls = next
                .map(async |it| line::open(self.mesh.call(&it.address, &Purpose::Seat).await?).map(|line| (it, line)));
            for (node, (mouth, ear)) in join_all(calls).await.into_iter().flatten() {
                followers.push((node.address.clone(), mouth, ear));
                cores += node.about.cores;
            }
        }
        let names = [&self.address].into_iter().chain(followers.iter().map(|it| &it.0)).cloned().collect();
        let order = CrewOrder { names, own: 0, patience: 2 * self.lease };
        for (own, (_, mouth, _)) in (1..).zip(&followers) {
            let (version, crew) = (offer.version.clone(), CrewOrder { own, ..order.clone() });
            mouth.say(&SeatOrder {
                version,
                job: job.name.clone(),
                id: job.id.clone(),
                attempt: attempt.clone(),
                crew,
            });
        }
        let sockets = self.connect(&attempt, &order).await.map_err(|fault| Kind::Lost.because(fault))?;
        let seats = Seats { sockets, followers, bars: job.bars.clone() };
        Ok(Recruits {
            order: Some(order).filter(|it| it.names.len() > 1),
            cores: cores.min(PARALLELISM as usize),
            seats,
        })
    }

    /// In the order of a `CrewOrder`'s sockets.
    async fn connect(&self, attempt: &str, CrewOrder { names, own, .. }: &CrewOrder) -> Outcome<Vec<UnixStream>> {
        let others = (0..names.len()).filter(|other| other != own);
        let lines = others.clone().filter(|other| *own == 0 || *other == 0).map(|other| (other, true));
        let ends: Vec<_> = others.map(|other| (other, false)).chain(lines).collect();
        try_join_all(ends.into_iter().map(async |(other, is_line)| {
            let link = Link { attempt: attempt.to_owned(), from: other.min(*own), is_line };
            let socket = match other < *own {
                true => self.links.take(link).await,
                false => self.mesh.call(&names[other], &Purpose::Link(link)).await,
            };
            socket.map_err(|error| Kind::Passing.because(format!("cannot reach the node {}: {error:#}", names[other])))
        }))
        .await
    }
}

/// Runs a follower for as long as its job's holder keeps the connection.
pub async fn take_seat(base: Arc<Base>, cluster: Arc<Cluster>, socket: UnixStream) -> Result<()> {
    let (mouth, mut ear) = line::open(socket)?;
    let Some((SeatOrder { version, job, id, attempt, crew }, _)) = ear.hear().await? else { return Ok(()) };
    ensure!(version == cluster.offer().version, "a job runs on one version");
    cluster.seated.send_modify(|seated| *seated += 1);
    let followed = async {
        let seats = Seats { sockets: cluster.connect(&attempt, &crew).await?, ..Seats::default() };
        let errand = Errand::Follow(Box::new(base.setting(&job, &id)), crew);
        let process = Process::spawn(&base, &job, errand, seats, Box::new(|_, _| {}))?;
        tokio::select! { _ = process.ended() => {}, _ = ear.hear::<()>() => {} }
        process.kill().await;
        process.ended().await
    };
    followed.await.err().inspect(|fault| mouth.say(fault));
    cluster.seated.send_modify(|seated| *seated -= 1);
    Ok(())
}
