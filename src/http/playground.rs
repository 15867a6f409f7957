//! The playground's files, which are part of the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! embedded {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("playground/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embedded![
    "alternatives.js",
    "api.js",
    "chat.js",
    "continuation.js",
    "csv.js",
    "curl.js",
    "dom.js",
    "editor.js",
    "errors.js",
    "format.js",
    "heat.js",
    "icon.svg",
    "index.html",
    "job.js",
    "key.js",
    "main.js",
    "model.js",
    "monitor.js",
    "pieces.js",
    "readout.js",
    "roving.js",
    "sampling.js",
    "score.js",
    "strip.js",
    "style.css",
    "tabs.js",
    "write.js",
];

/// The page may load its own files and call its own server, and no string can become markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

const PREFIX: &str = "/playground/";

pub fn has_route(route: &str) -> bool {
    route == "/" || route.starts_with(PREFIX)
}

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(name, content)| {
        let headers = [
            (header::CONTENT_TYPE, content_type(name)),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            // An upgraded server must not meet the scripts of the old one.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let path = if name == "index.html" { "/".to_owned() } else { format!("{PREFIX}{name}") };
        router.route(&path, get((headers, content)))
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}
