//! Chooses the proxy for a URL.
//!
//! ureq's own choice ignores the URL's scheme, and its `NO_PROXY` covers neither subdomains nor address ranges.
//! hyper-util's follows curl's rules.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ureq::Proxy;
use ureq::http::Uri;

pub fn for_url(proxies: &Matcher, url: &Uri) -> Result<Option<Proxy>, ureq::Error> {
    let Some(chosen) = proxies.intercept(url) else { return Ok(None) };
    let address = Proxy::new(&chosen.uri().to_string())?;
    let Some((user, password)) = credentials(&chosen) else { return Ok(Some(address)) };
    let builder = Proxy::builder(address.protocol()).host(address.host()).port(address.port());
    builder.username(&user).password(&password).build().map(Some)
}

fn credentials(proxy: &Intercept) -> Option<(String, String)> {
    let owned = |(user, password): (&str, &str)| (user.to_owned(), password.to_owned());
    // hyper-util gives an HTTP proxy's credentials only as an encoded header.
    let Some(header) = proxy.basic_auth() else { return proxy.raw_auth().map(owned) };
    let decoded = BASE64_STANDARD.decode(header.as_bytes().strip_prefix(b"Basic ")?).ok()?;
    String::from_utf8_lossy(&decoded).split_once(':').map(owned)
}
