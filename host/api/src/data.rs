//! What flows into a job over HTTP, and what can be watched flowing out.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use penstock_core::limits::INGEST_BYTES;
use penstock_protocol::Kind;
use penstock_protocol::views::{Accepted, LogLine, RecentError};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::body::whole;
use crate::jobs::NoParameters;
use crate::problem::Answer;
use crate::routes::{Routes, Shared};

pub fn routes() -> Routes {
    [routes!(ingest), routes!(tap), routes!(logs), routes!(follow_logs), routes!(errors)]
        .into_iter()
        .fold(Routes::new(), Routes::routes)
}

/// Takes JSON Lines for an `http:` source: all of them or none. Under back-pressure it answers 429.
#[utoipa::path(
    post, path = "/v1/jobs/{job}/sources/{source}",
    params(
        ("job" = String, Path), ("source" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, description = "A request with it is taken once in 24 hours"),
    ),
    request_body(content = String, content_type = "text/plain"),
    responses((status = OK, description = "The lines are durable", body = Accepted)),
)]
async fn ingest(
    server: Shared,
    Path((job, source)): Path<(String, String)>,
    _: Query<NoParameters>,
    headers: HeaderMap,
    body: Body,
) -> Answer<Json<Accepted>> {
    let (lines, _permit) = whole(body, INGEST_BYTES).await?;
    let key = headers.get("idempotency-key").map(|key| {
        let key = key.to_str().ok().filter(|key| (1..=255).contains(&key.len())).map(str::to_owned);
        key.ok_or_else(|| Kind::Malformed.because("an `Idempotency-Key` is 1 to 255 ASCII characters"))
    });
    Ok(Json(server.job(&job)?.ingest(source, &lines, key.transpose()?).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Until {
    /// End after this many events.
    limit: Option<u32>,
    /// End after this long.
    seconds: Option<u32>,
}

impl Until {
    fn events<T: Serialize>(self, items: impl Stream<Item = T> + Send + 'static) -> Response {
        let end = tokio::time::sleep(Duration::from_secs(self.seconds.unwrap_or(u32::MAX).into()));
        let items = items.take(self.limit.map_or(usize::MAX, |limit| limit as usize)).take_until(end);
        // Some clients show nothing until the body has begun.
        let events =
            stream::iter([Ok(Event::default().comment(""))]).chain(items.map(|item| Event::default().json_data(item)));
        Sse::new(events).keep_alive(KeepAlive::default()).into_response()
    }
}

/// Samples an output, such as `SOURCE`, `OPERATOR` or `OPERATOR.SIDE`: up to 200 records a second.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/tap/{output}", params(("job" = String, Path), ("output" = String, Path), Until),
    responses((status = OK, description = "An event for each record", content_type = "text/event-stream")),
)]
async fn tap(
    server: Shared,
    Path((job, output)): Path<(String, String)>,
    Query(until): Query<Until>,
) -> Answer<Response> {
    Ok(until.events(server.job(&job)?.tap(&output)?))
}

/// Gives the last 1,000 lines that a job and its functions have logged.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/logs", params(("job" = String, Path)),
    responses((status = OK, description = "The oldest first", body = [LogLine])),
)]
async fn logs(server: Shared, Path(job): Path<String>) -> Answer<Json<Vec<LogLine>>> {
    Ok(Json(server.job(&job)?.logs()))
}

/// Gives the same lines, and then those that follow.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/logs/follow", params(("job" = String, Path), Until),
    responses((status = OK, description = "An event for each `LogLine`", content_type = "text/event-stream")),
)]
async fn follow_logs(server: Shared, Path(job): Path<String>, Query(until): Query<Until>) -> Answer<Response> {
    Ok(until.events(server.job(&job)?.follow_logs()))
}

/// Gives a job's last 100 failures and dead letters.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/errors", params(("job" = String, Path)),
    responses((status = OK, description = "The oldest first", body = [RecentError])),
)]
async fn errors(server: Shared, Path(job): Path<String>) -> Answer<Json<Vec<RecentError>>> {
    Ok(Json(server.job(&job)?.errors()))
}
