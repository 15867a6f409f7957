//! Detects a file's format, and reads its records.

use std::io::BufRead;
use std::path::Path;

use encoding_rs::Encoding;

use super::columns::{Places, WantedColumns};
use super::compression::Compression;
use super::header::{DELIMITERS, MAX_HEADER_ROWS, Search, names_the_text};
use super::json_lines;
use super::lines::{Line, Lines, MAX_RECORD_BYTES, open_unpacked};
use super::record::{Cell, Doubt, InputError, Record};
use super::source::Source;
use super::table::Table;
use super::workbook::{self, Sheet};

/// How the line above a CSV's header starts, for Excel and from PowerShell's `Export-Csv`.
const TABLE_PREAMBLES: [&str; 2] = ["sep=", "#TYPE "];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Csv,
    Tsv,
    Jsonl,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        match &*Compression::of_name(path).1.extension()?.to_string_lossy().to_lowercase() {
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Split {
    Lines,
    Paragraphs,
    /// The file is one text.
    None,
}

/// How to read a file. Each field but the last is the flag of that name, and what is left out is detected.
#[derive(Clone, Default)]
pub struct InputOptions {
    pub format: Option<Format>,
    pub columns: WantedColumns,
    pub sheet: Option<String>,
    pub header_line: Option<u64>,
    pub split: Option<Split>,
    pub encoding: Option<&'static Encoding>,
    pub skip_bad_lines: bool,
    pub no_quoting: bool,
    pub no_trim: bool,
    /// Whether the texts are rows that the default rules join. They are then trimmed in every format.
    pub joins_rows: bool,
}

enum Reading {
    Text(Split),
    /// Plain text, assumed because no other format was detected. This many more lines may cast doubt on that.
    GuessedLines(usize),
    Table(Box<Table>),
    JsonLines,
}

impl Reading {
    fn is_plain(&self) -> bool {
        matches!(self, Self::Text(_) | Self::GuessedLines(_))
    }
}

pub struct Input {
    lines: Lines,
    reading: Reading,
    wanted: WantedColumns,
    trims: bool,
    /// The name of a workbook's sheet.
    sheet: Option<String>,
}

impl Input {
    pub fn open(source: &Source, options: &InputOptions) -> Result<Self, InputError> {
        let (name, mut bytes) = (source.name(), open_unpacked(source)?);
        let fault = |problem: &dyn std::fmt::Display| InputError::new(format!("{name}: {problem}"));
        if bytes.fill_buf().map_err(|error| fault(&error))?.starts_with(workbook::MAGIC) {
            let sheets = workbook::unpack(bytes, options.sheet.as_deref()).map_err(|problem| fault(&problem))?;
            return Self::of_workbook(&name, sheets, options);
        }
        if options.sheet.is_some() {
            return Err(fault(&"--sheet is for .xlsx and .ods workbooks"));
        }
        Self::new(Lines::new(name, bytes, options.encoding), Format::of(&source.path), source.is_rereadable(), options)
    }

    /// Reads the one sheet that has the wanted columns.
    fn of_workbook(name: &str, sheets: Vec<Sheet>, options: &InputOptions) -> Result<Self, InputError> {
        let (mut names, mut found, mut faults, are_several) = (Vec::new(), None, Vec::new(), sheets.len() > 1);
        for sheet in sheets {
            let mut lines = Lines::of_sheet(name.to_owned(), sheet.rows);
            let reading = options.find_table(&mut lines, MAX_HEADER_ROWS, false, Some(sheet.width));
            match reading.and_then(|reading| Self::reading(lines, reading, options)) {
                Ok(input) => found = Some(Self { sheet: Some(sheet.name.clone()), ..input }),
                Err(fault) => {
                    faults.push((sheet.name, fault));
                    continue;
                }
            }
            names.push(sheet.name);
        }
        let advice = |names: &[String]| format!("choose one of the sheets {} with --sheet", workbook::listed(names));
        let (others, mut faults): (Vec<_>, Vec<_>) = faults.into_iter().unzip();
        match found {
            Some(input) if names.len() == 1 => Ok(input),
            Some(_) => Err(InputError::new(format!("{name}: several sheets could be meant; {}", advice(&names)))),
            None if are_several => Err(InputError::new(format!("{}; or {}", faults.remove(0), advice(&others)))),
            None => Err(faults.remove(0)),
        }
    }

    fn new(mut lines: Lines, named: Option<Format>, is_file: bool, options: &InputOptions) -> Result<Self, InputError> {
        lines.is_lenient = options.skip_bad_lines;
        let mut reading = match options.format.or(named).or(options.split.map(|_| Format::Text)) {
            Some(Format::Text) => Reading::Text(options.split.unwrap_or(Split::Lines)),
            Some(Format::Jsonl) => Reading::JsonLines,
            Some(Format::Csv | Format::Tsv) => options.find_table(&mut lines, MAX_HEADER_ROWS, false, None)?,
            None if options.columns.by_number => options.find_table(&mut lines, 1, false, None)?,
            None => options.guess(&mut lines, is_file)?,
        };
        if let Reading::Table(table) = &mut reading {
            table.expects_single_lines = options.joins_rows || options.format.or(named) == Some(Format::Tsv);
        }
        Self::reading(lines, reading, options)
    }

    fn reading(lines: Lines, reading: Reading, options: &InputOptions) -> Result<Self, InputError> {
        if let Some(problem) = options.misfit(&reading) {
            return Err(lines.error(problem));
        }
        // JSON is written by programs, so the white space around a whole text is deliberate.
        let trims = !options.no_trim && (options.joins_rows || !matches!(reading, Reading::JsonLines));
        Ok(Self { lines, reading, wanted: options.columns.clone(), trims, sheet: None })
    }

    pub fn name(&self) -> &str {
        self.lines.name()
    }

    /// Describes how the file is being read, so that the user can spot a wrong guess.
    pub fn description(&self) -> String {
        match &self.reading {
            Reading::Text(Split::Lines) | Reading::GuessedLines(_) => "plain text, a text on each line".to_owned(),
            Reading::Text(Split::Paragraphs) => "plain text, a text in each paragraph".to_owned(),
            Reading::Text(Split::None) => "one text".to_owned(),
            Reading::Table(table) => match &self.sheet {
                Some(sheet) => format!("{}, in the sheet {sheet:?}", table.describe()),
                None => table.describe(),
            },
            Reading::JsonLines => "JSON Lines".to_owned(),
        }
    }

    pub fn has_columns(&self) -> bool {
        !self.reading.is_plain()
    }

    /// For a table, an empty record, which gives its columns even if it has no rows.
    pub fn blank(&self) -> Option<Record> {
        if let Reading::Table(table) = &self.reading { Some(table.blank()) } else { None }
    }

    pub fn next_record(&mut self) -> Result<Option<Record>, InputError> {
        let mut record = self.read()?;
        record.iter_mut().filter(|_| self.trims).for_each(Record::trim);
        Ok(record)
    }

    fn read(&mut self) -> Result<Option<Record>, InputError> {
        let lines = &mut self.lines;
        let next_line = |lines: &mut Lines| lines.skip_blank()?.next_text();
        match &mut self.reading {
            Reading::Table(table) => return table.next(lines),
            Reading::Text(split) => next_line(lines)?.map(|line| plain(line, lines, *split)),
            Reading::JsonLines => next_line(lines)?.map(|Line { number, text, .. }| {
                json_lines::parse(number, &text, &self.wanted).map_err(|problem| lines.error_at(number, problem))
            }),
            Reading::GuessedLines(in_doubt) => next_line(lines)?.map(|line| {
                let doubt = (*in_doubt > 0 && looks_like_a_row(&line.text)).then(|| {
                    if names_the_text(&line.text, &self.wanted) { Doubt::LikeAHeader } else { Doubt::LikeARow }
                });
                *in_doubt = in_doubt.saturating_sub(1);
                Ok(Record { doubt, ..plain(line, lines, Split::Lines)? })
            }),
        }
        .transpose()
    }
}

/// Reads every record of `bytes`. The first byte chooses the format and the options.
#[cfg(feature = "fuzzing")]
pub fn fuzz_table(bytes: &[u8]) {
    let Some((&choice, bytes)) = bytes.split_first() else { return };
    let named = [None, Some(Format::Csv), Some(Format::Text), Some(Format::Jsonl)][usize::from(choice & 3)];
    let [skip_bad_lines, no_quoting, is_tsv, has_paragraphs] = [4, 8, 16, 32].map(|bit| choice & bit != 0);
    let (format, split) = (is_tsv.then_some(Format::Tsv), has_paragraphs.then_some(Split::Paragraphs));
    let by_number = choice & 64 != 0;
    let columns =
        WantedColumns { texts: Vec::from_iter(by_number.then(|| "1".into())), by_number, ..Default::default() };
    let options = InputOptions { format, columns, split, skip_bad_lines, no_quoting, ..InputOptions::default() };
    let input = match bytes.starts_with(workbook::MAGIC).then(|| workbook::unpack(bytes, None)) {
        Some(Ok(sheets)) => Input::of_workbook("table", sheets, &options),
        _ => Input::new(Lines::new("table".into(), std::io::Cursor::new(bytes.to_vec()), None), named, true, &options),
    };
    let Ok(mut input) = input else { return };
    while let Some(record) = input.next_record().transpose() {
        match record {
            Ok(record) => assert_eq!(record.names.len(), record.cells.len()),
            Err(error) if error.can_skip && skip_bad_lines => {}
            Err(_) => return,
        }
    }
}

impl InputOptions {
    fn guess(&self, lines: &mut Lines, is_file: bool) -> Result<Reading, InputError> {
        // A line that cannot be read says nothing about the format, so it is not skipped here.
        let first = lines.skip_blank()?.peek(0)?.map(|line| (line.number, line.text.clone(), line.problem.clone()));
        let (number, text, problem) = first.unwrap_or_default();
        problem.map_or(Ok(()), |problem| Err(lines.error_at(number, problem)))?;
        let opening: String = text.split_whitespace().flat_map(str::chars).take(2).collect();
        if ["{\"", "[{"].contains(&&*opening) {
            return Ok(Reading::JsonLines);
        }
        let may_be_prose = !self.columns.names_any() && self.header_line.is_none();
        // A pipe is judged by its first line, so that a slow writer gets its first result at once.
        let announces_a_table = TABLE_PREAMBLES.iter().any(|start| text.starts_with(start));
        let most_rows = if is_file || !may_be_prose || announces_a_table { MAX_HEADER_ROWS } else { 1 };
        match self.find_table(lines, most_rows, may_be_prose, None)? {
            Reading::GuessedLines(_) if looks_like_a_row(&text) => Err(lines.error_at(
                number,
                "this looks like a table with no column named `text`; name one with --column, and add --no-header if \
                 it has none; or add --format text",
            )),
            reading => Ok(reading),
        }
    }

    fn find_table(
        &self,
        lines: &mut Lines,
        most_rows: usize,
        may_be_prose: bool,
        sheet_width: Option<usize>,
    ) -> Result<Reading, InputError> {
        let delimiters = if self.format == Some(Format::Tsv) || sheet_width.is_some() { b"\t" } else { DELIMITERS };
        let quoting = !self.no_quoting || sheet_width.is_some();
        let search = Search::new(lines, delimiters, quoting, &self.columns);
        let outcome = match self.header_line {
            _ if self.columns.by_number => search.first_row()?.filter(|row| row.width > 0).ok_or_else(Vec::new),
            Some(number) => search.at_line(number)?,
            None => search.among(most_rows, may_be_prose)?,
        };
        let problem = match outcome {
            Ok(header) => match Table::new(header, quoting, &self.columns, sheet_width) {
                Ok(table) => return Ok(Reading::Table(Box::new(table))),
                Err(problem) => problem,
            },
            // The lines in doubt are those that could be a header, and the row below the last of them.
            Err(_) if may_be_prose => return Ok(Reading::GuessedLines(MAX_HEADER_ROWS + 1)),
            Err(_) if self.columns.by_number => {
                "there is no first row; if quotation marks are part of the texts, add --no-quoting".to_owned()
            }
            Err(names) if names.is_empty() => "there is no header".to_owned(),
            Err(names) => match self.columns.find(&names) {
                Ok(_) => "the header is unclear; see --header-line".to_owned(),
                Err(problem) => format!("{problem}; if there is no header, add --no-header and give columns by number"),
            },
        };
        Err(lines.error(problem))
    }

    /// Describes any flag that does not apply to the file's format.
    fn misfit(&self, reading: &Reading) -> Option<&'static str> {
        let is_plain = reading.is_plain();
        if is_plain && self.columns.names_any() {
            Some("plain text has no columns; leave out the flags that name one")
        } else if !is_plain && self.split.is_some() {
            Some("--split is for plain text; to read the file as that, add --format text")
        } else if !matches!(reading, Reading::Table(_)) && (self.header_line.is_some() || self.columns.by_number) {
            Some("--header-line and --no-header are for CSV, TSV and workbooks")
        } else {
            None
        }
    }
}

/// Tells a table's row from prose, which has no tabs, and has a space after each comma outside a number.
fn looks_like_a_row(line: &str) -> bool {
    // The bars of a model's markers, such as <|endoftext|>, divide no cells.
    let line = &*line.replace("<|", "<").replace("|>", ">");
    let is_delimiter = |three: &[u8]| {
        let starts_cell = three[2].is_ascii_alphabetic() || three[2].is_ascii_digit() && !three[0].is_ascii_digit();
        b",;|".contains(&three[1]) && starts_cell
    };
    let has_quoted_names =
        line.split('"').skip(1).step_by(2).filter(|name| name.ends_with(char::is_alphanumeric)).count() > 1
            && line.split('"').step_by(2).all(|between| between.len() <= 1);
    line.trim().contains('\t')
        || has_quoted_names
        || line.as_bytes().windows(3).any(is_delimiter) && !line.contains(", ")
}

fn plain(Line { number, mut text, .. }: Line, lines: &mut Lines, split: Split) -> Result<Record, InputError> {
    while split != Split::Lines
        // What follows a bad line is not a text of its own, so reading cannot go on there.
        && let Some(line) = lines.next_text().map_err(InputError::fatal)?.filter(|line| split == Split::None || !line.text.trim().is_empty())
    {
        text.extend(["\n", &line.text]);
        if text.len() > MAX_RECORD_BYTES {
            return Err(lines
                .error_at(number, format!("this text is longer than the {MAX_RECORD_BYTES} bytes allowed"))
                .fatal());
        }
    }
    text.truncate(text.trim_end_matches('\n').len());
    let (names, places) = (["text".to_owned()].into(), Places { texts: vec![0], ..Places::default() }.into());
    Ok(Record { line: number, names, cells: vec![Cell::Text(text)], places, doubt: None })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each record's text, or for a bad one whether reading can go on.
    fn texts(file: Vec<u8>) -> Vec<Result<String, bool>> {
        let options = InputOptions { skip_bad_lines: true, no_trim: true, ..InputOptions::default() };
        let lines = Lines::new(String::new(), std::io::Cursor::new(file), None);
        let mut input = Input::new(lines, Some(Format::Csv), true, &options).unwrap();
        let records = std::iter::from_fn(|| input.next_record().transpose());
        records.map(|record| record.map(|record| record.text().to_owned()).map_err(|error| error.can_skip)).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]

        #[test]
        fn what_the_csv_crate_writes_is_read_back(
            cells in prop::collection::vec("[aé\",;\t\n]{0,8}", 0..6),
            delimiter in prop::sample::select(&b",;\t"[..]),
        ) {
            let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
            writer.write_record(["two\nlines", "text"]).unwrap();
            cells.iter().for_each(|cell| writer.write_record(["1", cell]).unwrap());
            prop_assert_eq!(texts(writer.into_inner().unwrap()), Vec::from_iter(cells.into_iter().map(Ok)));
        }
    }

    #[test]
    fn a_cell_may_have_more_lines_than_could_be_read_again() {
        let long = "a\n".repeat(10_000);
        let read = |end: &str| texts(format!("id,text\n1,\"{long}{end}\n2,b\n").into());
        assert_eq!(read("\""), [Ok(long.clone()), Ok("b".to_owned())]);
        assert_eq!(read("\"stray")[0], Err(false));
    }
}
