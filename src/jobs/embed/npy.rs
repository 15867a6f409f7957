//! Writes NumPy's `.npy` format, version 1.0, one vector at a time.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};

/// The magic string and the version.
const START: &[u8] = b"\x93NUMPY\x01\x00";
/// The header is padded to this, which leaves room for any shape and aligns the data as the format asks.
const HEADER_BYTES: usize = 128;

pub struct Npy {
    out: BufWriter<File>,
    name: String,
    /// The shape of one vector.
    shape: Vec<usize>,
    pub vectors: usize,
}

impl Npy {
    /// `file` must be empty.
    pub fn new(file: File, name: String, shape: Vec<usize>) -> io::Result<Self> {
        let mut npy = Self { out: BufWriter::new(file), name, shape, vectors: 0 };
        npy.commit().map(|()| npy)
    }

    /// `bytes` are little-endian f32.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.vectors += 1;
        self.out.write_all(bytes).map_err(|error| self.named(&error))
    }

    /// Makes the file a whole array of the vectors so far.
    pub fn commit(&mut self) -> io::Result<()> {
        let sizes = Vec::from_iter([&self.vectors].into_iter().chain(&self.shape).map(usize::to_string));
        let fields = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}), }}", sizes.join(", "));
        let length = HEADER_BYTES - START.len() - size_of::<u16>();
        let header = [START, &(length as u16).to_le_bytes(), format!("{fields:0$}\n", length - 1).as_bytes()].concat();
        let written = self.out.rewind().and_then(|()| self.out.write_all(&header));
        written.and_then(|()| self.out.seek(SeekFrom::End(0))).map(drop).map_err(|error| self.named(&error))
    }

    fn named(&self, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.name))
    }
}
