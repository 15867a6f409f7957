//! Downloads from the Hugging Face hub into its standard cache.

use std::path::{Path, PathBuf};

use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError};
use indicatif::{ProgressBar, ProgressStyle};

use super::huggingface::{OPTIONAL_FILES, REQUIRED_FILES};
use super::{CheckpointError, Result};

/// The model's folder in the cache. The network is used only if a file is missing from it.
pub fn fetch(id: &str) -> Result<PathBuf> {
    let cache = cache_folder();
    if let Some(folder) = cached(&cache, id) {
        return Ok(folder);
    }
    if offline() {
        let problem = format!("not a folder, and not in {} while HF_HUB_OFFLINE is set", cache.display());
        return Err(CheckpointError::new(id, problem));
    }
    download(&cache, id).map_err(|error| CheckpointError::new(id, explain(&error)))
}

fn cache_folder() -> PathBuf {
    let chosen = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"];
    match std::env::home_dir() {
        // hf-hub knows only `HOME`, which Windows does not set.
        Some(home) if chosen.iter().all(|name| std::env::var_os(name).is_none()) => home.join(".cache/huggingface/hub"),
        _ => hf_hub::resolve_cache_dir(),
    }
}

fn offline() -> bool {
    std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

/// Looks without a client, which would load the system's certificates and start threads.
fn cached(cache: &Path, id: &str) -> Option<PathBuf> {
    let repository = cache.join(format!("models--{}", id.replace('/', "--")));
    let commit = std::fs::read_to_string(repository.join("refs/main")).ok()?;
    let folder = repository.join("snapshots").join(commit.trim());
    REQUIRED_FILES.iter().all(|name| folder.join(name).is_file()).then_some(folder)
}

fn download(cache: &Path, id: &str) -> std::result::Result<PathBuf, HFError> {
    let (owner, name) = hf_hub::split_id(id);
    let repository = HFClient::builder().cache_dir(cache).build_sync()?.model(owner, name);
    let get = |file: &str| {
        let bar = DownloadBar::new(format!("{id}/{file}"));
        repository.download_file().filename(file).progress(Progress::new(bar)).send()
    };
    let [config, rest @ ..] = REQUIRED_FILES;
    let mut folder = get(config)?;
    folder.pop();
    for file in OPTIONAL_FILES {
        match get(file) {
            Ok(_) | Err(HFError::EntryNotFound { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    for file in rest {
        get(file)?;
    }
    Ok(folder)
}

fn explain(error: &HFError) -> String {
    match error {
        HFError::EntryNotFound { path, .. } if path != REQUIRED_FILES[0] => {
            format!("the hub has no {path} for this model")
        }
        HFError::EntryNotFound { .. }
        | HFError::RepoNotFound { .. }
        | HFError::AuthRequired { .. }
        | HFError::Forbidden { .. } => {
            "no such folder, and the hub offers no such model; check the name, or set HF_TOKEN if it is private"
                .to_owned()
        }
        other => format!("download failed: {other}"),
    }
}

struct DownloadBar(ProgressBar);

impl DownloadBar {
    fn new(file: String) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
            .expect("the template is valid");
        Self(ProgressBar::no_length().with_style(style).with_message(file))
    }
}

impl ProgressHandler for DownloadBar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                // A bar is drawn only on a terminal; a log gets one line.
                if self.0.is_hidden() {
                    tracing::info!("downloading {} ({})", self.0.message(), bytesize::ByteSize(*total_bytes));
                }
                self.0.set_length(*total_bytes);
            }
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
