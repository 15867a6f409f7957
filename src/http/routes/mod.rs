//! The routes, and the OpenAPI document that is generated from them.

mod admin;
mod generate;
mod guards;
mod hints;
mod huggingface;
mod native;
mod openai;
mod refusals;
mod status;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{Method, Uri, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::json;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::guards::{refuse_other_pages, require_key, route_of};
use self::refusals::Refusals;
use super::intake::discard;
use super::response::Outcome;
use super::{App, exchange, playground};
use crate::api::{ApiError, schemas};
use crate::params::Route;

fn documented_routes() -> OpenApiRouter<Arc<App>> {
    // A model's name may hold slashes, and OpenAPI has no way to write such a path.
    #[derive(OpenApi)]
    #[openapi(paths(
        openai::model,
        huggingface::hosted,
        huggingface::hosted_task,
        huggingface::hosted_completions,
        huggingface::hosted_chat,
        huggingface::pipeline
    ))]
    struct Document;

    OpenApiRouter::with_openapi(Document::openapi())
        .route("/v1/models/{*model}", get(openai::model))
        .route(huggingface::MODEL_ROUTE, post(huggingface::hosted))
        .route(huggingface::PIPELINE_ROUTE, post(huggingface::pipeline))
        .routes(routes!(openapi))
        .routes(routes!(status::health))
        .routes(routes!(status::live))
        .routes(routes!(status::metrics))
        .routes(routes!(status::info))
        .routes(routes!(admin::reload))
        .routes(routes!(openai::models))
        .routes(routes!(openai::completions))
        .routes(routes!(openai::chat))
        .routes(routes!(openai::responses))
        .routes(routes!(openai::embeddings))
        .routes(routes!(native::surprisal))
        .routes(routes!(native::suggestions))
        .routes(routes!(native::classify))
        .routes(routes!(native::tokenize))
        .routes(routes!(native::detokenize))
        .routes(routes!(native::tokenizer_info))
        .routes(routes!(generate::generate_from_query, generate::generate))
        .routes(routes!(huggingface::root))
        .routes(routes!(huggingface::generate_stream))
}

pub fn router(app: &Arc<App>) -> Router {
    let (router, document) = documented_routes().split_for_parts();
    let fixed_paths: Arc<[String]> = document.paths.paths.into_keys().filter(|path| !path.contains('{')).collect();
    let mut router = router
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
        .layer(from_fn(note_protocol))
        .layer(from_fn_with_state(Arc::clone(app), exchange::surround))
        .with_state(Arc::clone(app))
}

async fn note_protocol(request: Request, next: Next) -> Response {
    let protocol = huggingface::protocol(request.method(), route_of(&request), request.uri().path());
    if let (Some(protocol), Some(outcome)) = (protocol, request.extensions().get::<Arc<Outcome>>()) {
        outcome.protocol.get_or_init(|| protocol);
    }
    next.run(request).await
}

/// This document
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, body = Object), Refusals))]
async fn openapi() -> Response {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
        let mut document = json!(documented_routes().into_openapi());
        schemas::components().into_iter().for_each(|(name, schema)| document["components"]["schemas"][name] = schema);
        document["paths"]["/generate"]["get"]["parameters"] = schemas::query_parameters(Route::Gpt2Simple);
        document.to_string()
    });
    ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str()).into_response()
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
