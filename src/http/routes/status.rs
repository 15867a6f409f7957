//! The routes that report on the server, and call no model.

use std::sync::{Arc, LazyLock};

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get, post};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::admin;
use crate::api::listing::{Info, ModelCard, ModelList};
use crate::api::native::reload::Reloaded;
use crate::api::native::tokens::TokenizerInfo;
use crate::api::{self, ApiError, Describe, Endpoint, Json, Method, Result, Schemas};
use crate::http::pages::charged;
use crate::http::{App, metrics};
use crate::params::{Route, honoured_on};

pub fn endpoints() -> [Endpoint<MethodRouter<Arc<App>>>; 9] {
    let (health, text): (Describe, Describe) = (Schemas::of::<Health>, |_| json!({"type": "string"}));
    let metrics_summary = "Metrics for Prometheus. Where keys are set, each model's own series need one";
    let reload_summary = "Reread the config file, the keys and every model whose files changed. It needs \
        `--admin-key`. A 422 has the same report, and means that only the rest was reloaded";
    [
        Endpoint::get("/openapi.json", "This document", |_| json!({"type": "object"}), get(openapi)),
        Endpoint::get("/health", "Readiness: whether the server takes requests", health, get(ready)),
        Endpoint::get("/health/live", "Liveness: answers while the server loads and drains too", health, get(live)),
        Endpoint {
            reply: Some(("application/openmetrics-text", text)),
            ..Endpoint::get("/metrics", metrics_summary, text, get(metrics))
        },
        Endpoint::get("/info", "The version, and where each model came from", Schemas::of::<Info>, get(info)),
        Endpoint::get("/v1/models", "The served models and their aliases", Schemas::of::<ModelList>, get(models)),
        Endpoint::get("/v1/models/{model}", "One model, by any of its names", Schemas::of::<ModelCard>, get(model)),
        Endpoint {
            query: || honoured_on(Route::Tokenize).filter(|field| field.name == "model").collect(),
            ..Endpoint::get(
                "/tokenizer_info",
                "Special tokens and the chat template",
                Schemas::of::<TokenizerInfo>,
                get(tokenizer),
            )
        },
        Endpoint {
            method: Method::Post,
            ..Endpoint::get(admin::PATH, reload_summary, Schemas::of::<Reloaded>, post(admin::reload))
        },
    ]
}

async fn openapi() -> impl IntoResponse {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| api::openapi::document(&endpoints()).to_string());
    ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str())
}

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
}

async fn ready(State(app): State<Arc<App>>) -> Result<axum::Json<Health>> {
    app.host()?.check_ready()?;
    Ok(live().await)
}

async fn live() -> axum::Json<Health> {
    axum::Json(Health { status: "ok" })
}

async fn metrics(State(app): State<Arc<App>>, headers: HeaderMap) -> impl IntoResponse {
    let sees_models = app.access.check(&headers).is_ok() || app.access.check_admin(&headers).is_ok();
    let page = app.metrics.page(app.host.get().filter(|_| sees_models).map(|host| host.catalogue()).as_deref());
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], page)
}

async fn info(State(app): State<Arc<App>>) -> Result<Json> {
    let host = app.host()?;
    app.info.reply(host, |catalogue| charged(host, &Info::new(catalogue)))
}

async fn models(State(app): State<Arc<App>>) -> Result<Json> {
    let host = app.host()?;
    app.model_list.reply(host, |catalogue| charged(host, &ModelList::new(catalogue)))
}

async fn model(State(app): State<Arc<App>>, name: std::result::Result<Path<String>, PathRejection>) -> Result<Json> {
    let (Path(name), host) = (name.map_err(|rejection| ApiError::invalid("model", rejection))?, app.host()?);
    charged(host, &ModelCard::find(&host.catalogue(), &name)?)
}

async fn tokenizer(State(app): State<Arc<App>>, RawQuery(query): RawQuery) -> Result<Json> {
    let model = api::ready_model(app.host()?, &query.unwrap_or_default()).await?;
    charged(app.host()?, &TokenizerInfo::new(&model))
}
