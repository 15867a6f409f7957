//! Downloads from the Hugging Face hub into the cache that it shares with Python's `huggingface_hub`.

mod cache;
mod client;
mod download;
mod expansion;
mod failure;
mod gather;
mod lock;
mod proxy;
mod reference;
mod remote_file;
mod settings;
mod snapshot;
mod transfer;

use cache::Repository;
pub use cache::{SnapshotPath, is_in_hub_cache};
use download::Download;
use gather::gather;
pub use gather::{Gathered, Wanted};
pub use reference::{GPT2, Reference};
use snapshot::Snapshot;

use super::format::{CheckpointError, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Uses the network only if the cache lacks a file, or does not show that the model has no such file.
    Cached,
    /// Resolves the revision on the hub, and replaces any cached file that differs from the hub's.
    Latest,
}

/// The path of a model's weights, if they are in the cache.
pub fn cached_weights(reference: Reference) -> Option<std::path::PathBuf> {
    let cache = settings::cache_folder().ok()?;
    let mut snapshots =
        reference.cache_names().filter_map(|name| Snapshot::find(&cache, name, reference, Wanted::Weights));
    snapshots.next().map(Snapshot::path)
}

/// Returns the wanted files' paths in the cache, downloading them if need be.
pub fn fetch(reference: Reference, wanted: Wanted, freshness: Freshness) -> Result<Gathered> {
    let cache = settings::cache_folder().map_err(|problem| CheckpointError::new(reference.id, problem))?;
    let snapshots = reference.cache_names().filter_map(|name| Snapshot::find(&cache, name, reference, wanted));
    match (snapshots.min_by_key(Snapshot::has_gaps), settings::offline()) {
        (Some(cached), Some(variable)) => cached.use_as_it_is(&format!("{variable} is set")),
        (None, Some(variable)) => {
            let problem = format!("no such path, and not in {} while {variable} is set", cache.display());
            Err(CheckpointError::new(
                reference.id,
                format!("{problem}; run `gpt2-server pull` where there is a network"),
            ))
        }
        (Some(cached), None) if freshness == Freshness::Cached => cached.complete(),
        (cached, None) => {
            let repository =
                cached.map_or_else(|| Repository::new(&cache, reference.typed_id), Snapshot::prepare_update);
            let mut download = Download::new(&repository, reference.id, reference.revision)?;
            let survey = gather(reference, wanted, &mut |file| download.get(file))?;
            download.finish()?;
            Ok(survey.gathered)
        }
    }
}
