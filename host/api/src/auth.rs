//! Lets a call in if its token may make it.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use penstock_protocol::views::{Scope, Token};
use penstock_server::Server;

use crate::problem::{Answer, Refused};

/// It goes by the path as it was sent. The names that it compares have no need of escapes.
fn may(token: &Token, method: &Method, path: &str) -> bool {
    let parts: Vec<_> = path.split('/').skip(1).collect();
    match (token.scope, &parts[..]) {
        (Scope::Admin, _) => true,
        (Scope::Read, ["v1", "tokens", ..]) => false,
        (Scope::Read, _) => matches!(*method, Method::GET | Method::HEAD),
        (Scope::Ingest, ["v1", "jobs", job, "sources", _]) => token.job.as_ref().is_none_or(|own| own == job),
        (Scope::Ingest, _) => false,
    }
}

pub async fn guard(State(server): State<Arc<Server>>, mut request: Request, next: Next) -> Answer<Response> {
    if request.uri().path() != "/healthz" {
        let given = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let cause = if given.is_some() { "the token is not known" } else { "expected `Authorization: Bearer TOKEN`" };
        let token = given.and_then(|(_, token)| server.tokens.holder(token.trim()));
        let token = token.ok_or_else(|| Refused(StatusCode::UNAUTHORIZED, cause.to_owned()))?;
        if !may(&token, request.method(), request.uri().path()) {
            let scope = format!("{:?}", token.scope).to_lowercase();
            return Err(Refused(
                StatusCode::FORBIDDEN,
                format!("the {scope} token `{}` may not make this call", token.name),
            ));
        }
        request.extensions_mut().insert(token);
    }
    Ok(next.run(request).await)
}
