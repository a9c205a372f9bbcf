//! A process that a server has started. Its standard input is the line to the server, and it ends when that does.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::{fs, io, process, thread};

use anyhow::{Context, Result};
use crossbeam_channel::{Sender, unbounded};
use penstock_protocol::line::{self, Ear, Mouth};
use penstock_protocol::messages::{Errand, FromProcess, Order, Request, ToProcess};
use penstock_protocol::{Kind, Outcome};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::session::Session;
use crate::{Host, reports};

/// Returns only if it was not started by a server.
pub fn serve_order(runtime: &Runtime) -> Result<()> {
    // If memory runs out, the system should take a job and leave the server.
    _ = fs::write("/proc/self/oom_score_adj", "500");
    let (mouth, mut ear) = runtime.block_on(async { line::open(io::stdin().as_fd().try_clone_to_owned()?.into()) })?;
    let (Order { cache, errand }, _) = runtime.block_on(ear.hear())?.context("this command is for a server to run")?;
    let host = Host::new(Some(cache), runtime.handle().clone())?;
    let outcome = match errand {
        Errand::Compile(path) => {
            _ = rustix::process::nice(5);
            runtime.spawn(async move {
                _ = ear.hear::<Value>().await;
                process::exit(1)
            });
            compile(&host, &fs::read(path)?)
        }
        Errand::Job(order) => {
            let session = Arc::new(Session::new(host, *order, mouth.clone()));
            runtime.spawn(listen(ear, mouth.clone(), session.clone()));
            let stopped = session.clone();
            ctrlc::set_handler(move || stopped.stop())?;
            session.carry_out()
        }
    };
    mouth.say(&FromProcess::Ended(outcome));
    // The server ends the process once it has heard.
    loop {
        thread::park();
    }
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
                session.served.inbox.deliver(&source, (asked_for, first_line, bytes));
            }
            ToProcess::Stop => session.stop(),
        }
    }
    // Nothing may be committed behind the back of the next server.
    process::exit(1);
}
