//! In a cluster, takes a call about a job to the node that holds the job.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{Method, Uri};
use axum::middleware::Next;
use axum::response::Response;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use penstock_core::limits::INGEST_BYTES;
use penstock_protocol::Kind;
use penstock_server::{Route, Server};
use percent_encoding::percent_decode_str;
use tokio::net::UnixStream;
use tower::util::BoxCloneSyncService;

use crate::body::whole;
use crate::problem::Answer;

const PAUSE: Duration = Duration::from_millis(50);
/// The only one that a call about a job depends on. The token stays behind.
const PASSED_ON: &str = "idempotency-key";

type Connector = BoxCloneSyncService<Uri, TokioIo<UnixStream>, anyhow::Error>;

#[derive(Clone)]
pub struct Forwarder {
    server: Arc<Server>,
    nodes: Client<Connector, Body>,
    /// Whether its calls come from other nodes, whose news of the job may be as old as its own.
    is_second: bool,
}

pub fn io(socket: std::os::unix::net::UnixStream) -> std::io::Result<TokioIo<UnixStream>> {
    socket.set_nonblocking(true)?;
    socket.try_into().map(TokioIo::new)
}

impl Forwarder {
    pub fn new(server: Arc<Server>, is_second: bool) -> Forwarder {
        let caller = server.clone();
        let connector = tower::service_fn(move |uri: Uri| {
            let (server, node) = (caller.clone(), uri.authority().map(ToString::to_string).unwrap_or_default());
            async move { Ok(io(server.call_api(&node).await?)?) }
        });
        let nodes =
            Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(Connector::new(connector));
        Forwarder { server, nodes, is_second }
    }

    /// None if it is safe to try again.
    async fn send(&self, node: &str, head: &Parts, body: Bytes) -> Answer<Option<Response>> {
        let path = head.uri.path_and_query().map_or("", |path| path.as_str());
        let request = Request::builder().method(&head.method).uri(format!("http://{node}{path}"));
        let request =
            head.headers.get(PASSED_ON).into_iter().fold(request, |request, key| request.header(PASSED_ON, key));
        match self.nodes.request(request.body(body.into()).map_err(|error| Kind::Failed.because(error))?).await {
            Ok(response) => Ok(Some(response.map(Body::new))),
            Err(error) if error.is_connect() || head.method == Method::GET => Ok(None),
            Err(_) => Err(Kind::Passing.because(format!("the node {node} was lost before it answered")).into()),
        }
    }
}

pub async fn forward(State(forwarder): State<Forwarder>, request: Request, next: Next) -> Answer<Response> {
    let (server, path) = (&forwarder.server, request.uri().path().strip_prefix("/v1/jobs/"));
    let Some((path, patience)) = path.zip(server.routing_patience()) else { return Ok(next.run(request).await) };
    let job = percent_decode_str(path.split('/').next().unwrap_or(path)).decode_utf8_lossy().into_owned();
    let to_create = request.method() == Method::PUT && !path.contains('/') && !forwarder.is_second;
    let mut route = server.route(&job, forwarder.is_second, to_create).await?;
    if let Route::Here = route {
        return Ok(next.run(request).await);
    }
    let ((head, body), since) = (request.into_parts(), Instant::now());
    let (body, permit) = whole(body, INGEST_BYTES).await?;
    let body = Bytes::from(body);
    while since.elapsed() < patience {
        match route {
            Route::Here => {
                drop(permit);
                return Ok(next.run(Request::from_parts(head, body.into())).await);
            }
            Route::Node(node) => {
                if let Some(response) = forwarder.send(&node, &head, body.clone()).await? {
                    return Ok(response);
                }
            }
            Route::Moving => {}
        }
        tokio::time::sleep(PAUSE).await;
        route = server.route(&job, true, to_create).await?;
    }
    Err(Kind::Passing.because("the job's node cannot be reached, and no other has taken it over").into())
}
