//! Lookups over HTTP, to a host that the job file fixes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::BoxFuture;
use penstock_core::connector::{BadSetting, Lookup, LookupInfo, LookupSpec, query_values};
use penstock_core::limits::LOOKUP_ANSWER_BYTES;
use penstock_core::recovery::Unreachable;
use penstock_core::text::{excerpt, size};
use penstock_formats::row_to_json;
use penstock_row::{Reader, Type};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode, Url};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

const HOLE: &str = "{}";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// They are made only as needed, so `capacity` is what usually bounds them.
const CONNECTIONS: usize = 1000;

struct Service {
    client: Client,
    /// The URL's text around its holes.
    parts: Vec<String>,
    permits: Semaphore,
}

/// It connects only if it `probes`.
pub fn lookup(spec: LookupSpec, probes: bool, runtime: &Handle) -> Result<LookupInfo, BadSetting> {
    let parts: Vec<_> = spec.url.text.split(HOLE).map(str::to_owned).collect();
    let is_host_fixed =
        parts.len() == 1 || parts[0].split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?']));
    let url = Url::parse(&parts[0]).ok().filter(|url| is_host_fixed && url.has_host() && url.fragment().is_none());
    let url = url.ok_or_else(|| {
        BadSetting::new("url", "expected `http://HOST/PATH`, with a `{}` for each value in its path or query")
    })?;
    let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
    for (name, value) in &spec.headers {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        headers
            .extend([header
                .ok_or_else(|| BadSetting::new("headers", format!("`{name}` or its value cannot be a header")))?]);
    }
    // A redirect could lead to another host.
    let client = Client::builder().default_headers(headers).redirect(Policy::none()).user_agent("penstock");
    let client = if url.scheme() == "http" { client.tls_certs_only([]) } else { client };
    let client = client.build().map_err(|error| BadSetting::new("url", error))?;
    if probes {
        runtime.block_on(probe(&url)).map_err(BadSetting::of("url"))?;
    }
    let parameters = Some(parts.len() - 1);
    Ok(LookupInfo {
        parameters,
        columns: None,
        lookup: Arc::new(Service { client, parts, permits: Semaphore::new(spec.connections.unwrap_or(CONNECTIONS)) }),
    })
}

async fn probe(url: &Url) -> Result<()> {
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    let connected = tokio::time::timeout(Duration::from_secs(10), TcpStream::connect(&address)).await;
    connected
        .unwrap_or_else(|late| Err(late.into()))
        .map_err(|error| Unreachable(format!("cannot reach {address}: {error}")))?;
    Ok(())
}

/// The URL may hold a secret, so only the cause is kept.
fn plain(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause())
}

impl Service {
    fn url(&self, ty: &Type, query: &[u8]) -> Result<String> {
        let (mut url, mut values) = (self.parts[0].clone(), Reader(query));
        for (ty, after) in query_values(ty).into_iter().zip(&self.parts[1..]) {
            let text = match row_to_json(values.value(ty)?, ty)?.parse()? {
                Value::String(text) => text,
                Value::Null => String::new(),
                other => other.to_string(),
            };
            // No escape keeps these from leading to another path.
            ensure!(
                url.contains('?') || !text.chars().all(|c| c == '.') || text.len() > 2,
                "`{text}` cannot be part of a path"
            );
            url.extend(utf8_percent_encode(&text, ESCAPED));
            url += after;
        }
        Ok(url)
    }

    async fn get(&self, url: String) -> Result<Vec<u8>> {
        let _permit = self.permits.acquire().await?;
        let (mut response, mut body) = (self.client.get(url).send().await.map_err(plain)?, Vec::new());
        while let Some(part) = response.chunk().await.map_err(plain)? {
            body.extend_from_slice(&part);
            ensure!(body.len() <= LOOKUP_ANSWER_BYTES, "the answer is over the limit of {}", size(LOOKUP_ANSWER_BYTES));
        }
        match response.status() {
            StatusCode::NOT_FOUND | StatusCode::NO_CONTENT => Ok(Vec::new()),
            status if status.is_success() => {
                lines(&body).with_context(|| format!("the answer is not JSON: {}", excerpt(&body)))
            }
            status => bail!("the answer is {status}"),
        }
    }
}

/// A list is as many rows as it has items.
fn lines(body: &[u8]) -> Option<Vec<u8>> {
    let whole: Option<&RawValue> =
        serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).ok()?;
    let rows = whole.map(|whole| serde_json::from_str(whole.get()).unwrap_or_else(|_| vec![whole])).unwrap_or_default();
    Some(rows.iter().map(|row| row.get().replace(['\r', '\n'], " ") + "\n").collect::<String>().into_bytes())
}

impl Lookup for Service {
    fn ask<'a>(&'a self, ty: &'a Type, query: &'a [u8]) -> BoxFuture<'a, Result<Vec<u8>>> {
        Box::pin(async move { self.get(self.url(ty, query)?).await })
    }
}
