//! Serves the playground's files, which are embedded in the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;
use include_dir::{Dir, File, include_dir};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/http/playground");

/// The page may load its own files and call its own server, and no string can become markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

const PREFIX: &str = "/playground/";

pub fn has_route(route: &str) -> bool {
    route == "/" || route.starts_with(PREFIX)
}

/// All the page's files count as one route in the metrics, which keeps that page small.
pub fn common_route(route: &str) -> &str {
    if route.starts_with(PREFIX) { "/playground/{file}" } else { route }
}

fn files_under(folder: &Dir<'static>) -> Vec<&'static File<'static>> {
    folder.files().chain(folder.dirs().flat_map(files_under)).collect()
}

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    files_under(&FILES).into_iter().fold(Router::new(), |router, file| {
        let name = file.path().to_string_lossy();
        let content_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml",
            // A stray file, such as an editor's backup, is not served.
            _ => return router,
        };
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            // After an upgrade, a browser must not run the old version's scripts.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let path = if name == "index.html" { "/".to_owned() } else { format!("{PREFIX}{name}") };
        router.route(&path, get((headers, file.contents())))
    })
}
