//! All routes, and the description that is made from them.

use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router, middleware};
use penstock_protocol::views::{Node, Problem};
use penstock_server::Server;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::forward::{Forwarder, forward};
use crate::problem::{Answer, PROBLEM, as_problem};
use crate::{auth, components, console, data, jobs, metrics, operators, tokens};

pub type Routes = OpenApiRouter<Arc<Server>>;
pub type Shared = axum::extract::State<Arc<Server>>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Penstock", description = "Components, jobs, hot swaps and ingest."),
    components(schemas(Problem))
)]
struct Description;

/// Whether the server is up. It needs no token.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, description = "It is", body = Object)))]
async fn health() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

/// Adds what holds for every call: its token, and its errors.
fn complete(mut description: Value) -> Value {
    description["components"]["securitySchemes"] = json!({ "token": { "type": "http", "scheme": "bearer" } });
    description["security"] = json!([{ "token": [] }]);
    description["info"].as_object_mut().and_then(|info| info.remove("license"));
    let content = json!({ PROBLEM: { "schema": { "$ref": "#/components/schemas/Problem" } } });
    let paths = description["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    for call in paths.filter_map(Value::as_object_mut).flat_map(|calls| calls.values_mut()) {
        call["responses"]["default"] = json!({ "description": "What went wrong", "content": content });
    }
    description
}

/// Lists the nodes of a cluster. A lone server has none.
#[utoipa::path(get, path = "/v1/nodes", responses((status = OK, description = "By address", body = [Node])))]
async fn nodes(server: Shared) -> Answer<Json<Vec<Node>>> {
    Ok(Json(server.nodes().await?))
}

/// For clients.
pub fn router(server: Arc<Server>) -> Router {
    let guard = middleware::from_fn_with_state(server.clone(), auth::guard);
    calls(server, false).layer(guard).merge(console::routes()).layer(middleware::map_response(as_problem))
}

/// For other nodes, which have checked the token.
pub fn mesh_router(server: Arc<Server>) -> Router {
    calls(server, true)
}

fn calls(server: Arc<Server>, are_forwarded: bool) -> Router {
    let parts = [components::routes(), jobs::routes(), operators::routes(), data::routes(), tokens::routes()];
    let own = OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(health))
        .routes(routes!(metrics::metrics))
        .routes(routes!(nodes));
    let (router, description) = parts.into_iter().fold(own, Routes::merge).split_for_parts();
    let description = complete(json!(description)).to_string();
    router
        .route("/openapi.json", get(async move || ([(CONTENT_TYPE, "application/json")], description)))
        .fallback(async || axum::http::StatusCode::NOT_FOUND)
        .layer(middleware::from_fn_with_state(Forwarder::new(server.clone(), are_forwarded), forward))
        .with_state(server)
}
