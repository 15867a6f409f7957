//! One file's bytes, whether it lies in a folder or inside an archive.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom, Take};
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::error::{CheckpointError, Parsed, Result};
use crate::text_file;

/// For settings and indexes. A tokenizer's limit depends on the model.
const MAX_SETTINGS_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Blob {
    /// What messages call it. An archive's member is named as if the archive were a folder.
    pub path: Arc<Path>,
    pub length: u64,
    container: Arc<Path>,
    start: u64,
}

impl Blob {
    pub fn on_disk(path: &Path, length: u64) -> Self {
        Self { path: path.into(), length, container: path.into(), start: 0 }
    }

    /// A range of this blob, under a name of its own.
    pub fn part(&self, path: &Path, start: u64, length: u64) -> Self {
        Self { path: path.into(), length, container: Arc::clone(&self.container), start: self.start + start }
    }

    pub fn error(&self, problem: impl Display) -> CheckpointError {
        CheckpointError::new(&self.path, problem)
    }

    pub fn cut_off(&self, needed: u64) -> CheckpointError {
        self.error(format!("cut off: it has {} of {needed} bytes; download or copy it again", self.length))
    }

    /// Positions count from the blob's own start.
    pub fn open(&self) -> Result<Take<File>> {
        let opened = File::open(&self.container).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.start))?;
            Ok(file.take(self.length))
        });
        opened.map_err(|error| self.error(format!("cannot be read: {error}")))
    }

    /// Runs a parser, and puts this file's name on its fault.
    pub fn parse<T>(&self, parser: impl FnOnce(BufReader<Take<File>>) -> Parsed<T>) -> Result<T> {
        parser(BufReader::new(self.open()?)).map_err(|fault| self.error(fault))
    }

    /// The first `count` bytes, or all if there are fewer.
    pub fn head(&self, count: u64) -> Result<Vec<u8>> {
        self.parse(|input| {
            let mut bytes = Vec::with_capacity(count.min(self.length) as usize);
            input.take(count).read_to_end(&mut bytes)?;
            Ok(bytes)
        })
    }

    pub fn bytes(&self, most: u64) -> Result<Vec<u8>> {
        if self.length > most {
            return Err(self.error(format!(
                "has {} bytes, where this model allows {most}; use the file that was saved with the weights",
                self.length
            )));
        }
        self.head(self.length)
    }

    pub fn text(&self, most: u64) -> Result<String> {
        text_file::from_bytes(&self.bytes(most)?).map_err(|problem| self.error(problem))
    }

    pub fn settings_text(&self) -> Result<String> {
        self.text(MAX_SETTINGS_BYTES)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&self.settings_text()?))
            .map_err(|error| self.error(format!("not valid ({error}); correct it, or download it again")))
    }
}
