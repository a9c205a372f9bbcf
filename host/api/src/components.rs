//! `/v1/components`.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use penstock_core::limits::COMPONENT_BYTES;
use penstock_protocol::Kind;
use penstock_protocol::views::Component;
use tokio_util::io::ReaderStream;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::body::each_part;
use crate::jobs::NoParameters;
use crate::problem::Answer;
use crate::routes::{Routes, Shared};

/// A WebAssembly component.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
struct Wasm(#[expect(dead_code)] Vec<u8>);

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_components))
        .routes(routes!(upload, describe, delete_component))
        .routes(routes!(download))
}

/// Lists every version of every component.
#[utoipa::path(get, path = "/v1/components", responses((status = OK, description = "By name and version", body = [Component])))]
async fn list_components(server: Shared) -> Answer<Json<Vec<Component>>> {
    Ok(Json(server.components.list().await?))
}

/// Checks, compiles and stores a component.
#[utoipa::path(
    put, path = "/v1/components/{name}", params(("name" = String, Path)),
    request_body(content = Wasm, content_type = "application/octet-stream"),
    responses(
        (status = CREATED, description = "A new version", body = Component),
        (status = OK, description = "The version that has these bytes already", body = Component),
    ),
)]
async fn upload(server: Shared, Path(name): Path<String>, body: Body) -> Answer<(StatusCode, Json<Component>)> {
    let mut upload = server.components.begin_upload()?;
    each_part(body, COMPONENT_BYTES as usize, |part| upload.write(&part)).await?;
    let (component, is_new) = server.components.add(name, upload).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(component)))
}

/// Describes `NAME@VERSION`, or the latest version of `NAME`.
#[utoipa::path(
    get, path = "/v1/components/{name}", params(("name" = String, Path)),
    responses((status = OK, description = "With its functions and their types", body = Component)),
)]
async fn describe(server: Shared, Path(name): Path<String>) -> Answer<Json<Component>> {
    Ok(Json(server.components.find(&name).await?))
}

/// Gives the bytes that were uploaded.
#[utoipa::path(
    get, path = "/v1/components/{name}/wasm", params(("name" = String, Path)),
    responses((status = OK, description = "The component", body = Wasm, content_type = "application/wasm")),
)]
async fn download(server: Shared, Path(name): Path<String>) -> Answer<impl IntoResponse> {
    let file = tokio::fs::File::open(server.components.file(&name).await?).await;
    let file = file.map_err(|error| Kind::NotFound.because(format!("cannot read `{name}`: {error}")))?;
    Ok(([(CONTENT_TYPE, "application/wasm")], Body::from_stream(ReaderStream::new(file))))
}

/// Deletes `NAME@VERSION`, or all versions of `NAME`, unless a job uses one.
#[utoipa::path(
    delete, path = "/v1/components/{name}", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "Deleted")),
)]
async fn delete_component(server: Shared, Path(name): Path<String>, _: Query<NoParameters>) -> Answer<StatusCode> {
    Ok(server.components.delete(&name).await.map(|()| StatusCode::NO_CONTENT)?)
}
