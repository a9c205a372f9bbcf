//! What stands for a system that is away or not wanted, so that the rest of a job can be planned. None of it can run.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures_util::future::BoxFuture;
use penstock_core::connector::{FileFormat, Framing, Lookup, LookupInfo, SinkInfo, SourceInfo};
use penstock_row::Type;

fn refusal<T>() -> Result<T> {
    Err(anyhow!("its system has not been reached"))
}

pub fn source() -> SourceInfo {
    SourceInfo { query: Some(String::new()), ..SourceInfo::new(true, Arc::new(|_| refusal())) }
}

pub fn sink() -> SinkInfo {
    let framing = Some(Framing { fields: Vec::new(), has_text: false });
    SinkInfo { format: FileFormat::Json, path: None, framing, open: Arc::new(|_| refusal()) }
}

struct Refuses;

impl Lookup for Refuses {
    fn ask<'a>(&'a self, _: &'a Type, _: &'a [u8]) -> BoxFuture<'a, Result<Vec<u8>>> {
        Box::pin(async { refusal() })
    }
}

pub fn lookup() -> LookupInfo {
    LookupInfo { parameters: None, columns: None, lookup: Arc::new(Refuses) }
}
