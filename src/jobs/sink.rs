//! Buffers a run's results, compresses them if asked, and names the output in each error.

use std::io::{self, Write};

use super::records::Compression;

/// The most text that is buffered, and so the most in one compressed frame.
pub const MAX_FRAME_BYTES: usize = 512 * 1024;

/// Each commit ends a compressed frame. Both gzip and zstd read a run of frames as one text, so the output is a whole
/// file after each commit, and can be cut there and added to.
pub struct Sink {
    name: String,
    out: Box<dyn Write>,
    compression: Option<Compression>,
    text: Vec<u8>,
    /// A compressed file with no frame is not valid, so the first one is written even with no text.
    is_empty: bool,
}

impl Sink {
    pub fn new(name: String, out: Box<dyn Write>, compression: Option<Compression>, is_empty: bool) -> Self {
        Self { name, out, compression, text: Vec::new(), is_empty }
    }

    pub fn commit(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.is_empty) && self.text.is_empty() {
            return Ok(());
        }
        let written = match self.compression {
            Some(compression) => compression.frame(&self.text).and_then(|frame| self.out.write_all(&frame)),
            None => self.out.write_all(&self.text),
        };
        // Part of a failed write may have got through, so it is never tried again.
        self.text.clear();
        let flushed = written.and_then(|()| self.out.flush());
        flushed.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.name)))
    }

    /// Plain results are shown at once. Compressed ones wait, so that their frames are not tiny.
    pub fn commit_unless_compressed(&mut self) -> io::Result<()> {
        if self.compression.is_none() { self.commit() } else { Ok(()) }
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.text.len() == MAX_FRAME_BYTES {
            self.commit()?;
        }
        self.text.write(&bytes[..bytes.len().min(MAX_FRAME_BYTES - self.text.len())])
    }

    /// This does nothing, because only a commit may end a frame.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
