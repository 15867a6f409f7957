//! The HTTP server. This is the only module that knows axum.

mod server;

mod connections;
mod routes;

mod acceptor;
mod exchange;
mod intake;
mod listeners;

mod app;

mod access;
mod activity;
mod lifecycle;
mod metrics;
mod model_metrics;
mod origins;
mod pages;
mod playground;
mod probe;
mod response;

#[cfg(test)]
mod tests;

pub use access::{Access, Keys};
pub use app::{App, Limits, ReloadRequest};
pub use listeners::listen;
pub use origins::Origins;
