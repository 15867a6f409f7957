//! The files that a run reads. It never writes to them, under any name and whatever the flags.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use same_file::Handle;

use super::files::name;
use super::records::Source;
use super::{Error, Status};
use crate::checkpoint::is_in_hub_cache;

const INPUT: &str = "that is the input";
const MODEL_FILE: &str = "that is one of a model's files";
/// A shorter piece of standard input says where it came from only if it holds a whole line.
const TELLING_BYTES: usize = 64;

/// Each file, with the reason for refusing it.
pub struct Protected {
    files: Vec<(PathBuf, &'static str)>,
    reads_stdin: bool,
}

impl Protected {
    pub fn new(inputs: &[Source]) -> Self {
        let named = inputs.iter().filter(|input| !input.is_stdin()).map(|input| (input.path.clone(), INPUT));
        Self { files: named.collect(), reads_stdin: inputs.iter().any(Source::is_stdin) }
    }

    pub fn add_model_files(&mut self, files: impl IntoIterator<Item = PathBuf>) {
        self.files.extend(files.into_iter().map(|file| (file, MODEL_FILE)));
    }

    pub fn add_config_file(&mut self, file: Option<&Path>) {
        self.files.extend(file.map(|file| (file.to_owned(), "that is the config file")));
    }

    /// Refuses a file to write, or standard output for `None`, that is one of these.
    pub fn check(&self, target: Option<&Path>) -> Result<(), Error> {
        if target.is_some_and(is_in_hub_cache) {
            return Err(refusal(target, "that is among a model's files in the hub cache"));
        }
        let Some(handle) = target.map_or_else(|| Handle::stdout().ok().filter(is_file), regular_file) else {
            return Ok(());
        };
        if self.reads_stdin && Handle::stdin().is_ok_and(|stdin| stdin == handle) {
            return Err(refusal(target, INPUT));
        }
        let found = self.files.iter().find(|(path, _)| regular_file(path).as_ref() == Some(&handle));
        found.map_or(Ok(()), |(_, reason)| Err(refusal(target, reason)))
    }

    /// Refuses a file that is being piped to standard input, which must not have been read from yet. A pipe does not
    /// say which file feeds it, so their first bytes are compared.
    pub fn check_piped(&self, target: &Path) -> Result<(), Error> {
        let has_bytes = target.metadata().is_ok_and(|about| about.is_file() && about.len() > 0);
        if !self.reads_stdin || !has_bytes || Handle::stdin().is_ok_and(|stdin| is_file(&stdin)) {
            return Ok(());
        }
        let (mut stdin, mut start) = (io::stdin().lock(), Vec::new());
        let piped = stdin.fill_buf().map_err(|error| format!("standard input: {error}"))?;
        // A file that cannot be read is refused when it is opened for the results.
        let _ = File::open(target).and_then(|file| file.take(piped.len() as u64 + 1).read_to_end(&mut start));
        let is_telling = piped.len() >= TELLING_BYTES || piped.contains(&b'\n') || piped == start;
        if !piped.is_empty() && is_telling && start.starts_with(piped) {
            return Err(refusal(Some(target), "that is the input, to judge by how both begin"));
        }
        Ok(())
    }
}

fn refusal(target: Option<&Path>, reason: &str) -> Error {
    Status::Usage.error(format!("{}: {reason}, so it is never written; send the results elsewhere", name(target)))
}

fn is_file(handle: &Handle) -> bool {
    handle.as_file().metadata().is_ok_and(|about| about.is_file())
}

/// Opening a named pipe to compare it would wait for its other end.
fn regular_file(path: &Path) -> Option<Handle> {
    path.is_file().then(|| Handle::from_path(path).ok()).flatten()
}
