//! The checks that a request passes before its route does any work.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::admin;
use crate::api::{ApiError, Result};
use crate::http::App;
use crate::http::access::is_public;
use crate::http::intake::discard;

fn route_of(request: &Request) -> &str {
    request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str)
}

pub async fn refuse_other_pages(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    // A page has no key, so a server that needs one may answer to any name.
    let host = if app.access.needs_key() { Ok(()) } else { app.origins.check_host(&request) };
    let checked = host.and_then(|()| app.origins.check_origin(&request));
    pass_if(checked, request, next).await
}

pub async fn require_key(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let checked = match route_of(&request) {
        route if is_public(request.method().as_str(), route) && !app.access.is_private() => Ok(()),
        admin::PATH if app.access.has_admin_key() => app.access.check_admin(request.headers()),
        admin::PATH => Err(ApiError::new(404, Some("unknown_url"), "this route exists only with --admin-key")),
        _ => app.access.check(request.headers()).map(|scope| _ = request.extensions_mut().insert(scope)),
    };
    pass_if(checked, request, next).await
}

async fn pass_if(checked: Result<()>, request: Request, next: Next) -> Response {
    let Err(error) = checked else { return next.run(request).await };
    discard(request.into_body()).await;
    error.into_response()
}
