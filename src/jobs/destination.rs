//! Where a run writes. That is never a file that it reads, under any name and whatever the flags.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};

use checkpoint::is_in_hub_cache;
use same_file::Handle;

use super::records::{Compression, Source};
use super::results::{ResultsFile, real_path};

/// A shorter piece of standard input says where it came from only if it holds a whole line.
const TELLING_BYTES: usize = 64;

pub struct Destination {
    /// `None` is standard output.
    pub path: Option<PathBuf>,
    /// Whether it is a regular file or will be one. A pipe or a device cannot be read back.
    is_file: bool,
    /// Where the checkpoint of a file goes, for a job that keeps one.
    pub(super) checkpoint: Option<PathBuf>,
    /// Another file that the job writes.
    companion: Option<PathBuf>,
    /// The compression that its name asks for.
    pub(super) compression: Option<Compression>,
    pub(super) has_piped_input: bool,
    /// Whether the run starts again, whatever the file holds.
    pub(super) overwrites: bool,
}

impl Destination {
    /// Call this before any input is opened. An error is a mistake in the arguments.
    pub fn new(
        output: Option<&Path>,
        inputs: &[Source],
        overwrites: bool,
        has_checkpoint: bool,
    ) -> Result<Self, String> {
        let output = output.filter(|&path| path != "-");
        let file = output.filter(|path| !platform::names_a_device(path) && (path.is_file() || !path.exists()));
        let (compression, plain) = Compression::of_name(output.unwrap_or("".as_ref()));
        let destination = Self {
            path: output.map(Path::to_owned),
            is_file: file.is_some(),
            checkpoint: file.filter(|_| has_checkpoint).map(|file| real_path(file).with_added_extension("resume")),
            companion: None,
            compression,
            has_piped_input: !inputs.iter().all(Source::is_rereadable),
            overwrites,
        };
        if let Some(path) = output.filter(|path| is_in_hub_cache(path)) {
            return Err(refusal(Some(path), "among a model's files in the hub cache"));
        }
        let handle = |input: &Source| if input.is_stdin() { Handle::stdin().ok() } else { regular_file(&input.path) };
        destination.protect_handles(inputs.iter().filter_map(handle), "the input")?;
        let extension = plain.extension().unwrap_or_default();
        let problem = if output.is_some_and(Path::is_dir) {
            "that is a folder"
        } else if output.and_then(Path::parent).is_some_and(|folder| folder != "" && !folder.is_dir()) {
            "there is no such folder"
        } else if cfg!(windows)
            && file.and_then(Path::file_name).is_some_and(|name| name.as_encoded_bytes().contains(&b':'))
        {
            "a name with a colon would put the results in a hidden stream of another file"
        } else if ["bz2", "xz", "lz4", "zip", "7z"].iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            "the results can be compressed only as .gz or .zst"
        } else if inputs.iter().any(Source::is_stdin) && file.is_some_and(is_piped_in) {
            return Err(refusal(output, "the input, to judge by how both begin"));
        } else {
            return Ok(destination);
        };
        Err(format!("{}: {problem}", name(output)))
    }

    /// For a job that writes two files, and cannot tell its own from others that are there.
    pub fn with_companion(self, companion: &Self) -> Result<Self, String> {
        for file in [&self, companion] {
            let path = file.file().ok_or_else(|| format!("{}: this must be a file", file.name()))?;
            if !file.overwrites && path.metadata().is_ok_and(|about| about.len() > 0) {
                return Err(format!("{}: it exists; choose another name, or add --overwrite", file.name()));
            }
        }
        let place = |path: &Path| {
            let path = std::path::absolute(real_path(path)).ok()?;
            // Windows and macOS ignore the case of names.
            Some((path.parent()?.canonicalize().ok()?, path.file_name()?.to_string_lossy().to_lowercase()))
        };
        let what = "the run's other file";
        if self.file().and_then(place).is_some_and(|own| Some(own) == companion.file().and_then(place)) {
            return Err(refusal(self.file(), what));
        }
        self.protect(companion.file(), what).map(|()| Self { companion: companion.path.clone(), ..self })
    }

    /// Fails if the run would write to one of these files. `what` says what they are.
    pub fn protect(&self, files: impl IntoIterator<Item: AsRef<Path>>, what: &str) -> Result<(), String> {
        self.protect_handles(files.into_iter().filter_map(|file| regular_file(file.as_ref())), what)
    }

    fn protect_handles(&self, handles: impl Iterator<Item = Handle>, what: &str) -> Result<(), String> {
        let open = |path: Option<&Path>| path.map_or_else(|| Handle::stdout().ok().filter(is_file), regular_file);
        let targets = [self.path.as_deref()]
            .into_iter()
            .chain(self.checkpoint.iter().chain(&self.companion).map(|path| Some(&**path)));
        let targets = Vec::from_iter(targets.filter_map(|path| Some((path, open(path)?))));
        let mut clashes = handles.filter_map(|handle| targets.iter().find(|(_, target)| *target == handle));
        clashes.next().map_or(Ok(()), |&(path, _)| Err(refusal(path, what)))
    }

    pub fn name(&self) -> String {
        name(self.path.as_deref())
    }

    /// The path, unless the results go to a stream.
    pub fn file(&self) -> Option<&Path> {
        self.path.as_deref().filter(|_| self.is_file)
    }

    /// Returns `None` for a stream.
    pub(super) fn lock(&self) -> Result<Option<ResultsFile>, String> {
        self.file().map(ResultsFile::lock).transpose().map_err(|error| format!("{}: {error}", self.name()))
    }

    /// Opens standard output, a pipe or a device.
    pub(super) fn stream(&self) -> Result<Box<dyn Write>, String> {
        let Some(path) = &self.path else { return Ok(Box::new(io::stdout())) };
        Ok(Box::new(File::options().write(true).open(path).map_err(|error| format!("{}: {error}", self.name()))?))
    }
}

fn name(output: Option<&Path>) -> String {
    output.map_or("standard output".to_owned(), |path| path.display().to_string())
}

fn refusal(target: Option<&Path>, what: &str) -> String {
    format!("{}: that is {what}, so it is never written; send the results elsewhere", name(target))
}

/// Whether the file is being piped to standard input, which must not have been read from yet. A pipe does not say
/// which file feeds it, so their first bytes are compared.
fn is_piped_in(file: &Path) -> bool {
    if !file.metadata().is_ok_and(|about| about.len() > 0) || Handle::stdin().is_ok_and(|stdin| is_file(&stdin)) {
        return false;
    }
    // An error in reading either one comes again when the run opens it.
    let (mut stdin, mut start) = (io::stdin().lock(), Vec::new());
    let piped = stdin.fill_buf().unwrap_or_default();
    let _ = File::open(file).and_then(|file| file.take(piped.len() as u64 + 1).read_to_end(&mut start));
    let is_telling = piped.len() >= TELLING_BYTES || piped.contains(&b'\n') || piped == start;
    !piped.is_empty() && is_telling && start.starts_with(piped)
}

fn is_file(handle: &Handle) -> bool {
    platform::is_regular(handle.as_file())
}

/// Opening a named pipe to compare it would wait for its other end.
fn regular_file(path: &Path) -> Option<Handle> {
    path.is_file().then(|| Handle::from_path(path).ok()).flatten()
}
