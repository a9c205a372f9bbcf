//! `penstock serve`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::net::{TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use penstock_api::Tls;
use penstock_checkpoint::Place;
use penstock_core::secrets::Secrets;
use penstock_demo::Demo;
use penstock_process::{machine_memory, use_small_pages};
use penstock_server::{ClusterSettings, Server, Settings};
use tempfile::TempDir;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use crate::{given_token, say, wrong_call};

#[derive(Args)]
pub struct ServeArgs {
    /// Start with a live job on generated data. Unless they are given, the data and files are in a temporary folder
    #[arg(long)]
    demo: bool,
    /// The address to listen on
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7070")]
    listen: String,
    /// The folder for the catalog, components, checkpoints and token [default: ~/.local/share/penstock]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Keep checkpoints in this folder or under this s3:// URL instead
    #[arg(long, value_name = "DIR|URL")]
    state_dir: Option<String>,
    /// The folder whose files jobs may read and write [default: none]
    #[arg(long, value_name = "DIR")]
    files: Option<PathBuf>,
    /// Offer jobs `${secret:NAME}`, from the environment variable of that name or from a file
    #[arg(long = "secret", value_name = "NAME[=FILE]")]
    secrets: Vec<String>,
    /// Speak HTTPS, with this chain of certificates in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The most jobs, whether or not they run
    #[arg(long, value_name = "N", default_value = "200")]
    max_jobs: usize,
    /// The memory for each job, of which its keyed state may have half [default: half of the machine's]
    #[arg(long, value_name = "SIZE")]
    job_memory: Option<ByteSize>,
    /// The time that a component may take to compile
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = humantime::parse_duration)]
    compile_time: Duration,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
struct ClusterArgs {
    /// Be a node of the cluster whose catalog is in this PostgreSQL database
    #[arg(long, value_name = "URL", env = "PENSTOCK_CATALOG", hide_env_values = true, requires_all = ["mesh", "state_dir"], conflicts_with = "demo")]
    catalog: Option<String>,
    /// The address to listen on for other nodes
    #[arg(long, value_name = "HOST:PORT", requires = "catalog")]
    mesh: Option<String>,
    /// The address at which they reach it [default: that of --mesh]
    #[arg(long, value_name = "HOST:PORT", requires = "mesh")]
    advertise: Option<String>,
    /// For how long a node may be silent before the others go on without it
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = humantime::parse_duration)]
    lease: Duration,
}

impl ClusterArgs {
    fn settings(&self) -> Result<Option<ClusterSettings>> {
        let Some((catalog, mesh)) = self.catalog.clone().zip(self.mesh.as_ref()) else { return Ok(None) };
        ensure!((1..=600).contains(&self.lease.as_secs()), "`--lease` must be from 1s to 10m");
        let mesh = TcpListener::bind(mesh).with_context(|| format!("cannot listen on {mesh} (`--mesh`)"))?;
        let bound = mesh.local_addr()?;
        let is_found = self.advertise.is_some() || !bound.ip().is_unspecified();
        ensure!(is_found, "other nodes cannot reach {bound}; pass `--advertise HOST:PORT`");
        let address = self.advertise.clone().unwrap_or_else(|| bound.to_string());
        address.to_socket_addrs().with_context(|| format!("cannot use `--advertise {address}`"))?;
        Ok(Some(ClusterSettings { catalog, mesh, address, lease: self.lease }))
    }
}

impl ServeArgs {
    fn settings(&self) -> Result<Settings> {
        let (mut secrets, mut private) = (BTreeMap::new(), Vec::from_iter(self.tls_key.clone()));
        for offer in &self.secrets {
            let (name, value) = match offer.split_once('=') {
                Some((name, file)) => {
                    private.push(file.into());
                    // What was taken for a file may be the secret itself.
                    let text = fs::read_to_string(file)
                        .with_context(|| format!("cannot read the file of `--secret {name}=FILE`"))?;
                    (name, text.trim_end_matches(['\r', '\n']).to_owned())
                }
                None => (
                    offer.as_str(),
                    env::var(offer).ok().with_context(|| format!("the variable `{offer}` is not set (`--secret`)"))?,
                ),
            };
            secrets.insert(name.to_owned(), value);
        }
        let data_dir = self.data_dir.clone().or_else(|| Some(dirs::data_dir()?.join("penstock")));
        let state = self.state_dir.as_ref().map(|url| Place::new(url, &Handle::current())).transpose()?;
        Ok(Settings {
            data_dir: data_dir.context("there is no home folder; pass `--data-dir`")?,
            state_dir: state
                .map(|place| place.folder().map_or_else(|| place.to_string(), |it| it.display().to_string())),
            files: self.files.clone(),
            private,
            secrets: Secrets(secrets),
            admin_token: given_token(),
            max_jobs: self.max_jobs,
            job_memory: self.job_memory.map_or_else(|| machine_memory() as u64 / 2, |size| size.as_u64()),
            compile_time: self.compile_time,
            tell: Box::new(|line| say(line)),
        })
    }

    pub async fn run(mut self) -> Result<()> {
        use_small_pages();
        let scratch = self.demo.then(TempDir::new).transpose()?;
        let is_throwaway = self.demo && self.data_dir.is_none();
        if let Some(scratch) = &scratch {
            fs::create_dir(scratch.path().join("files"))?;
            self.data_dir.get_or_insert_with(|| scratch.path().join("data"));
            self.files.get_or_insert_with(|| scratch.path().join("files"));
        }
        let settings = self.settings().map_err(wrong_call)?;
        let tls = match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((certificates, key)) => Some(Tls::load(certificates, key).await.map_err(wrong_call)?),
            None => None,
        };
        let listener = TcpListener::bind(&self.listen).with_context(|| format!("cannot listen on {}", self.listen))?;
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let cluster = self.cluster.settings().map_err(wrong_call)?;
        let node = cluster.as_ref().map(|cluster| cluster.address.clone());
        let (address, server) = (listener.local_addr()?, Server::open(settings, cluster).await?);
        node.inspect(|node| say(format!("info: this is the node {node}")));
        if let Some(file) = &server.tokens.file {
            server.note_port(address.port())?;
            // Without the note, a client needs PENSTOCK_TOKEN, and says so.
            _ = penstock_client::announce(address.port(), &file.with_file_name(""));
            say(format!("info: the admin token is in {}", file.display()));
        }
        if tls.is_none() && !address.ip().is_loopback() {
            say("warn: tokens and data will cross the network in the clear; pass `--tls-cert` and `--tls-key`");
        }
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let mut demo = None;
        if let Some(files) = self.files.as_ref().filter(|_| self.demo) {
            demo = Some(Demo::start(server.clone(), files).await?);
        }
        say(format!("info: listening on {url}"));
        // A token goes to no log, and this one dies with the demo.
        match server.tokens.file.as_ref().filter(|_| is_throwaway && io::stderr().is_terminal()) {
            Some(file) => say(format!("info: open the console at {url}/#token={}", fs::read_to_string(file)?.trim())),
            None => say(format!("info: the console is at {url}/")),
        }
        let mut stop_asked = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        tokio::select! {
            failed = penstock_api::listen(listener, tls, server.clone()) => return failed,
            () = stop_asked() => say("info: stopping, with a checkpoint of each job"),
        }
        if let Some(demo) = demo {
            demo.end().await;
        }
        tokio::select! { () = server.shut_down() => Ok(()), () = stop_asked() => Ok(()) }
    }
}
