//! `/v1/jobs/{job}/operators`: swaps, shadow runs and state.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use penstock_protocol::requests::Swap;
use penstock_protocol::stats::Load;
use penstock_protocol::views::{BroadcastPage, Changed, KeyState, ShadowReport};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::body::Given;
use crate::jobs::{How, NoParameters};
use crate::problem::Answer;
use crate::routes::{Routes, Shared};

pub fn routes() -> Routes {
    let routes = [
        routes!(swap),
        routes!(start_shadow, shadow_report, discard_shadow),
        routes!(promote_shadow),
        routes!(load),
        routes!(key_state),
        routes!(any_key_state),
        routes!(broadcast_state),
    ];
    routes.into_iter().fold(Routes::new(), Routes::routes)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct At {
    job: String,
    op: String,
}

/// Swaps an operator's component, function or parameters.
#[utoipa::path(
    put, path = "/v1/jobs/{job}/operators/{op}/component", params(At, How), request_body = Swap,
    responses((status = OK, description = "The swap is live and durable", body = Changed)),
)]
async fn swap(
    server: Shared,
    Path(at): Path<At>,
    Query(how): Query<How>,
    Given(swap): Given<Swap>,
) -> Answer<Json<Changed>> {
    Ok(Json(server.job(&at.job)?.swap(at.op, swap, how.options()?).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Sampling {
    /// The share of the key groups, up to 1. By default, as many as hold 16 MiB of state.
    sample: Option<f64>,
}

/// Runs a candidate beside the live version, on live input and a fork of live state. It writes nothing.
#[utoipa::path(
    put, path = "/v1/jobs/{job}/operators/{op}/shadow", params(At, Sampling), request_body = Swap,
    responses((status = OK, description = "It has started", body = ShadowReport)),
)]
async fn start_shadow(
    server: Shared,
    Path(at): Path<At>,
    Query(how): Query<Sampling>,
    Given(swap): Given<Swap>,
) -> Answer<Json<ShadowReport>> {
    Ok(Json(server.job(&at.job)?.start_shadow(at.op, swap, how.sample).await?))
}

/// Says how the candidate has differed so far.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/operators/{op}/shadow", params(At),
    responses((status = OK, description = "The report", body = ShadowReport)),
)]
async fn shadow_report(server: Shared, Path(at): Path<At>) -> Answer<Json<ShadowReport>> {
    Ok(Json(server.job(&at.job)?.shadow_report(&at.op).await?))
}

/// Ends a shadow run.
#[utoipa::path(
    delete, path = "/v1/jobs/{job}/operators/{op}/shadow", params(At),
    responses((status = NO_CONTENT, description = "Discarded")),
)]
async fn discard_shadow(server: Shared, Path(at): Path<At>, _: Query<NoParameters>) -> Answer<StatusCode> {
    Ok(server.job(&at.job)?.discard_shadow(at.op).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// Swaps to the candidate. It takes over the live state, not its fork.
#[utoipa::path(
    post, path = "/v1/jobs/{job}/operators/{op}/shadow/promote", params(At, How),
    responses((status = OK, description = "The swap is live and durable", body = Changed)),
)]
async fn promote_shadow(server: Shared, Path(at): Path<At>, Query(how): Query<How>) -> Answer<Json<Changed>> {
    Ok(Json(server.job(&at.job)?.promote_shadow(at.op, how.options()?).await?))
}

/// Shows which key groups and keys have had the recent records.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/operators/{op}/load", params(At),
    responses((status = OK, description = "The shares", body = Load)),
)]
async fn load(server: Shared, Path(at): Path<At>) -> Answer<Json<Load>> {
    Ok(Json(server.job(&at.job)?.load(at.op).await?))
}

/// Shows a key's state and timers. A key that is not text is written as JSON.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/operators/{op}/state/{key}", params(At, ("key" = String, Path)),
    responses((status = OK, description = "As of a fresh checkpoint", body = KeyState)),
)]
async fn key_state(server: Shared, Path((job, op, key)): Path<(String, String, String)>) -> Answer<Json<KeyState>> {
    Ok(Json(server.job(&job)?.key_state(op, key).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Key {
    key: String,
}

/// The same, for any key. A path cannot hold an empty one, or `..`.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/operators/{op}/state", params(At, Key),
    responses((status = OK, description = "As of a fresh checkpoint", body = KeyState)),
)]
async fn any_key_state(server: Shared, Path(at): Path<At>, Query(Key { key }): Query<Key>) -> Answer<Json<KeyState>> {
    key_state(server, Path((at.job, at.op, key))).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Page {
    /// Only the entries under this key.
    key: Option<String>,
    /// The `next` of the page before.
    from: Option<u32>,
    /// By default 100, and at most 10,000.
    limit: Option<u32>,
}

/// Shows broadcast state, a page at a time.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/operators/{op}/broadcast", params(At, Page),
    responses((status = OK, description = "As of a fresh checkpoint", body = BroadcastPage)),
)]
async fn broadcast_state(server: Shared, Path(at): Path<At>, Query(page): Query<Page>) -> Answer<Json<BroadcastPage>> {
    let most = page.limit.unwrap_or(100).clamp(1, 10_000) as usize;
    Ok(Json(server.job(&at.job)?.broadcast_state(at.op, page.key, page.from.unwrap_or(0), most).await?))
}
