//! The router: a route for each endpoint, behind the guards.

mod guards;
mod hints;
mod status;

mod admin;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::{Method, Uri, header};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};

use self::guards::{refuse_other_pages, require_key};
use super::app::App;
use super::intake::{self, discard};
use super::{exchange, playground};
use crate::api::endpoints::ENDPOINTS;
use crate::api::{self, ApiError};

/// A model's name may hold slashes, so axum must take all the rest of its path as one parameter.
fn pattern(path: &str) -> String {
    path.split_once("{model}").map_or(path.to_owned(), |(start, _)| format!("{start}{{*model}}"))
}

pub fn router(app: &Arc<App>) -> Router {
    let calls = ENDPOINTS.iter().map(|endpoint| match endpoint.method {
        api::Method::Get => (endpoint.path, endpoint.method, get(intake::answer)),
        api::Method::Post => (endpoint.path, endpoint.method, post(intake::answer)),
    });
    let reports = status::endpoints().map(|endpoint| (endpoint.path, endpoint.method, endpoint.handler));
    let routes =
        BTreeMap::from_iter(calls.chain(reports).map(|(path, method, handler)| ((pattern(path), method), handler)));
    let fixed_paths: Arc<[String]> =
        routes.keys().map(|(path, _)| path.clone()).filter(|path| !path.contains('{')).collect();
    let mut router = routes
        .into_iter()
        .fold(Router::new(), |router, ((path, _), handler)| router.route(&path, handler))
        .merge(playground::router())
        .fallback(move |uri, body| no_such_route(uri, body, fixed_paths))
        .method_not_allowed_fallback(no_such_method)
        .layer(from_fn_with_state(Arc::clone(app), require_key));
    // CORS wraps the key check, because a preflight carries no key and a page must be able to read a 401.
    if let Some(cors) = app.origins.cors([exchange::REQUEST_ID, exchange::UNKNOWN_FIELDS, header::RETRY_AFTER]) {
        router = router.layer(cors);
    }
    router
        .layer(from_fn_with_state(Arc::clone(app), refuse_other_pages))
        .layer(from_fn(intake::find_endpoint))
        .layer(from_fn_with_state(Arc::clone(app), exchange::surround))
        .with_state(Arc::clone(app))
}

async fn no_such_route(uri: Uri, body: Body, routes: Arc<[String]>) -> ApiError {
    discard(body).await;
    let hint = hints::hint(uri.path(), &routes).unwrap_or_else(|| "/openapi.json lists them".to_owned());
    ApiError::new(404, Some("unknown_url"), format!("there is no route {}; {hint}", uri.path()))
}

async fn no_such_method(method: Method, uri: Uri, body: Body) -> ApiError {
    discard(body).await;
    let path = uri.path();
    let hint =
        if path.starts_with("/models/") { format!("; POST to it, or did you mean /v1{path}?") } else { String::new() };
    ApiError::new(405, Some("method_not_allowed"), format!("{path} does not take {method}{hint}"))
}
