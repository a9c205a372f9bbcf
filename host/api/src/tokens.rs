//! `/v1/tokens`.

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::{Extension, Json};
use penstock_protocol::requests::NewToken;
use penstock_protocol::views::Token;
use utoipa_axum::routes;

use crate::body::Given;
use crate::jobs::NoParameters;
use crate::problem::Answer;
use crate::routes::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_tokens, create_token)).routes(routes!(delete_token)).routes(routes!(whoami))
}

/// Lists the tokens that have been made here.
#[utoipa::path(get, path = "/v1/tokens", responses((status = OK, description = "Without their values", body = [Token])))]
async fn list_tokens(server: Shared) -> Answer<Json<Vec<Token>>> {
    Ok(Json(server.tokens.list().await?))
}

/// Makes a token.
#[utoipa::path(
    post, path = "/v1/tokens", request_body = NewToken,
    responses((status = CREATED, description = "With its value, which is never shown again", body = Token)),
)]
async fn create_token(server: Shared, Given(token): Given<NewToken>) -> Answer<(StatusCode, Json<Token>)> {
    Ok((StatusCode::CREATED, Json(server.tokens.create(token).await?)))
}

/// Revokes a token.
#[utoipa::path(
    delete, path = "/v1/tokens/{name}", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "Revoked")),
)]
async fn delete_token(server: Shared, Path(name): Path<String>, _: Query<NoParameters>) -> Answer<StatusCode> {
    Ok(server.tokens.delete(&name).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// Says whose token this call has.
#[utoipa::path(get, path = "/v1/whoami", responses((status = OK, description = "Without its value", body = Token)))]
async fn whoami(Extension(token): Extension<Token>) -> Json<Token> {
    Json(token)
}
