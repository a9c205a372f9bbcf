//! Lookups.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use penstock_row::Type;

use super::{Pairs, Url};

#[derive(Clone)]
pub struct LookupSpec {
    pub name: String,
    pub url: Url,
    pub query: Option<String>,
    pub table: Option<String>,
    pub key: Option<Vec<String>>,
    pub columns: Option<Vec<String>>,
    pub headers: Pairs,
    pub timeout: Duration,
    pub connections: Option<usize>,
}

#[derive(Clone)]
pub struct LookupInfo {
    /// These two, where they are known.
    pub parameters: Option<usize>,
    pub columns: Option<Vec<String>>,
    pub lookup: Arc<dyn Lookup>,
}

/// The types of the values that a function's query binds, in order.
pub fn query_values(ty: &Type) -> Vec<&Type> {
    if matches!(ty, Type::Tuple(_) | Type::Record(_)) { ty.members() } else { vec![ty] }
}

pub trait Lookup: Send + Sync {
    /// Binds the values of `query`, a row of type `ty`, and returns the answer as JSON Lines. Dropping the future
    /// abandons the request. An `Unreachable` error is no outcome: the record waits for the system to come back.
    fn ask<'a>(&'a self, ty: &'a Type, query: &'a [u8]) -> BoxFuture<'a, Result<Vec<u8>>>;
}
