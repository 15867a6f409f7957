//! Writes a workbook's sheets to a temporary file, as rows of quoted cells between tabs. A NUL ends each row, so that
//! a row has the number that the spreadsheet shows even if a cell has several lines.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};

use crate::jobs::records::lines::MAX_RECORD_BYTES;
use crate::jobs::records::record::MAX_COLUMNS;
use crate::jobs::records::spool::{Spool, temporary_file};

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T> = std::result::Result<T, Error>;

/// The limit on a workbook's parts together, and on its cells once every shared or repeated one is written out.
pub const MAX_UNPACKED_BYTES: u64 = 512 << 20;
const MAX_ROWS: u64 = 1 << 24;

pub fn too_large() -> Error {
    format!("this workbook unpacks to more than the {} MiB allowed; save it as CSV", MAX_UNPACKED_BYTES >> 20).into()
}

/// Some libraries write a formula without its value. Rows count from 0.
pub fn uncalculated(sheet: &str, row: u64) -> Error {
    let (name, row) = (sheet.escape_debug().to_string(), row + 1);
    format!("row {row} of the sheet \"{name:.40}\" has a formula with no saved value; open the workbook in a spreadsheet and save it").into()
}

pub struct Sheet {
    pub name: String,
    /// The number of columns up to the last that has a cell.
    pub width: usize,
    pub rows: std::io::Take<Spool>,
}

impl Sheet {
    pub fn is_named(&self, wanted: &str) -> bool {
        is_same_name(&self.name, wanted)
    }
}

fn is_same_name(name: &str, wanted: &str) -> bool {
    name.trim().to_lowercase() == wanted.trim().to_lowercase()
}

pub struct SheetWriter<'a> {
    wanted: Option<&'a str>,
    out: BufWriter<File>,
    bytes: u64,
    /// The names of all sheets so far.
    names: Vec<String>,
    /// For each sheet that is written, its name, its width and its first byte.
    written: Vec<(String, usize, u64)>,
    /// How many of this sheet's rows have been written.
    rows: u64,
    /// The next row, and the number of its cells so far.
    row: String,
    columns: usize,
}

impl<'a> SheetWriter<'a> {
    pub fn new(wanted: Option<&'a str>) -> Result<Self> {
        let (out, (names, written, row)) = (BufWriter::new(temporary_file()?), Default::default());
        Ok(Self { wanted, out, bytes: 0, names, written, rows: 0, row, columns: 0 })
    }

    /// Begins the next sheet, and says whether its cells are wanted.
    pub fn begin(&mut self, name: &str, is_visible: bool) -> bool {
        self.names.push(name.to_owned());
        let is_it = |wanted: &str| is_same_name(name, wanted) || wanted.parse() == Ok(self.names.len());
        let is_wanted = self.wanted.map_or(is_visible, is_it);
        self.written.extend(is_wanted.then(|| (name.to_owned(), 0, self.bytes)));
        self.rows = 0;
        is_wanted
    }

    /// Adds a cell to the next row. Columns count from 0.
    pub fn cell(&mut self, column: usize, text: &str) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        if !(self.columns..MAX_COLUMNS).contains(&column) {
            return Err(format!("a sheet has cells out of order, or more than {MAX_COLUMNS} columns").into());
        }
        self.row.extend(std::iter::repeat_n('\t', column - self.columns.saturating_sub(1)));
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\0', "\u{fffd}").replace('"', "\"\"");
        self.row.extend(["\"", &text, "\""]);
        self.columns = column + 1;
        if self.row.len() > MAX_RECORD_BYTES {
            return Err(format!("a row is longer than the {MAX_RECORD_BYTES} bytes allowed").into());
        }
        Ok(())
    }

    /// Writes the cells so far as `count` rows, the first of which is row `index` from 0.
    pub fn end_row(&mut self, index: u64, count: u64) -> Result<()> {
        let (row, columns) = (std::mem::take(&mut self.row), std::mem::take(&mut self.columns));
        let Some((_, width, _)) = self.written.last_mut().filter(|_| columns > 0) else { return Ok(()) };
        if index < self.rows || index.saturating_add(count) > MAX_ROWS {
            return Err(format!("a sheet has rows out of order, or more than {MAX_ROWS} rows").into());
        }
        let empty_rows = index - std::mem::replace(&mut self.rows, index + count);
        (*width, self.bytes) = (columns.max(*width), self.bytes + empty_rows + count * (row.len() as u64 + 1));
        if self.bytes > MAX_UNPACKED_BYTES {
            return Err(too_large());
        }
        for row in (0..empty_rows).map(|_| "").chain((0..count).map(|_| &*row)) {
            write!(self.out, "{row}\0")?;
        }
        Ok(())
    }

    /// Returns the names of all sheets, and the sheets that were wanted.
    pub fn finish(self) -> Result<(Vec<String>, Vec<Sheet>)> {
        let (mut spool, mut sheets, mut end) = (Spool::new(self.out.into_inner()?), Vec::new(), self.bytes);
        for (name, width, start) in self.written.into_iter().rev() {
            spool.seek(SeekFrom::Start(start))?;
            sheets.push(Sheet { name, width, rows: spool.clone().take(std::mem::replace(&mut end, start) - start) });
        }
        sheets.reverse();
        Ok((self.names, sheets))
    }
}
