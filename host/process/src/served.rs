//! A process that a server has started. Its standard input is the line to the server, and it ends when that does.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::{fs, io, process, thread};

use anyhow::{Context, Result};
use crossbeam_channel::{Sender, unbounded};
use penstock_dataflow::follow;
use penstock_protocol::line::{self, Ear, Mouth};
use penstock_protocol::messages::{Errand, FromProcess, Order, Request, ToProcess};
use penstock_protocol::{Kind, Outcome};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::follower::crew;
use crate::pages::use_huge_pages_once_large;
use crate::planning::Planner;
use crate::session::Session;
use crate::{Host, reports};

const NOT_FOR_USERS: &str = "this command is for a server to run";

/// Returns only if it was not started by a server.
pub fn serve_order(runtime: &Runtime) -> Result<()> {
    // If memory runs out, the system should take a job and leave the server.
    _ = fs::write("/proc/self/oom_score_adj", "500");
    use_huge_pages_once_large();
    let socket = io::stdin().as_fd().try_clone_to_owned()?.into();
    let sockets = line::take_sockets(&socket).context(NOT_FOR_USERS)?;
    let (mouth, mut ear) = runtime.block_on(async { line::open(socket) })?;
    let (Order { cache, errand }, _) = runtime.block_on(ear.hear())?.context(NOT_FOR_USERS)?;
    let host = Host::new(Some(cache), runtime.handle().clone())?;
    let outcome = match errand {
        Errand::Compile(path) => {
            _ = rustix::process::nice(5);
            runtime.spawn(exit_with_server(ear));
            Some(compile(&host, &fs::read(path)?))
        }
        Errand::Job(order) => {
            let crew = order.crew.clone().map(|order| crew(order, sockets));
            let session = Arc::new(Session::new(host, *order, mouth.clone()));
            runtime.spawn(listen(ear, mouth.clone(), session.clone()));
            let stopped = session.clone();
            ctrlc::set_handler(move || stopped.stop())?;
            Some(session.carry_out(crew))
        }
        Errand::Follow(setting, order) => {
            runtime.spawn(exit_with_server(ear));
            // A signal to all of a node's processes must leave this one to the job's last checkpoint.
            ctrlc::set_handler(|| {})?;
            let planner = Arc::new(Planner::new(host, *setting, None));
            follow(&crew(order, sockets), planner).err().map(|error| Err(error.into()))
        }
    };
    outcome.into_iter().for_each(|outcome| mouth.say(&FromProcess::Ended(outcome)));
    // The server ends the process once it has heard.
    loop {
        thread::park();
    }
}

async fn exit_with_server(mut ear: Ear) {
    _ = ear.hear::<Value>().await;
    process::exit(1)
}

fn compile(host: &Host, bytes: &[u8]) -> Outcome<Value> {
    let component = host.compile(bytes).map_err(|error| Kind::Invalid.because(error))?;
    Ok(json!(component.functions().iter().map(reports::function).collect::<Vec<_>>()))
}

/// A thread for requests that block. It lasts, since each new one would leave memory with the allocator.
fn desk(session: Arc<Session>, mouth: Mouth) -> Sender<(u64, Request)> {
    let (desk, requests) = unbounded();
    thread::spawn(move || {
        while let Ok((id, request)) = requests.recv() {
            // One checkpoint does for all that have asked by then.
            let others = requests.try_iter().take(if matches!(request, Request::Commit) { requests.len() } else { 0 });
            let (ids, answer): (Vec<_>, _) = (others.map(|(id, _)| id).chain([id]).collect(), session.answer(request));
            ids.into_iter().for_each(|id| mouth.say(&FromProcess::Answer(id, answer.clone())));
        }
    });
    desk
}

async fn listen(mut ear: Ear, mouth: Mouth, session: Arc<Session>) {
    let [commits, changes] = [(); 2].map(|()| desk(session.clone(), mouth.clone()));
    while let Ok(Some((message, bytes))) = ear.hear().await {
        match message {
            ToProcess::Ask(id, request @ Request::Commit) => _ = commits.send((id, request)),
            ToProcess::Ask(id, request @ (Request::Swap { .. } | Request::Shadow { .. })) => {
                _ = changes.send((id, request))
            }
            ToProcess::Ask(id, request) => mouth.say(&FromProcess::Answer(id, session.answer(request))),
            ToProcess::Watch(streams) => session.watch(streams),
            ToProcess::Lines { source, asked_for, first_line } => {
                session.inbox.deliver(&source, (asked_for, first_line, bytes));
            }
            ToProcess::Stop => session.stop(),
        }
    }
    // Nothing may be committed behind the back of the next server.
    process::exit(1);
}
