//! Lists the files of a tar archive, with their offsets.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

use super::error::{ParseError, Parsed, damaged};

/// The total size of headers is capped, because `tar` reads a long name or an extended header whole at any size.
const MAX_HEADER_BYTES: usize = 16 << 20;

pub struct Member {
    pub name: String,
    pub start: u64,
    pub length: u64,
}

/// A reader that enforces [`MAX_HEADER_BYTES`]. Contents do not count, because they are skipped by seeking.
struct Headers<'a, R> {
    input: R,
    bytes_left: usize,
    ran_out: &'a Cell<bool>,
}

impl<R: Read> Read for Headers<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.ran_out.set(count == 0 && !buffer.is_empty());
        self.bytes_left = self.bytes_left.checked_sub(count).ok_or_else(|| io::Error::other("oversized headers"))?;
        Ok(count)
    }
}

impl<R: Seek> Seek for Headers<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.input.seek(to).inspect_err(|_| self.ran_out.set(true))
    }
}

/// Lists regular files only; links are never followed.
pub fn members(input: impl Read + Seek, most: usize) -> Parsed<Vec<Member>> {
    let ran_out = Cell::new(false);
    let explain = |error: io::Error| if ran_out.get() { ParseError::CutOff } else { damaged(error) };
    let mut archive = tar::Archive::new(Headers { input, bytes_left: MAX_HEADER_BYTES, ran_out: &ran_out });
    let mut members = Vec::new();
    for entry in archive.entries_with_seek().map_err(explain)? {
        let entry = entry.map_err(explain)?;
        if members.len() == most {
            return Err(ParseError::Refused(format!(
                "holds more than {most} files; unpack the model's folder from it"
            )));
        }
        if entry.header().entry_type().is_file() {
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            members.push(Member { name, start: entry.raw_file_position(), length: entry.size() });
        }
    }
    Ok(members)
}
