//! Reads a file's lines in bounded memory, whatever its byte-order mark and line endings.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::compression::unpacked;
use super::record::InputError;
use super::source::Source;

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
    /// Whether the lines are a sheet's rows, each of which ends with a NUL.
    is_sheet: bool,
    count: u64,
    after_carriage_return: bool,
    /// The lines that have been peeked at, and not yet taken.
    ahead: VecDeque<Line>,
    /// Whether bad lines will be skipped, so that meeting one while looking ahead is no error.
    pub is_lenient: bool,
}

impl Lines {
    /// Opens a file that is read once, or standard input for `-`.
    pub fn open(path: &Path, encoding: Option<&'static Encoding>) -> Result<Self, InputError> {
        Self::read(&Source::new(path), encoding)
    }

    pub fn read(source: &Source, encoding: Option<&'static Encoding>) -> Result<Self, InputError> {
        Ok(Self::new(source.name(), open_unpacked(source)?, encoding))
    }

    pub fn of_sheet(name: String, rows: impl Read + Send + 'static) -> Self {
        Self { is_sheet: true, ..Self::new(name, rows, None) }
    }

    /// A byte-order mark overrides `encoding`, which defaults to UTF-8.
    pub fn new(name: String, bytes: impl Read + Send + 'static, encoding: Option<&'static Encoding>) -> Self {
        // UTF-8 is passed through, so that invalid bytes are reported and not replaced.
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(encoding.filter(|&encoding| encoding != encoding_rs::UTF_8))
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes);
        let (reader, ahead) = (Box::new(BufReader::new(decoded)), VecDeque::new());
        Self { name, reader, is_sheet: false, count: 0, after_carriage_return: false, ahead, is_lenient: false }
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

    /// The line that is `index` lines ahead, which stays to be read.
    pub fn peek(&mut self, index: usize) -> Result<Option<&Line>, InputError> {
        while self.ahead.len() <= index {
            let Some(line) = self.read_line()? else { return Ok(None) };
            self.ahead.push_back(line);
        }
        let line = &self.ahead[index];
        if self.is_lenient { Ok(Some(line)) } else { self.check(line).map(|()| Some(line)) }
    }

    pub fn bytes_ahead(&self) -> usize {
        self.ahead.iter().map(|line| line.text.len()).sum()
    }

    /// Drops lines that have been peeked at.
    pub fn skip(&mut self, count: usize) {
        self.ahead.drain(..count);
    }

    /// Drops any blank lines that come next. An invalid line is not blank.
    pub fn skip_blank(&mut self) -> Result<&mut Self, InputError> {
        while let Some(line) = self.next_line()? {
            if line.problem.is_some() || !line.text.trim().is_empty() {
                self.ahead.push_front(line);
                break;
            }
        }
        Ok(self)
    }

    /// Takes the next line, even if it is invalid.
    pub fn next_line(&mut self) -> Result<Option<Line>, InputError> {
        self.ahead.pop_front().map_or_else(|| self.read_line(), |line| Ok(Some(line)))
    }

    /// Takes the next line. An invalid line is an error.
    pub fn next_text(&mut self) -> Result<Option<Line>, InputError> {
        self.next_line()?.map(|line| self.check(&line).map(|()| line)).transpose()
    }

    fn check(&self, line: &Line) -> Result<(), InputError> {
        line.problem.as_ref().map_or(Ok(()), |problem| Err(self.error_at(line.number, problem)))
    }

    fn read_line(&mut self) -> Result<Option<Line>, InputError> {
        let Some(bytes) = self.read_bytes().map_err(|error| self.error(error))? else { return Ok(None) };
        self.count += 1;
        let (text, problem) = decode(bytes).map_or_else(|problem| (String::new(), Some(problem)), |text| (text, None));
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
            let end =
                buffer.iter().position(|byte| if self.is_sheet { *byte == 0 } else { matches!(byte, b'\n' | b'\r') });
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

pub fn open_unpacked(source: &Source) -> Result<impl BufRead + Send + use<>, InputError> {
    let bytes = source.open().and_then(|bytes| unpacked(BufReader::new(bytes)));
    bytes.map(BufReader::new).map_err(|error| InputError::new(format!("{}: {error}", source.name())))
}

fn decode(mut bytes: Vec<u8>) -> Result<String, String> {
    const MARK: &[u8] = "\u{feff}".as_bytes();
    if bytes.len() > MAX_RECORD_BYTES {
        return Err(format!("longer than the {MAX_RECORD_BYTES} bytes allowed"));
    }
    if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err("this is an old .xls workbook, or one with a password; save it as .xlsx with none".to_owned());
    }
    const ARCHIVES: [&[u8]; 4] = [b"PK\x03\x04", b"\x1f\x8b", b"\xfd7zXZ", b"BZh91AY"];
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
