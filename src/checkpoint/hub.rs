//! Downloads from the Hugging Face hub into its standard cache.

use std::path::{Path, PathBuf};

use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError};
use indicatif::{ProgressBar, ProgressStyle};

use super::format::{
    CONFIG, CheckpointError, DEFINITION_FILES, Folder, GENERATION_CONFIG, NANOGPT_CHECKPOINT, Result,
    SENTENCE_PIECE_FILES, SETTINGS_FILES, WEIGHTS, shard_names, stays_inside,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// The network is used only if the cache lacks a file.
    Cached,
    /// Asks the hub what the revision is now.
    Latest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Weights,
    Tokenizer,
    Both,
}

/// `owner/name[@revision][:file]`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reference<'a> {
    pub id: &'a str,
    pub revision: &'a str,
    pub file: Option<&'a str>,
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (text, file) = text.split_once(':').map_or((text, None), |(text, file)| (text, Some(file)));
        let (id, revision) = text.split_once('@').unwrap_or((text, "main"));
        let is_name = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|next| next.is_ascii_alphanumeric() || "-_.".contains(next))
        };
        let is_id = id.split('/').count() <= 2 && id.split('/').all(is_name);
        (is_id && stays_inside(revision) && file.is_none_or(stays_inside)).then_some(Self { id, revision, file })
    }
}

/// Gives a file's path in the cache, or `None` if there is no such file.
type Get<'a> = &'a mut dyn FnMut(&str) -> Result<Option<PathBuf>>;

struct Gathered {
    /// The named file, or else the folder.
    path: PathBuf,
    /// False if a tokenizer was wanted and none was found.
    complete: bool,
}

/// The path in the cache of what was wanted.
pub fn fetch(reference: Reference, wanted: Wanted, freshness: Freshness) -> Result<PathBuf> {
    let cache = cache_folder();
    let snapshot = snapshot(&cache, reference);
    let mut in_cache = |file: &str| Ok(snapshot.as_ref().map(|folder| folder.join(file)).filter(|path| path.is_file()));
    let cached = gather(reference, wanted, &mut in_cache).ok();
    match cached {
        Some(Gathered { path, complete }) if offline() || complete && freshness == Freshness::Cached => Ok(path),
        None if offline() => {
            let problem = format!("no such path, and not in {} while HF_HUB_OFFLINE is set", cache.display());
            Err(CheckpointError::new(
                reference.id,
                format!("{problem}; run `gpt2-server pull` where there is a network"),
            ))
        }
        // Not every model has a tokenizer, and one without must still start when the hub is out of reach.
        Some(cached) if freshness == Freshness::Cached => {
            let commit = snapshot.as_deref().and_then(|folder| folder.file_name()?.to_str());
            let pinned = Reference { revision: commit.unwrap_or(reference.revision), ..reference };
            Ok(download(&cache, pinned, wanted).unwrap_or(cached).path)
        }
        _ => download(&cache, reference, wanted).map(|gathered| gathered.path),
    }
}

/// Asks for files by their known names, which needs no listing and so works with any mirror.
/// The weights come last, so a cache that holds them holds everything.
fn gather(reference: Reference, wanted: Wanted, get: Get) -> Result<Gathered> {
    let fail = |problem: &str| CheckpointError::new(reference.id, problem);
    let missing = |file: &str| fail(&format!("the hub has no {file} for this model; check the name and the revision"));
    let folder_of = |file: PathBuf| file.parent().map(Path::to_owned).unwrap_or_default();
    if let Some(file) = reference.file.filter(|file| file.ends_with(".gguf")) {
        return Ok(Gathered { path: get(file)?.ok_or_else(|| missing(file))?, complete: true });
    }
    // Settings lie beside the file that they describe.
    let inside = reference.file.and_then(|file| file.rsplit_once('/')).map(|(folder, _)| format!("{folder}/"));
    let beside = |name: &str| format!("{}{name}", inside.as_deref().unwrap_or_default());
    let has_config = wanted != Wanted::Tokenizer && get(&beside(CONFIG))?.is_some();
    if has_config {
        get(&beside(GENERATION_CONFIG))?;
    }
    let tokenizer = if wanted == Wanted::Weights { None } else { gather_tokenizer(&mut |name| get(&beside(name)))? };
    let complete = wanted == Wanted::Weights || tokenizer.is_some();
    if let Some(file) = reference.file.filter(|file| !file.ends_with(".index.json")) {
        return Ok(Gathered { path: get(file)?.ok_or_else(|| missing(file))?, complete });
    }
    if wanted == Wanted::Tokenizer {
        return Ok(Gathered { path: folder_of(tokenizer.ok_or_else(|| missing("tokenizer"))?), complete });
    }
    let usual = WEIGHTS.into_iter().filter(|_| has_config).chain([NANOGPT_CHECKPOINT]).collect();
    for form in reference.file.and_then(|file| file.rsplit('/').next()).map_or(usual, |index| vec![index]) {
        let Some(folder) = get(&beside(form))?.map(folder_of) else { continue };
        if form.ends_with(".index.json") {
            for shard in shard_names(&Folder::on_disk(&folder), form)? {
                get(&beside(&shard))?.ok_or_else(|| missing(&shard))?;
            }
        }
        return Ok(Gathered { path: folder.join(form), complete });
    }
    Err(fail(&format!(
        "no such path, and the hub has no {} by this name and revision; check them, set HF_TOKEN if the model is private, \
         or name one file, as in owner/name:model.gguf",
        if has_config { "safetensors or PyTorch weights" } else { "model" }
    )))
}

fn gather_tokenizer(get: Get) -> Result<Option<PathBuf>> {
    for names in DEFINITION_FILES {
        let Some(first) = get(names[0])? else { continue };
        for name in names[1..].iter().chain(&SETTINGS_FILES) {
            get(name)?;
        }
        return Ok(Some(first));
    }
    // Not usable, but the folder must show that the model has a tokenizer of its own.
    SENTENCE_PIECE_FILES.iter().find_map(|name| get(name).transpose()).transpose()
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

fn repository_folder(cache: &Path, id: &str) -> PathBuf {
    cache.join(format!("models--{}", id.replace('/', "--")))
}

/// Looks without a client, which would load the system's certificates and start threads.
fn snapshot(cache: &Path, Reference { id, revision, .. }: Reference) -> Option<PathBuf> {
    let repository = repository_folder(cache, id);
    let named = std::fs::read_to_string(repository.join("refs").join(revision));
    let commit = named.as_deref().map_or(revision, str::trim);
    stays_inside(commit).then(|| repository.join("snapshots").join(commit))
}

fn download(cache: &Path, reference: Reference, wanted: Wanted) -> Result<Gathered> {
    let fail = |error: HFError| CheckpointError::new(reference.id, explain(&error));
    let (owner, name) = hf_hub::split_id(reference.id);
    let repository = HFClient::builder().cache_dir(cache).build_sync().map_err(fail)?.model(owner, name);
    let mut revision = reference.revision.to_owned();
    // The library moves the cache's branch with the first file, which would strand a whole model behind a partial one.
    let branch = repository_folder(cache, reference.id).join("refs").join(reference.revision);
    let cached_commit = std::fs::read(&branch).ok();
    let point_branch =
        |commit: &[u8]| std::fs::write(&branch, commit).map_err(|error| CheckpointError::new(&branch, error));
    let gathered = gather(reference, wanted, &mut |file| {
        let bar = Progress::new(DownloadBar::new(format!("{}/{file}", reference.id)));
        let downloaded = repository.download_file().filename(file).revision(revision.clone()).progress(bar).send();
        cached_commit.as_deref().map(point_branch).transpose()?;
        match downloaded {
            Ok(path) => {
                // Every file comes from the commit that the first came from, even if the branch moves meanwhile.
                let commit = path.iter().nth_back(file.split('/').count()).and_then(|commit| commit.to_str());
                revision = commit.unwrap_or(&revision).to_owned();
                Ok(Some(path))
            }
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(error) => Err(fail(error)),
        }
    })?;
    if cached_commit.is_some() {
        point_branch(revision.as_bytes())?;
    }
    Ok(gathered)
}

fn explain(error: &HFError) -> String {
    match error {
        HFError::RepoNotFound { .. } | HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
            "no such path, and the hub offers no such model; check the name, or set HF_TOKEN if it is private"
                .to_owned()
        }
        other => format!("download failed ({other}); check the network and HF_ENDPOINT, and try again"),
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
