//! Reads a file's lines in bounded memory, whatever its byte-order mark and line endings.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::compression::unpacked;
use super::{InputError, Source};

pub const MAX_RECORD_BYTES: usize = 2 << 20;

pub struct Line {
    /// The line's number, from 1.
    pub number: u64,
    pub text: String,
    /// Why the line could not be read, in which case `text` is empty.
    pub problem: Option<String>,
}

pub struct Lines {
    name: String,
    reader: Box<dyn BufRead + Send>,
    count: u64,
    after_carriage_return: bool,
    unread: VecDeque<Line>,
    /// Whether bad lines will be skipped, so that meeting one while looking ahead is no error.
    pub is_lenient: bool,
}

impl Lines {
    /// Opens a file that is read once, or standard input for `-`.
    pub fn open(path: &Path, encoding: Option<&'static Encoding>) -> Result<Self, InputError> {
        Self::read(&Source::new(path), encoding)
    }

    /// A byte-order mark overrides `encoding`, which defaults to UTF-8.
    pub fn read(source: &Source, encoding: Option<&'static Encoding>) -> Result<Self, InputError> {
        let (name, source) = (source.name(), source.open().and_then(|bytes| unpacked(BufReader::new(bytes))));
        let source = source.map_err(|error| InputError::new(format!("{name}: {error}")))?;
        // UTF-8 is passed through, so that invalid bytes are reported and not replaced.
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(encoding.filter(|&encoding| encoding != encoding_rs::UTF_8))
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source);
        let reader = Box::new(BufReader::new(decoded));
        Ok(Self { name, reader, count: 0, after_carriage_return: false, unread: VecDeque::new(), is_lenient: false })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn error(&self, problem: impl Display) -> InputError {
        InputError::new(format!("{}: {problem}", self.name))
    }

    pub fn error_at(&self, line: u64, problem: impl Display) -> InputError {
        InputError { message: format!("{}, line {line}: {problem}", self.name), can_skip: true }
    }

    pub fn unread(&mut self, lines: impl DoubleEndedIterator<Item = Line>) {
        lines.rev().for_each(|line| self.unread.push_front(line));
    }

    /// Reads the next line. An invalid line is an error.
    pub fn next_text(&mut self) -> Result<Option<Line>, InputError> {
        self.next_line().and_then(|line| self.reject_invalid(line))
    }

    /// Reads a line that may be put back.
    pub fn look_ahead(&mut self) -> Result<Option<Line>, InputError> {
        if self.is_lenient { self.next_line() } else { self.next_text() }
    }

    /// Like [`Self::next_text`], but skips blank lines.
    pub fn next_nonblank(&mut self) -> Result<Option<Line>, InputError> {
        self.next_nonblank_or_invalid().and_then(|line| self.reject_invalid(line))
    }

    pub fn next_nonblank_or_invalid(&mut self) -> Result<Option<Line>, InputError> {
        loop {
            match self.next_line()? {
                Some(line) if line.problem.is_none() && line.text.trim().is_empty() => {}
                line => return Ok(line),
            }
        }
    }

    fn reject_invalid(&self, line: Option<Line>) -> Result<Option<Line>, InputError> {
        match line {
            Some(Line { number, problem: Some(problem), .. }) => Err(self.error_at(number, problem)),
            line => Ok(line),
        }
    }

    fn next_line(&mut self) -> Result<Option<Line>, InputError> {
        if let Some(line) = self.unread.pop_front() {
            return Ok(Some(line));
        }
        let Some(bytes) = self.read_bytes().map_err(|error| self.error(error))? else {
            return Ok(None);
        };
        self.count += 1;
        let (text, problem) = match decode(bytes) {
            Ok(text) => (text, None),
            Err(problem) => (String::new(), Some(problem)),
        };
        Ok(Some(Line { number: self.count, text, problem }))
    }

    /// Reads one line. An overlong line is truncated to one byte over the limit.
    fn read_bytes(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        loop {
            let buffer = self.reader.fill_buf()?;
            let Some(&first) = buffer.first() else { return Ok((!line.is_empty()).then_some(line)) };
            if std::mem::take(&mut self.after_carriage_return) && first == b'\n' {
                self.reader.consume(1);
                continue;
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let piece = &buffer[..end.unwrap_or(buffer.len())];
            line.extend_from_slice(&piece[..piece.len().min(MAX_RECORD_BYTES + 1 - line.len())]);
            self.after_carriage_return = end.is_some_and(|end| buffer[end] == b'\r');
            let used = piece.len() + usize::from(end.is_some());
            self.reader.consume(used);
            if end.is_some() {
                return Ok(Some(line));
            }
        }
    }
}

fn decode(mut bytes: Vec<u8>) -> Result<String, String> {
    const MARK: &[u8] = "\u{feff}".as_bytes();
    if bytes.len() > MAX_RECORD_BYTES {
        return Err(format!("longer than the {MAX_RECORD_BYTES} bytes allowed"));
    }
    const ARCHIVES: [&[u8]; 5] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"\xfd7zXZ", b"BZh91AY"];
    if ARCHIVES.iter().any(|magic| bytes.starts_with(magic)) {
        return Err("this is a workbook or an archive; save or unpack it as CSV or text".to_owned());
    }
    if bytes.contains(&0) {
        return Err(
            "it holds a NUL, so it is not text; if it is UTF-16, add --encoding utf-16le or utf-16be".to_owned()
        );
    }
    // Concatenated files have byte-order marks in the middle.
    let marks = bytes.chunks(MARK.len()).take_while(|&chunk| chunk == MARK).count();
    bytes.drain(..marks * MARK.len());
    String::from_utf8(bytes).map_err(|_| {
        "not UTF-8; save the file as UTF-8, or name its encoding, as in --encoding windows-1252".to_owned()
    })
}

pub fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a name such as windows-1252, utf-16le or shift_jis")
}
