//! Tells which files on disk belong to a model, so that a command never writes to them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::format::{
    self, ADAPTER_CONFIG, ADAPTER_WEIGHTS, CONFIG, DEFINITION_FILES, GENERATION_CONFIG, SETTINGS_FILES, WEIGHTS,
};

/// Runs `load`, and also returns the files of every model and tokenizer that it opened on this thread.
pub fn with_model_files<T>(load: impl FnOnce() -> T) -> (T, BTreeSet<PathBuf>) {
    let (loaded, mut files) = format::with_opened_paths(load);
    // A folder may hold its weights or its tokenizer in a second form, which other programs read.
    let names = [&[CONFIG, GENERATION_CONFIG, ADAPTER_CONFIG][..], &WEIGHTS, &ADAPTER_WEIGHTS, &SETTINGS_FILES];
    let names = [names.concat(), DEFINITION_FILES.concat()].concat();
    let folders = BTreeSet::from_iter(files.iter().filter_map(|file| Some(file.parent()?.to_owned())));
    let beside = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    files.extend(beside.filter(|file| file.is_file()));
    (loaded, files)
}

/// Whether the path, or the file that it links to, is inside any model's folder in a hub cache.
pub fn is_in_hub_cache(path: &Path) -> bool {
    let is_repository = |folder: &Path| {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"models--"))
            && folder.join("snapshots").is_dir()
    };
    let folder = std::path::absolute(path).and_then(|path| path.with_file_name("").canonicalize());
    [path.canonicalize(), folder].iter().flatten().any(|real| real.ancestors().any(is_repository))
}
