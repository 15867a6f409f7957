//! Reads back the start of a file that may hold an earlier run's rows.

use std::io::{self, BufRead, Read};

use super::compression::unpacked;
use super::json_lines;
use super::lines::MAX_RECORD_BYTES;

/// This holds a record with its figures.
const MAX_TEXT_BYTES: usize = 2 * MAX_RECORD_BYTES;
/// This holds any header, and bounds the number of cells in a table's row.
const MAX_TABLE_BYTES: usize = 512 * 1024;

/// The first bytes of a file's text, unpacked and with no byte-order mark.
pub struct Written(Vec<u8>);

impl Written {
    /// Also returns any error in reading. The text that came before it is kept.
    pub fn read(file: impl BufRead + Send + 'static) -> (Self, io::Result<()>) {
        let mut text = Vec::new();
        let outcome = unpacked(file).and_then(|file| file.take(MAX_TEXT_BYTES as u64).read_to_end(&mut text));
        let mark = "\u{feff}".as_bytes();
        text.drain(..if text.starts_with(mark) { mark.len() } else { 0 });
        (Self(text), outcome.map(drop))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether its first column has this name, and is not its only one.
    pub fn begins_with_column(&self, name: &str) -> bool {
        let openings = [format!("{name},"), format!("{name}\t"), format!("{{\"{name}\":")];
        openings.iter().any(|opening| self.0.starts_with(opening.as_bytes()))
    }

    /// A table's header, or the names in the first line of JSON Lines.
    pub fn names(&self) -> Vec<String> {
        match self.table() {
            Some(mut table) => table.headers().into_iter().flatten().map(str::to_owned).collect(),
            None => self.rows().take(1).flatten().map(|(name, _)| name).collect(),
        }
    }

    /// Each row's cells, with their names.
    pub fn rows(&self) -> Box<dyn Iterator<Item = Vec<(String, String)>> + '_> {
        if let Some(table) = self.table() {
            let (names, rows) = (self.names(), table.into_records().map_while(Result::ok));
            return Box::new(rows.map(move |row| names.iter().cloned().zip(row.iter().map(str::to_owned)).collect()));
        }
        let lines = whole_lines(&self.0).split(|&byte| byte == b'\n');
        let objects = lines.map_while(|line| json_lines::members(str::from_utf8(line).ok()?).ok());
        Box::new(
            objects
                .map(|(names, cells)| names.into_iter().zip(cells.iter().map(|cell| cell.text().to_owned())).collect()),
        )
    }

    fn table(&self) -> Option<csv::Reader<&[u8]>> {
        let delimiter = *self.0.iter().find(|byte| b"{,\t".contains(byte)).filter(|&&byte| byte != b'{')?;
        let text = whole_lines(&self.0[..self.0.len().min(MAX_TABLE_BYTES)]);
        Some(csv::ReaderBuilder::new().delimiter(delimiter).from_reader(text))
    }
}

fn whole_lines(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1)]
}
