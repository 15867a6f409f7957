//! Downloads from the Hugging Face hub into the cache that it shares with Python's `huggingface_hub`.

mod download;
mod gather;

mod transfer;

mod cache;
mod client;

mod failure;
mod lock;
mod proxy;
mod reference;
mod remote_file;
mod settings;

use cache::Repository;
pub use cache::commit_of;
use download::Download;
use gather::gather;
pub use gather::{Gathered, Wanted};
pub use reference::Reference;

use super::format::{CheckpointError, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Uses the network only if the cache lacks a file.
    Cached,
    /// Resolves the revision on the hub, and replaces any cached file that differs from the hub's.
    Latest,
}

/// Returns the wanted files' paths in the cache, downloading them if need be.
pub fn fetch(reference: Reference, wanted: Wanted, freshness: Freshness) -> Result<Gathered> {
    let cache = settings::cache_folder();
    let repository = Repository::new(&cache, reference.id);
    let commit = repository.commit_of(reference.revision);
    let in_cache = |file: &str| Some(repository.snapshot_file(&commit, file)).filter(|path| path.is_file());
    match (gather(reference, wanted, &mut |file| Ok(in_cache(file))).ok(), settings::offline()) {
        (Some(cached), Some(_)) => Ok(cached),
        (None, Some(variable)) => {
            let problem = format!("no such path, and not in {} while {variable} is set", cache.display());
            Err(CheckpointError::new(
                reference.id,
                format!("{problem}; run `gpt2-server pull` where there is a network"),
            ))
        }
        (Some(cached), None) if freshness == Freshness::Cached => {
            if !cached.lacks_tokenizer(reference, wanted) {
                return Ok(cached);
            }
            // Not every model has a tokenizer, and one without must still start when the hub is out of reach.
            let completed = Download::new(&repository, reference.id, &commit).and_then(|mut download| {
                let mut get = |file: &str| in_cache(file).map_or_else(|| download.get(file), |path| Ok(Some(path)));
                gather(reference, wanted, &mut get)
            });
            Ok(completed.inspect_err(|error| tracing::warn!("no tokenizer was fetched for {error}")).unwrap_or(cached))
        }
        _ => {
            let mut download = Download::new(&repository, reference.id, reference.revision)?;
            let gathered = gather(reference, wanted, &mut |file| download.get(file))?;
            download.finish()?;
            Ok(gathered)
        }
    }
}
