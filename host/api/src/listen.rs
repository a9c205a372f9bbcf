//! Takes connections.

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use penstock_server::Server;

use crate::forward::io;
use crate::routes::{mesh_router, router};

const HEADER_PATIENCE: Duration = Duration::from_secs(30);

pub struct Tls(RustlsConfig);

impl Tls {
    /// Both files are PEM.
    pub async fn load(certificates: &Path, key: &Path) -> Result<Tls> {
        let failed = || format!("cannot use {} and {} for TLS", certificates.display(), key.display());
        RustlsConfig::from_pem_file(certificates, key).await.map(Tls).with_context(failed)
    }
}

/// Returns only if it fails.
pub async fn listen(listener: TcpListener, tls: Option<Tls>, server: Arc<Server>) -> Result<()> {
    let forwarded = TowerToHyperService::new(mesh_router(server.clone()));
    tokio::spawn(server.clone().serve_mesh(move |socket| {
        let service = forwarded.clone();
        tokio::spawn(async move { Builder::new(TokioExecutor::new()).serve_connection(io(socket)?, service).await });
    }));
    listener.set_nonblocking(true)?;
    let (mut http, service) = (axum_server::from_tcp(listener)?, router(server).into_make_service());
    http.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE);
    Ok(match tls {
        Some(Tls(config)) => {
            http.acceptor(RustlsAcceptor::new(config).acceptor(NoDelayAcceptor::new())).serve(service).await
        }
        None => http.acceptor(NoDelayAcceptor::new()).serve(service).await,
    }?)
}
