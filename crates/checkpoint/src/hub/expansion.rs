//! Expands a path as Python's `expanduser` and `expandvars` do. Compose files, systemd units and quotes leave it as typed.

use std::path::{Path, PathBuf};

use regex::{Captures, Regex};

const VARIABLE: &str =
    if cfg!(windows) { r"\$([[:word:]]+)|\$\{([^}]+)\}|%([^%]+)%" } else { r"\$([[:word:]]+)|\$\{([^}]+)\}" };

pub fn user_home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(std::env::temp_dir)
}

pub fn expand_home(path: &Path) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| user_home().join(rest))
}

/// Expands `~` and then variables. A variable that is not set stays as it is written.
pub fn expand(path: &Path) -> PathBuf {
    let path = expand_home(path);
    let Some(text) = path.to_str().filter(|text| text.contains(['$', '%'])) else { return path };
    let value = |found: &Captures| {
        let (written, [name]) = found.extract();
        std::env::var(name).unwrap_or_else(|_| written.to_owned())
    };
    Regex::new(VARIABLE).expect("the pattern is valid").replace_all(text, value).into_owned().into()
}
