//! The environment variables that configure downloads, under the names that `huggingface_hub` gives them.

use std::path::PathBuf;
use std::time::Duration;

use super::expansion::{expand, expand_home, user_home};

pub const ETAG_TIMEOUT: &str = "HF_HUB_ETAG_TIMEOUT";
pub const DOWNLOAD_TIMEOUT: &str = "HF_HUB_DOWNLOAD_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// People write huge numbers to mean no limit, and those would overflow a deadline.
const MAX_TIMEOUT_SECONDS: f64 = 24.0 * 3600.0;

/// An empty variable counts as unset.
fn text(name: &str) -> Option<String> {
    trimmed(std::env::var(name).ok()?)
}

fn trimmed(value: String) -> Option<String> {
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// An empty variable is the current folder, as it is to Python.
fn path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from)
}

fn flag(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn home() -> PathBuf {
    let user_cache = || path("XDG_CACHE_HOME").unwrap_or_else(|| user_home().join(".cache"));
    expand(&path("HF_HOME").unwrap_or_else(|| user_cache().join("huggingface")))
}

pub fn cache_folder() -> Result<PathBuf, String> {
    let named = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
    let folder = expand(&named.unwrap_or_else(|| home().join("hub")));
    // Python normalises this path and expands `~` once more before each download.
    let folder = expand_home(folder.strip_prefix(".").unwrap_or(&folder));
    if folder.as_os_str().as_encoded_bytes().starts_with(b"~") {
        let folder = folder.display();
        return Err(format!(
            "the cache {folder} starts with a user's name; set HF_HOME or HF_HUB_CACHE to a full path"
        ));
    }
    Ok(folder)
}

/// The variable that forbids using the network, if one does. `HF_HUB_OFFLINE=0` overrules the other.
pub fn offline() -> Option<&'static str> {
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| text(name).is_some()).filter(|name| flag(name))
}

pub fn uses_symlinks() -> bool {
    !flag("HF_HUB_DISABLE_SYMLINKS")
}

pub fn shows_progress() -> bool {
    !flag("HF_HUB_DISABLE_PROGRESS_BARS")
}

/// The hub's URL, with no slash at its end.
pub fn endpoint() -> String {
    text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned()
}

pub fn token() -> Option<String> {
    if flag("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let cleaned = |token: String| trimmed(token.replace(['\r', '\n'], ""));
    let mut variables = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"].into_iter().flat_map(std::env::var);
    variables.find(|token| !token.is_empty()).and_then(cleaned).or_else(|| {
        // Naming a file that holds no token, such as /dev/null, is a way to send none.
        let file = expand(&path("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token")));
        cleaned(platform::text_file::read(&file).ok()?)
    })
}

pub fn user_agent() -> String {
    let origin = text("HF_HUB_USER_AGENT_ORIGIN").map(|origin| format!("; origin/{origin}")).unwrap_or_default();
    format!("gpt2-server/{}{origin}", env!("CARGO_PKG_VERSION"))
}

pub fn timeout(name: &str) -> Duration {
    match text(name).map(|value| value.parse::<f64>()) {
        None | Some(Ok(0.0)) => DEFAULT_TIMEOUT,
        Some(Ok(seconds)) if seconds > 0.0 => Duration::from_secs_f64(seconds.min(MAX_TIMEOUT_SECONDS)),
        Some(_) => {
            tracing::warn!("{name} is not a positive number of seconds, so {DEFAULT_TIMEOUT:?} is used");
            DEFAULT_TIMEOUT
        }
    }
}
