//! Every error is `application/problem+json`.

use axum::body::to_bytes;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, response};
use penstock_protocol::views::Problem;
use penstock_protocol::{Fault, Kind};

pub const PROBLEM: &str = "application/problem+json";

pub type Answer<T> = response::Result<T, Refused>;

pub struct Refused(pub StatusCode, pub String);

impl From<Fault> for Refused {
    fn from(Fault { kind, message }: Fault) -> Refused {
        let status = match kind {
            Kind::Malformed => StatusCode::BAD_REQUEST,
            Kind::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::Conflict | Kind::NeedsRestart | Kind::Unsettled => StatusCode::CONFLICT,
            Kind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Kind::Busy => StatusCode::TOO_MANY_REQUESTS,
            Kind::Passing | Kind::Lost => StatusCode::SERVICE_UNAVAILABLE,
            Kind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Refused(status, message)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let Refused(status, detail) = self;
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let problem = Json(Problem { title, status: status.as_u16(), detail });
        let advice = match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        (status, [(CONTENT_TYPE, PROBLEM)], advice, problem).into_response()
    }
}

/// axum's own refusals are plain text, or empty.
pub async fn as_problem(response: Response) -> Response {
    let (status, is_problem) =
        (response.status(), response.headers().get(CONTENT_TYPE).is_some_and(|it| it == PROBLEM));
    if status < StatusCode::BAD_REQUEST || is_problem {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let detail = match to_bytes(body, usize::MAX).await.unwrap_or_default() {
        text if text.is_empty() => "the API has no such call; `/openapi.json` lists them".to_owned(),
        text => String::from_utf8_lossy(&text).into_owned(),
    };
    head.headers.remove(CONTENT_LENGTH);
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(PROBLEM));
    Response::from_parts(head, Refused(status, detail).into_response().into_body())
}
