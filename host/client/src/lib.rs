//! A client of the HTTP API.

mod client;
mod local;

pub use client::{Call, Client, Refused};
pub use local::announce;
pub use reqwest::Method;
