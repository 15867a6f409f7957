//! The routes that report on the server.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::refusals::Refusals;
use crate::api::native::info::Info;
use crate::api::{Json, Result};
use crate::http::{App, metrics};

#[derive(Serialize, ToSchema)]
pub struct Health {
    status: &'static str,
}

/// Readiness: whether the server takes requests
#[utoipa::path(get, path = "/health", responses((status = 200, body = Health), Refusals))]
pub async fn health(State(app): State<Arc<App>>) -> Result<Response> {
    app.host()?.check_ready()?;
    Ok(axum::Json(Health { status: "ok" }).into_response())
}

/// Liveness: answers while the server loads and drains too
#[utoipa::path(get, path = "/health/live", responses((status = 200, body = Health), Refusals))]
pub async fn live() -> axum::Json<Health> {
    axum::Json(Health { status: "ok" })
}

/// Metrics for Prometheus. Where keys are set, each model's own series need one
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String, content_type = "application/openmetrics-text"), Refusals))]
pub async fn metrics(State(app): State<Arc<App>>, headers: HeaderMap) -> Response {
    let sees_models = app.access.check(&headers).is_ok() || app.access.check_admin(&headers).is_ok();
    let page = app.metrics.page(app.host.get().filter(|_| sees_models).map(|host| host.catalogue()).as_deref());
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], page).into_response()
}

/// The server's version, and where each model came from
#[utoipa::path(get, path = "/info", responses((status = 200, body = Info), Refusals))]
pub async fn info(State(app): State<Arc<App>>) -> Result<Response> {
    app.info.reply(app.host()?, |catalogue, memory| Json::write(&Info::new(catalogue), memory))
}
