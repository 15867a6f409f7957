//! The hub's HTTP protocol: `HEAD` and `GET` on `/OWNER/NAME/resolve/REVISION/FILE`.

use std::sync::Arc;
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use ureq::http::{Method, Request, Response, StatusCode, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::failure::{Failure, Outcome, RETRIES};
use super::proxy;
use super::remote_file::RemoteFile;
use super::settings::{self, DOWNLOAD_TIMEOUT, ETAG_TIMEOUT};
use crate::format::quoted;

const MAX_REDIRECTS: usize = 10;
/// The longest wait that the hub may ask for. A longer one ends the download.
const MAX_WAIT_SECONDS: u64 = 600;
/// The limit leaves room for a suffix within the 255 bytes of a file name.
const MAX_NAME_BYTES: usize = 200;
const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_SEGMENT.remove(b'/');
const COMMIT: &str = "x-repo-commit";
const ERROR_CODE: &str = "x-error-code";
/// On a redirect to where a file is stored, the ETag of the file itself.
const LINKED_ETAG: &str = "x-linked-etag";

pub struct Description {
    pub commit: String,
    /// `None` if the commit has no such file.
    pub file: Option<RemoteFile>,
}

/// A file's bytes from `start` to its end.
pub struct Content {
    pub start: u64,
    pub body: Body,
}

pub struct Client {
    agent: Agent,
    /// From the environment, and on macOS and Windows from the system's settings too.
    proxies: Matcher,
    endpoint: String,
    token: Option<String>,
    etag_timeout: Duration,
    download_timeout: Duration,
}

impl Client {
    pub fn from_environment() -> Outcome<Self> {
        let (endpoint, token) = (settings::endpoint(), settings::token());
        if !endpoint.parse().is_ok_and(|url: Uri| matches!(url.scheme_str(), Some("http" | "https"))) {
            return Err(Failure::permanent("HF_ENDPOINT is not a URL; write it as in https://huggingface.co"));
        }
        if token.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Failure::permanent("the token is not one word of ASCII; check HF_TOKEN and the token file"));
        }
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is far smaller than aws-lc")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(settings::user_agent())
            // Sizes, hashes and ranges are all of the uncompressed bytes.
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0);
        let [etag_timeout, download_timeout] = [ETAG_TIMEOUT, DOWNLOAD_TIMEOUT].map(settings::timeout);
        let (agent, proxies) = (config.build().new_agent(), Matcher::from_system());
        Ok(Self { agent, proxies, endpoint, token, etag_timeout, download_timeout })
    }

    pub fn url(&self, id: &str, revision: &str, file: &str) -> String {
        let revision = utf8_percent_encode(revision, ESCAPED_IN_SEGMENT);
        format!("{}/{id}/resolve/{revision}/{}", self.endpoint, utf8_percent_encode(file, ESCAPED_IN_PATH))
    }

    /// `None` for a mirror's plain 404, which names no commit.
    pub fn describe(&self, url: &str) -> Outcome<Option<Description>> {
        let mut commit = None;
        let response = self.follow(Method::HEAD, url, 0, |response| {
            commit = text(response, COMMIT).map(str::to_owned).or(commit.take());
            text(response, LINKED_ETAG).is_some()
        })?;
        let commit = commit.map(|commit| file_name("commit", &commit)).transpose()?;
        let (status, has_token) = (response.status(), self.token.is_some());
        let refusal = match (text(&response, ERROR_CODE), status.as_u16()) {
            (Some("EntryNotFound"), 404) => return Ok(commit.map(|commit| Description { commit, file: None })),
            (None, 404) => return Ok(None),
            (Some("RevisionNotFound"), _) => "the hub has no such revision of this model; check what follows the @",
            (Some("GatedRepo"), _) => self.gated(),
            (Some("RepoNotFound"), _) | (_, 401 | 403) if has_token => {
                "no such path, and the hub offers no such model; check the name, and that HF_TOKEN may read it"
            }
            (Some("RepoNotFound"), _) | (_, 401 | 403) => {
                "no such path, and the hub offers no such model; check the name, or if it is private, set HF_TOKEN \
                 and leave HF_HUB_DISABLE_IMPLICIT_TOKEN off"
            }
            _ if status == StatusCode::OK || status.is_redirection() => {
                let commit = commit.ok_or_else(|| Failure::download("the answer has no X-Repo-Commit", 0))?;
                return Ok(Some(Description { commit, file: Some(remote_file(&response)?) }));
            }
            _ => return Err(unexpected(&response)),
        };
        Err(Failure::permanent(refusal))
    }

    /// Asks for the bytes from `start`. A server that cannot resume sends them all.
    pub fn content(&self, url: &str, start: u64) -> Outcome<Content> {
        let response = self.follow(Method::GET, url, start, |_| false)?;
        let resumes =
            text(&response, "content-range").is_some_and(|range| range.starts_with(&format!("bytes {start}-")));
        match response.status() {
            StatusCode::OK => Ok(Content { start: 0, body: response.into_body() }),
            StatusCode::PARTIAL_CONTENT if resumes => Ok(Content { start, body: response.into_body() }),
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if start > 0 => self.content(url, 0),
            _ if text(&response, ERROR_CODE) == Some("GatedRepo") => Err(Failure::permanent(self.gated())),
            _ => Err(unexpected(&response)),
        }
    }

    fn gated(&self) -> &'static str {
        match self.token {
            Some(_) => "this model is gated; accept its terms on its page on the hub, from the token's account",
            None => "this model is gated; accept its terms on its page on the hub, and set HF_TOKEN",
        }
    }

    /// Follows redirects, up to a response that `suffices`. The token goes only to the hub's own scheme, host and port.
    fn follow(
        &self,
        method: Method,
        url: &str,
        start: u64,
        mut suffices: impl FnMut(&Response<Body>) -> bool,
    ) -> Outcome<Response<Body>> {
        let parse = |url: &str| url.parse::<Uri>().map_err(|error| Failure::download(format!("bad URL: {error}"), 0));
        let timeout = if method == Method::HEAD { ETAG_TIMEOUT } else { DOWNLOAD_TIMEOUT };
        let hub = parse(url)?;
        let mut url = hub.clone();
        for _ in 0..=MAX_REDIRECTS {
            let token = self.token.as_deref().filter(|_| origin(&url) == origin(&hub));
            let response = self.send(&method, &url, start, token).map_err(|error| Failure::network(error, timeout))?;
            let is_last = suffices(&response) || !response.status().is_redirection();
            match text(&response, "location") {
                Some(location) if !is_last => url = parse(&resolve(&url, location))?,
                _ => return Ok(response),
            }
        }
        Err(Failure::download("too many redirects", 0))
    }

    fn send(&self, method: &Method, url: &Uri, start: u64, token: Option<&str>) -> Result<Response<Body>, ureq::Error> {
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header(header::RANGE, format!("bytes={start}-"));
        }
        // Each wait is limited, but not a body's total time, which depends on its size.
        let wait = Some(if method == Method::HEAD { self.etag_timeout } else { self.download_timeout });
        let config = self.agent.configure_request(request.body(())?).proxy(proxy::for_url(&self.proxies, url)?);
        let config = config.timeout_resolve(wait).timeout_connect(wait).timeout_send_request(wait);
        self.agent.run(config.timeout_recv_response(wait).timeout_per_read(wait).build())
    }
}

fn text<'a>(response: &'a Response<Body>, header: &str) -> Option<&'a str> {
    response.headers().get(header)?.to_str().ok()
}

fn origin(url: &Uri) -> (Option<&str>, Option<String>, u16) {
    let default_port = if url.scheme_str() == Some("https") { 443 } else { 80 };
    (url.scheme_str(), url.host().map(str::to_lowercase), url.port_u16().unwrap_or(default_port))
}

/// A `Location` as an absolute URL. Dot segments are left to the server.
fn resolve(base: &Uri, location: &str) -> String {
    let scheme = base.scheme_str().unwrap_or_default();
    let authority = base.authority().map_or("", |authority| authority.as_str());
    let folder = base.path().rsplit_once('/').map_or("", |(folder, _)| folder);
    match location.split(['/', '?']).next() {
        Some(first) if first.ends_with(':') => location.to_owned(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
        _ if location.starts_with('?') => format!("{scheme}://{authority}{}{location}", base.path()),
        _ => format!("{scheme}://{authority}{folder}/{location}"),
    }
}

fn remote_file(response: &Response<Body>) -> Outcome<RemoteFile> {
    let etag = text(response, LINKED_ETAG).or(text(response, "etag"));
    let etag = etag.ok_or_else(|| Failure::download("the answer has no ETag", 0))?;
    let etag = file_name("ETag", etag.trim_start_matches("W/").trim_matches('"'))?;
    // A redirect's own length is not the file's.
    let own_length = text(response, "content-length").filter(|_| response.status() == StatusCode::OK);
    let size = text(response, "x-linked-size").or(own_length).and_then(|size| size.parse().ok());
    // A mirror may pass on the ETag of the hub's Xet storage, which is as long as a SHA-256.
    Ok(RemoteFile { etag_may_be_hash: text(response, "x-xet-hash") != Some(&etag), etag, size })
}

/// Commits and ETags become names in the cache, so they must not lead out of it.
fn file_name(what: &str, name: &str) -> Outcome<String> {
    let is_plain = (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.starts_with('.');
    if is_plain && !name.contains(['/', '\\']) && !(cfg!(windows) && name.contains(':')) {
        Ok(name.to_owned())
    } else {
        Err(Failure::download(format!("the {what} {} cannot name a file", quoted(name)), 0))
    }
}

fn unexpected(response: &Response<Body>) -> Failure {
    let status = response.status();
    let may_pass = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    let reason = text(response, "x-error-message").map(|message| format!(": {}", quoted(message))).unwrap_or_default();
    let cause = format!("the hub answered {status}{reason}");
    match requested_wait(response).filter(|_| may_pass) {
        Some(seconds) if seconds > MAX_WAIT_SECONDS => {
            Failure::permanent(format!("download failed ({cause}); try again in {seconds} s, as the hub asks"))
        }
        // The hub's count is rounded to seconds.
        Some(seconds) => Failure { retry_after: Duration::from_secs(seconds + 1), ..Failure::download(cause, RETRIES) },
        None => Failure::download(cause, if may_pass { RETRIES } else { 0 }),
    }
}

/// The seconds until a spent rate limit is renewed, as in `RateLimit: "resolvers";r=0;t=55`, or else `Retry-After`.
fn requested_wait(response: &Response<Body>) -> Option<u64> {
    let limit = text(response, "ratelimit").filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS);
    let spent = Regex::new(r";\s*r\s*=\s*0+\s*;\s*t\s*=\s*([0-9]+)").expect("the pattern is valid");
    let renewal = limit.and_then(|limit| Some(spent.captures(limit)?.get(1)?.as_str()));
    renewal.or(text(response, "retry-after"))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_resolved_against_the_request() {
        let base = Uri::from_static("https://hub.example:8443/a/b?old");
        for (location, expected) in [
            ("http://store.example/x?y=z", "http://store.example/x?y=z"),
            ("//store.example/x", "https://store.example/x"),
            ("/x?from=http://hub", "https://hub.example:8443/x?from=http://hub"),
            ("?new", "https://hub.example:8443/a/b?new"),
            ("c/d", "https://hub.example:8443/a/c/d"),
        ] {
            assert_eq!(resolve(&base, location), expected);
        }
    }
}
