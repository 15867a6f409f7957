//! A temporary file that has no name, and that several readers can go through, each at its own pace.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use parking_lot::Mutex;

/// A clone has the same bytes, and reads on from the same position.
#[derive(Clone)]
pub struct Spool {
    file: Arc<Mutex<File>>,
    position: u64,
}

impl Spool {
    pub fn new(file: File) -> Self {
        Self { file: Arc::new(Mutex::new(file)), position: 0 }
    }

    pub fn copy_of(mut bytes: impl Read) -> io::Result<Self> {
        let mut file = temporary_file()?;
        io::copy(&mut bytes, &mut file).map(|_| Self::new(file))
    }

    /// Returns a reader of those bytes.
    pub fn append(&self, bytes: &[u8]) -> io::Result<Self> {
        let mut file = self.file.lock();
        let position = file.seek(SeekFrom::End(0))?;
        file.write_all(bytes).map(|()| Self { file: Arc::clone(&self.file), position })
    }
}

pub fn temporary_file() -> io::Result<File> {
    tempfile::tempfile().map_err(|error| {
        io::Error::new(error.kind(), format!("cannot make a file in {}: {error}", std::env::temp_dir().display()))
    })
}

impl Read for Spool {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.position))?;
        file.read(buffer).inspect(|&count| self.position += count as u64)
    }
}

impl Seek for Spool {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.position))?;
        file.seek(to).inspect(|&position| self.position = position)
    }
}
