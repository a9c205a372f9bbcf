//! Reads bodies, within limits of size and time. What a body is does not depend on its `Content-Type`.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use futures_util::StreamExt;
use penstock_core::limits::JOB_FILE_BYTES;
use penstock_core::text::size;
use penstock_protocol::{Kind, Outcome};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::problem::Refused;

/// For each part of a body.
const PATIENCE: Duration = Duration::from_secs(30);

/// The bytes of large bodies that may be in memory at once.
static ROOM: Semaphore = Semaphore::const_new(256 << 20);

pub async fn each_part(body: Body, most: usize, mut take: impl FnMut(Bytes) -> Outcome<()>) -> Outcome<()> {
    let (announced, mut parts, mut bytes) = (body.size_hint().lower(), body.into_data_stream(), 0);
    // A client that is still sending does not hear the answer, so a body that is not far over is read to its end.
    while announced <= 4 * most as u64 && bytes <= 4 * most {
        let part = tokio::time::timeout(PATIENCE, parts.next()).await;
        let Some(part) = part.map_err(|_| Kind::Malformed.because(format!("the body stalled for {PATIENCE:?}")))?
        else {
            break;
        };
        let part = part.map_err(|error| Kind::Malformed.because(format!("the body is cut short: {error}")))?;
        bytes += part.len();
        if bytes.max(announced as usize) <= most {
            take(part)?;
        }
    }
    if bytes.max(announced as usize) <= most {
        Ok(())
    } else {
        Err(Kind::TooLarge.because(format!("the body is over the limit of {}", size(most))))
    }
}

/// Keep the permit for as long as the bytes.
pub async fn whole(body: Body, most: usize) -> Outcome<(Vec<u8>, Option<SemaphorePermit<'static>>)> {
    let expected = body.size_hint().upper().map_or(most, |bytes| most.min(bytes as usize));
    let permit = if expected > 64 << 10 { ROOM.acquire_many(expected as u32).await.ok() } else { None };
    let mut bytes = Vec::with_capacity(most.min(body.size_hint().lower() as usize));
    let take = |part: Bytes| {
        bytes.extend_from_slice(&part);
        Ok(())
    };
    each_part(body, most, take).await?;
    Ok((bytes, permit))
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Outcome<T> {
    serde_json::from_slice(json).map_err(|error| match error.is_data() {
        true => Kind::Invalid.because(format!("the body is wrong: {error}")),
        false => Kind::Malformed.because(format!("the body is not JSON: {error}")),
    })
}

/// An empty body counts as `{}`.
pub struct Given<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Given<T> {
    type Rejection = Refused;

    async fn from_request(request: Request, _: &S) -> Result<Given<T>, Refused> {
        let (json, _permit) = whole(request.into_body(), JOB_FILE_BYTES as usize).await?;
        let object = parse::<serde_json::Map<_, _>>(if json.is_empty() { b"{}" } else { &json })?;
        let given = serde_json::from_value(object.into());
        Ok(Given(given.map_err(|error| Kind::Invalid.because(format!("the body is wrong: {error}")))?))
    }
}
