//! The HTTP API, and its description. This is the only crate that knows axum.

mod auth;
mod body;
mod components;
mod console;
mod data;
mod forward;
mod jobs;
mod listen;
mod metrics;
mod operators;
mod problem;
mod routes;
mod tokens;

pub use listen::{Tls, listen};
