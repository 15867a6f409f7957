//! Keeps web pages from driving the server: checks where a browser says that a request came from, and the host that
//! it was addressed to.

use std::net::IpAddr;
use std::time::Duration;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::api::{ApiError, Result};

const ANY: &str = "*";
const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Origins {
    /// The values of `--cors-origin`, as a browser spells them.
    origins: Vec<HeaderValue>,
    /// The names other than loopback's that requests may be addressed to. `None` allows any.
    hosts: Option<Vec<String>>,
}

impl Origins {
    /// `loopback_name` is the value of `--host`, if the server listens on loopback.
    pub fn new(origins: &[String], hosts: &[String], loopback_name: Option<&str>) -> std::result::Result<Self, String> {
        let origins = origins.iter().map(|typed| parse_origin(typed)).collect::<std::result::Result<_, _>>()?;
        let mut hosts: Vec<_> = hosts.iter().map(|typed| parse_host(typed)).collect::<std::result::Result<_, _>>()?;
        hosts.extend(loopback_name.and_then(host_name));
        let is_checked = loopback_name.is_some() && !hosts.iter().any(|host| host == ANY);
        Ok(Self { origins, hosts: is_checked.then_some(hosts) })
    }

    fn allows_any(&self) -> bool {
        self.origins.iter().any(|origin| origin == ANY)
    }

    /// Refuses what a page of another origin sent. CORS alone would only hide the reply, after the work was done.
    pub(super) fn check_origin(&self, request: &Request) -> Result<()> {
        let headers = request.headers();
        let is_allowed = match (headers.get(header::ORIGIN), text(headers, "sec-fetch-site")) {
            // Only the browser knows the page's address when a proxy has rewritten `Host`.
            (_, Some("same-origin")) | (None, None | Some("none")) => true,
            (Some(origin), _) if self.origins.contains(origin) => true,
            // A browser sends `Sec-Fetch-Site` only over HTTPS and to loopback.
            (Some(origin), None) => is_origin_of(origin, text(headers, "host")),
            (Some(_), Some(_)) => false,
            (None, Some(_)) => opens_playground(request),
        };
        if is_allowed || self.allows_any() {
            return Ok(());
        }
        // A link and a page from a disk have no origin to name.
        let origin = text(headers, "origin").filter(|&origin| origin != "null").unwrap_or("'*'");
        let problem = format_args!(
            "a page of another origin sent this request; to allow that, start the server with --cors-origin {origin}"
        );
        Err(ApiError::new(403, Some("origin_not_allowed"), problem))
    }

    /// Refuses a name that is not loopback's. By DNS rebinding, a page can make its own name lead to this server, and
    /// the browser then takes the two for one origin.
    pub(super) fn check_host(&self, request: &Request) -> Result<()> {
        let Some(allowed) = &self.hosts else { return Ok(()) };
        let is_allowed =
            |host: &&str| host_name(host).is_some_and(|name| is_loopback(&name) || allowed.contains(&name));
        let in_headers = request.headers().get_all(header::HOST).into_iter().map(|host| host.to_str().unwrap_or("?"));
        let mut hosts = in_headers.chain(request.uri().authority().map(Authority::as_str));
        let Some(host) = hosts.find(|host| !host.is_empty() && !is_allowed(host)) else { return Ok(()) };
        let problem = format_args!(
            "a server on loopback with no API key answers only to localhost and the names in --allow-host, not to {host}"
        );
        Err(ApiError::new(403, Some("host_not_allowed"), problem))
    }

    pub(super) fn cors(&self, exposed: impl Into<Vec<HeaderName>>) -> Option<CorsLayer> {
        let layer = CorsLayer::new()
            .allow_origin(if self.allows_any() { AllowOrigin::any() } else { AllowOrigin::list(self.origins.clone()) })
            .allow_methods([Method::GET, Method::POST])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers(exposed.into())
            .max_age(PREFLIGHT_LIFETIME);
        (!self.origins.is_empty()).then_some(layer)
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Whether a person followed a link to the playground's page, which starts no work.
fn opens_playground(request: &Request) -> bool {
    let is = |name, expected| text(request.headers(), name).is_none_or(|value| value == expected);
    request.method() == Method::GET
        && request.uri().path() == "/"
        && is("sec-fetch-mode", "navigate")
        && is("sec-fetch-dest", "document")
}

/// The scheme is not compared, because a proxy may have taken TLS off.
fn is_origin_of(origin: &HeaderValue, host: Option<&str>) -> bool {
    let Some(((scheme, _), host)) = origin.to_str().ok().and_then(|origin| origin.split_once("://")).zip(host) else {
        return false;
    };
    parse_origin(&format!("{scheme}://{host}")).is_ok_and(|own| own == origin)
}

/// The name or address in `host[:port]`, in the form in which two are compared.
fn host_name(authority: &str) -> Option<String> {
    let authority: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_lowercase())
}

/// RFC 6761 reserves `localhost`, and all names under it, for loopback.
fn is_loopback(name: &str) -> bool {
    name.rsplit('.').next() == Some("localhost")
        || name.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

fn parse_host(typed: &str) -> std::result::Result<String, String> {
    let is_name = |name: &String| name == ANY || !name.is_empty() && !name.contains(ANY);
    host_name(typed.trim())
        .filter(is_name)
        .ok_or_else(|| format!("--allow-host {typed:?} is not a host's name such as gpt2.example.com, or *"))
}

/// Normalises an origin to the form that a browser sends in `Origin`.
fn parse_origin(typed: &str) -> std::result::Result<HeaderValue, String> {
    let text = typed.trim().trim_end_matches('/').to_lowercase();
    let default_port = if text.starts_with("https://") { ":443" } else { ":80" };
    let text = text.strip_suffix(default_port).unwrap_or(&text);
    let is_host = |host: &str| {
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte))
    };
    let valid = text == ANY || text.split_once("://").is_some_and(|(scheme, host)| !scheme.is_empty() && is_host(host));
    let value = HeaderValue::from_str(text).ok().filter(|_| valid);
    value.ok_or_else(|| format!("--cors-origin {typed:?} is not an origin such as https://example.com:8080, or *"))
}
