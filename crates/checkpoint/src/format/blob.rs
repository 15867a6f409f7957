//! A blob is one file's bytes, on disk or inside an archive.

use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::io::{BufRead, BufReader, Read, Take};
use std::path::Path;
use std::sync::Arc;

use platform::text_file;
use serde::de::{DeserializeOwned, Deserializer};

use super::error::{CheckpointError, Parsed, Result};
use super::handle::Handle;

/// The size limit for configs and indexes. A tokenizer's limit depends on the model.
const MAX_SETTINGS_BYTES: u64 = 8 << 20;

/// Reads a blob, with positions relative to its start.
pub type BlobReader = Take<sync_file::SyncFile>;

#[derive(Debug, Clone)]
pub struct Blob {
    /// Identifies the blob. An archive's member is named as if the archive were a folder.
    pub path: Arc<Path>,
    pub length: u64,
    container: Arc<Handle>,
    start: u64,
}

/// Two blobs hash alike if they are the same part of the same version of a file.
impl Hash for Blob {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.container.version, self.start, self.length).hash(state);
    }
}

impl Blob {
    pub(crate) fn on_disk(path: &Path, file: Arc<Handle>) -> Self {
        Self { path: path.into(), length: file.version.length, container: file, start: 0 }
    }

    /// A range of this blob, under a name of its own.
    pub(crate) fn part(&self, path: &Path, start: u64, length: u64) -> Self {
        Self { path: path.into(), length, container: Arc::clone(&self.container), start: self.start + start }
    }

    pub(crate) fn close(&mut self) {
        self.container = Arc::new(self.container.closed());
    }

    pub fn error(&self, problem: impl Display) -> CheckpointError {
        CheckpointError::new(&self.path, problem)
    }

    pub(crate) fn cut_off(&self, needed: u64) -> CheckpointError {
        self.error(format!("cut off: it has {} of {needed} bytes; download or copy it again", self.length))
    }

    /// Opens the blob. The result of any read must go through [`Self::checked`].
    pub(crate) fn open(&self) -> Result<BlobReader> {
        Ok(self.container.cursor(self.start).map_err(|error| self.error(error))?.take(self.length))
    }

    /// Adds the file's name to a read's error. If the file has changed, that is reported instead of any outcome.
    pub(crate) fn checked<T>(&self, input: &BlobReader, outcome: Parsed<T>) -> Result<T> {
        self.container.check(input.get_ref()).and(outcome).map_err(|error| self.error(error))
    }

    /// Fails if the file is still being written.
    pub(crate) fn check_written(&self) -> Result<()> {
        self.container.wait_for_writer();
        self.parse(|_| Ok(()))
    }

    pub(crate) fn parse<T>(&self, parser: impl FnOnce(BufReader<&mut BlobReader>) -> Parsed<T>) -> Result<T> {
        let mut input = self.open()?;
        let outcome = parser(BufReader::new(&mut input));
        self.checked(&input, outcome)
    }

    pub fn hash_contents(&self, state: &mut impl Hasher) -> Result<()> {
        self.parse(|mut input| {
            while let piece @ [_, ..] = input.fill_buf()? {
                state.write(piece);
                let length = piece.len();
                input.consume(length);
            }
            Ok(())
        })
    }

    /// The first `count` bytes, or all if there are fewer.
    pub fn head(&self, count: u64) -> Result<Vec<u8>> {
        self.parse(|input| {
            let mut bytes = Vec::with_capacity(count.min(self.length) as usize);
            input.take(count).read_to_end(&mut bytes)?;
            Ok(bytes)
        })
    }

    pub(crate) fn bytes(&self, most: u64) -> Result<Vec<u8>> {
        if self.length > most {
            return Err(self.error(format!(
                "has {} bytes, where this model allows {most}; use the file that was saved with the weights",
                self.length
            )));
        }
        self.head(self.length)
    }

    pub(crate) fn text(&self, most: u64) -> Result<String> {
        text_file::from_bytes(&self.bytes(most)?).map_err(|problem| self.error(problem))
    }

    pub(crate) fn settings_text(&self) -> Result<String> {
        self.text(MAX_SETTINGS_BYTES)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        self.deserialize(&mut serde_json::Deserializer::from_str(&self.settings_text()?))
    }

    pub(crate) fn deserialize<'de, T: DeserializeOwned>(&self, contents: impl Deserializer<'de>) -> Result<T> {
        serde_path_to_error::deserialize(contents)
            .map_err(|error| self.error(format!("not valid ({error}); correct it, or download it again")))
    }
}
