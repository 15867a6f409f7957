//! Tells which files on disk belong to a model, so that a command never writes to them.

use std::collections::BTreeSet;
use std::path::PathBuf;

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
