//! An input's bytes. One that is cut or rewritten during a run gives an error, and not an early end.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use same_file::Handle;
use twox_hash::XxHash3_64;

use super::spool::Spool;

/// A file, a pipe, or standard input for `-`. Each reading must begin with all the bytes of the first whole one.
#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    first_reading: Arc<OnceLock<Reading>>,
    /// All that a pipe held, if it has been kept.
    copy: Arc<OnceLock<Spool>>,
}

#[derive(Clone, Copy)]
struct Reading {
    length: u64,
    hash: u64,
}

impl Source {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), first_reading: Arc::default(), copy: Arc::default() }
    }

    pub fn is_stdin(&self) -> bool {
        self.path == *"-"
    }

    /// Whether it can be read twice, unlike standard input and pipes.
    pub fn is_rereadable(&self) -> bool {
        self.copy.get().is_some() || !self.is_stdin() && self.path.is_file()
    }

    /// Reads a pipe to its end into a temporary file, so that it can be read twice.
    pub fn keep(&self) -> io::Result<()> {
        if !self.is_rereadable() {
            let copy = Spool::copy_of(self.open()?)?;
            self.copy.get_or_init(|| copy);
        }
        Ok(())
    }

    pub fn name(&self) -> String {
        if self.is_stdin() { "standard input".to_owned() } else { self.path.display().to_string() }
    }

    pub(super) fn open(&self) -> io::Result<impl Read + Send + use<>> {
        let (reader, file): (Box<dyn Read + Send>, _) = if let Some(copy) = self.copy.get() {
            (Box::new(copy.clone()), None)
        } else if self.is_stdin() {
            (Box::new(io::stdin()), Handle::stdin().and_then(|stdin| stdin.as_file().try_clone()).ok())
        } else {
            let file = platform::open(&self.path)?;
            (Box::new(file.try_clone()?), Some(file))
        };
        let file = file.filter(platform::is_regular).and_then(|file| Some((file.metadata().ok()?.len(), file)));
        Ok(Watched { reader, file, first_reading: Arc::clone(&self.first_reading), length: 0, hash: XxHash3_64::new() })
    }
}

struct Watched {
    reader: Box<dyn Read + Send>,
    /// A regular file's length when it was opened, and the file.
    file: Option<(u64, File)>,
    first_reading: Arc<OnceLock<Reading>>,
    length: u64,
    hash: XxHash3_64,
}

impl Watched {
    fn has_shrunk(&self) -> io::Result<bool> {
        let Some((opened_length, file)) = &self.file else { return Ok(false) };
        let about = file.metadata()?;
        // A file under /proc has bytes, and yet a length of 0.
        Ok(*opened_length > 0 && about.len() < self.length.max(*opened_length))
    }
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let unmatched = self.first_reading.get().copied().filter(|first| first.length > self.length);
        let room = unmatched.map_or(u64::MAX, |first| first.length - self.length).min(buffer.len() as u64) as usize;
        let count = self.reader.read(&mut buffer[..room])?;
        self.hash.write(&buffer[..count]);
        self.length += count as u64;
        if count == 0 && room > 0 {
            if unmatched.is_some() || self.has_shrunk()? {
                return Err(io::Error::other("it became shorter during the run, so the results are incomplete"));
            }
            self.first_reading.get_or_init(|| Reading { length: self.length, hash: self.hash.finish() });
        } else if unmatched.is_some_and(|first| first.length == self.length && first.hash != self.hash.finish()) {
            return Err(io::Error::other("it was rewritten during the run, so the results may mix two versions"));
        }
        Ok(count)
    }
}
