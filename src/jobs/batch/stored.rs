//! Reads back a file of results, which an interruption may have cut anywhere.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;

use crate::jobs::ResultsFile;
use crate::jobs::records::Compression;
use crate::jobs::sink::MAX_FRAME_BYTES;

pub const LINE_START: &str = r#"{"id":"batch_req_"#;
const SUCCESS_END: &[u8] = b",\"error\":null}\n";
/// A result may be too large to hold, so only this much of its start and of its end is kept.
const START_BYTES: usize = 64 * 1024;
const END_BYTES: usize = 512;

/// The two ends of a line of the file.
#[derive(Default)]
pub struct StoredLine {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

impl StoredLine {
    /// Reads on to the end of the line or of the text. After an error, it holds what came before.
    pub fn read(&mut self, reader: &mut impl BufRead) -> io::Result<()> {
        while !self.end.ends_with(b"\n") {
            let Some(piece) = reader.fill_buf()?.split_inclusive(|&byte| byte == b'\n').next() else { break };
            self.start.extend_from_slice(&piece[..piece.len().min(START_BYTES - self.start.len())]);
            self.end.extend_from_slice(piece);
            self.end.drain(..self.end.len().saturating_sub(END_BYTES));
            let used = piece.len();
            reader.consume(used);
        }
        Ok(())
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.start.starts_with(format!("{LINE_START}{id}\"").as_bytes())
    }

    pub fn is_success(&self) -> bool {
        self.end.ends_with(SUCCESS_END)
    }
}

pub fn text(file: &ResultsFile, range: Range<u64>, compression: Option<Compression>) -> io::Result<Box<dyn BufRead>> {
    Ok(match compression.filter(|_| !range.is_empty()) {
        Some(compression) => Box::new(BufReader::new(compression.all_frames(file.read(range)?)?)),
        None => Box::new(file.read(range)?),
    })
}

/// The length of the longest start of the file that ends with a whole line and, if it is compressed, a whole frame.
pub fn whole_bytes(file: &ResultsFile, compression: Option<Compression>) -> io::Result<u64> {
    let length = file.length()?;
    let Some(compression) = compression else { return end_of_last(file, |byte| byte == b'\n') };
    let (mut reader, mut whole, mut last_byte) = (file.read(0..length)?, 0, b'\n');
    let mut buffer = vec![0; START_BYTES];
    while !reader.fill_buf()?.is_empty() {
        let mut frame = compression.one_frame(&mut reader)?;
        loop {
            match frame.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => last_byte = buffer[count - 1],
                Err(_) => return Ok(whole),
            }
        }
        drop(frame);
        if last_byte == b'\n' {
            whole = length - reader.get_ref().limit() - reader.buffer().len() as u64;
        }
    }
    Ok(whole)
}

/// The position after the file's last byte that passes the test, or 0.
fn end_of_last(file: &ResultsFile, is_wanted: impl Fn(u8) -> bool) -> io::Result<u64> {
    let (mut end, mut piece) = (file.length()?, Vec::new());
    while end > 0 {
        let start = end.saturating_sub(START_BYTES as u64);
        piece.clear();
        file.read(start..end)?.read_to_end(&mut piece)?;
        if let Some(index) = piece.iter().rposition(|&byte| is_wanted(byte)) {
            return Ok(start + index as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// The first line after the `whole` bytes, if they are followed only by what an interrupted write leaves: the start of a
/// result or of a frame of results, and then any zeros from a power cut.
pub fn torn_result(file: &ResultsFile, whole: u64, compression: Option<Compression>) -> io::Result<Option<StoredLine>> {
    let end = end_of_last(file, |byte| byte != 0)?;
    if end <= whole {
        return Ok((whole > 0 || file.length()? == 0).then(StoredLine::default));
    }
    let (mut text, mut stored) = (text(file, whole..end, compression)?, StoredLine::default());
    let first_line = stored.read(&mut text);
    let mut rest = text.take(MAX_FRAME_BYTES as u64 + 1);
    let outcome = first_line.and_then(|()| io::copy(&mut rest, &mut io::sink()));
    let is_cut_short = outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::UnexpectedEof);
    // Many results in one damaged frame were compressed by another program, and may be worth saving.
    let holds_little = rest.limit() > 0;
    let begins_as_result = stored.start.iter().zip(LINE_START.as_bytes()).all(|(stored, expected)| stored == expected);
    Ok((is_cut_short && holds_little && begins_as_result).then_some(stored))
}
