//! API keys, and the routes that need one.

use std::path::Path;

use axum::http::{HeaderMap, header};
use parking_lot::RwLock;
use platform::text_file;
use subtle::{Choice, ConstantTimeEq};
use text::CacheScope;

use crate::api::{ApiError, Result};

const MAX_KEY_BYTES: usize = 256;
const MAX_KEYS: usize = 1024;

/// An API key padded with zeros, which no key contains, so that a comparison's timing does not reveal its length.
type Key = [u64; MAX_KEY_BYTES / 8];

/// Whether a route needs no key: health probes, metrics, and the playground, which asks the user for one.
pub fn is_public(method: &str, route: &str) -> bool {
    // The playground's page has the same path as TGI's API.
    let is_playground = super::playground::has_route(route) && method != "POST";
    super::probe::PATHS.contains(&route) || route == "/metrics" || is_playground
}

fn key(text: &[u8]) -> Option<Key> {
    let mut key = Key::default();
    bytemuck::bytes_of_mut(&mut key).get_mut(..text.len())?.copy_from_slice(text);
    (!text.is_empty() && text.iter().all(u8::is_ascii_graphic)).then_some(key)
}

#[derive(Default)]
pub struct Keys {
    api: Vec<Key>,
    admin: Option<Key>,
}

impl Keys {
    /// An unusable key is an error, so that a mistake cannot leave the server open. No error quotes a key.
    pub fn new(
        given_keys: &[String],
        key_file: Option<&Path>,
        admin_key: Option<&str>,
    ) -> std::result::Result<Self, String> {
        let rule = format!("a key must be 1 to {MAX_KEY_BYTES} ASCII characters with no spaces");
        let mut keys = Vec::new();
        for text in given_keys {
            keys.push(key(text.trim().as_bytes()).ok_or_else(|| format!("--api-key: {rule}"))?);
        }
        if let Some(path) = key_file {
            let fail = |problem: String| format!("{}: {problem}", path.display());
            let (text, before) = (text_file::read(path).map_err(fail)?, keys.len());
            let lines = (1..).zip(text.lines().map(str::trim));
            for (number, line) in
                lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).take(MAX_KEYS + 1)
            {
                keys.push(key(line.as_bytes()).ok_or_else(|| fail(format!("line {number}: {rule}")))?);
            }
            if keys.len() == before {
                return Err(fail("holds no key; put one on each line".to_owned()));
            }
        }
        if keys.len() > MAX_KEYS {
            return Err(format!("there may be at most {MAX_KEYS} API keys"));
        }
        let admin = admin_key
            .map(|text| key(text.trim().as_bytes()).ok_or_else(|| format!("--admin-key: {rule}")))
            .transpose()?;
        if admin.is_some_and(|admin| keys.contains(&admin)) {
            return Err("--admin-key must differ from every API key".to_owned());
        }
        Ok(Self { api: keys, admin })
    }
}

/// `noun` names the kind of key in the error.
fn check_bearer(keys: &[Key], noun: &str, headers: &HeaderMap) -> Result<Key> {
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    let offered = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer ")).map(|(_, text)| text);
    let known = offered
        .and_then(|text| key(text.trim_ascii()))
        .filter(|offered| keys.iter().fold(Choice::from(0), |found, key| found | key.ct_eq(offered)).into());
    if let Some(key) = known {
        return Ok(key);
    }
    let problem = if offered.is_some() { format!("this {noun} is not valid") } else { format!("an {noun} is needed") };
    Err(ApiError::new(401, Some("invalid_api_key"), format!("{problem}; send one as `Authorization: Bearer KEY`")))
}

#[derive(Default)]
pub struct Access {
    keys: RwLock<Keys>,
    is_private: bool,
}

impl Access {
    pub fn new(keys: Keys) -> Self {
        Self { keys: RwLock::new(keys), is_private: false }
    }

    /// Access for the holder of one key alone. No route is public, and a reload leaves the key as it is.
    pub fn private(key: String) -> std::result::Result<Self, String> {
        Ok(Self { is_private: true, ..Self::new(Keys::new(&[key], None, None)?) })
    }

    pub(super) fn is_private(&self) -> bool {
        self.is_private
    }

    pub fn replace_keys(&self, keys: Keys) -> std::result::Result<(), String> {
        if self.is_private {
            return Ok(());
        }
        if self.needs_key() && keys.api.is_empty() {
            return Err("no API key is left, which would open the server to anyone; restart it to do that".to_owned());
        }
        *self.keys.write() = keys;
        Ok(())
    }

    pub fn needs_key(&self) -> bool {
        !self.keys.read().api.is_empty()
    }

    pub(super) fn has_admin_key(&self) -> bool {
        self.keys.read().admin.is_some()
    }

    /// Returns the scope within which the caller's requests share cached work.
    pub(super) fn check(&self, headers: &HeaderMap) -> Result<CacheScope> {
        let (keys, everyone) = (&self.keys.read().api, CacheScope::default());
        if keys.is_empty() { Ok(everyone) } else { Ok(everyone.narrowed(check_bearer(keys, "API key", headers)?)) }
    }

    pub(super) fn check_admin(&self, headers: &HeaderMap) -> Result<()> {
        check_bearer(self.keys.read().admin.as_slice(), "admin key", headers).map(drop)
    }
}
