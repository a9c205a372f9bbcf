//! Calls, and their errors.

use std::fmt;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use penstock_protocol::views::Problem;
use reqwest::blocking::{self, RequestBuilder, Response};
use reqwest::{Certificate, Method, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::local;

pub struct Client {
    http: blocking::Client,
    url: Url,
    token: Option<String>,
}

pub struct Call<'a>(&'a Client, RequestBuilder);

/// The server's answer to a call that was wrong, or did not fit how things stand.
#[derive(Debug)]
pub struct Refused(String);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}

impl Client {
    /// `authority` is a PEM file of the certificates to trust, in place of the system's.
    pub fn new(url: &str, token: Option<String>, authority: Option<&Path>) -> Result<Client> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("the server's URL must be like http://127.0.0.1:7070")?;
        ensure!(url.password().is_none(), "the server's URL holds no credentials; set PENSTOCK_TOKEN");
        let mut http = blocking::Client::builder().timeout(None).connect_timeout(Duration::from_secs(10));
        if let Some(path) = authority {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            http = http.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
        } else if url.scheme() == "http" {
            // Loading the system's takes longer than most calls.
            http = http.tls_certs_only([]);
        }
        if local::is_loopback(&url) {
            http = http.no_proxy();
        }
        Ok(Client { http: http.build()?, token: token.or_else(|| local::await_token(&url)), url })
    }

    /// `path` comes after `/v1`. Its parts may hold any text.
    pub fn call(&self, method: Method, path: &[&str]) -> Call<'_> {
        let mut url = self.url.clone();
        _ = url.path_segments_mut().map(|mut parts| _ = parts.pop_if_empty().push("v1").extend(path));
        let request = self.http.request(method, url);
        Call(self, self.token.iter().fold(request, |request, token| request.bearer_auth(token.trim())))
    }

    pub fn get(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::GET, path)
    }
}

impl<'a> Call<'a> {
    /// It is left out if there is no value.
    pub fn query(self, name: &str, value: Option<impl ToString>) -> Call<'a> {
        Call(self.0, value.into_iter().fold(self.1, |request, value| request.query(&[(name, value.to_string())])))
    }

    pub fn json(self, body: &impl Serialize) -> Call<'a> {
        Call(self.0, self.1.json(body))
    }

    pub fn bytes(self, body: Vec<u8>) -> Call<'a> {
        Call(self.0, self.1.body(body))
    }

    pub fn send(self) -> Result<Response> {
        let Call(Client { url, token, .. }, request) = self;
        let response = request.send().map_err(|error| {
            let advice = if error.is_connect() { "; start one with `penstock serve`, or set PENSTOCK_URL" } else { "" };
            anyhow!("no answer from a server at {url}: {}{advice}", anyhow::Error::from(error).root_cause())
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let detail = response.json().map_or_else(|_| format!("{url} answered {status}"), |it: Problem| it.detail);
        Err(match status {
            StatusCode::UNAUTHORIZED if token.is_none() => {
                Refused(format!("{url} needs a token; set PENSTOCK_TOKEN")).into()
            }
            _ if status.is_client_error() => Refused(detail).into(),
            _ => anyhow!(detail),
        })
    }

    pub fn answer<T: DeserializeOwned>(self) -> Result<T> {
        self.send()?.json().context("the server's answer cannot be read")
    }

    /// Returns once the server has ended the stream.
    pub fn each_event<T: DeserializeOwned>(self, mut each: impl FnMut(T) -> Result<()>) -> Result<()> {
        for line in BufReader::new(self.send()?).lines() {
            if let Some(data) = line.context("the server has gone")?.strip_prefix("data:") {
                each(serde_json::from_str(data)?)?;
            }
        }
        Ok(())
    }
}
