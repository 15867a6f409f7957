//! Detects a file's format, and reads its records.

use std::path::Path;

use encoding_rs::Encoding;

use super::columns::{Places, WantedColumns};
use super::compression::Compression;
use super::header::{DELIMITERS, MAX_HEADER_ROWS, Search, SearchResult};
use super::json_lines;
use super::lines::{Line, Lines, MAX_RECORD_BYTES};
use super::record::{Cell, Doubt, InputError, Record};
use super::source::Source;
use super::table::Table;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    /// With commas, semicolons, tabs or bars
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

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Split {
    Lines,
    /// At empty lines
    Paragraphs,
    /// The file is one text
    None,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputOptions {
    /// The file's format [default: from its name, or else its first lines]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,

    /// The column or member that holds the text; repeat it for minimal pairs, with the expected text first
    /// [default: text, or else sentence]
    #[arg(long, value_name = "NAME")]
    pub column: Vec<String>,

    /// The column or member that holds the text's context, which the model reads but does not score
    #[arg(long, value_name = "NAME")]
    pub context_column: Option<String>,

    /// Score each row after the earlier rows that have the same values in these columns, as the words of one text
    #[arg(long, value_name = "COLUMN", num_args = 1.., value_delimiter = ',', conflicts_with = "context_column")]
    pub group_by: Vec<String>,

    /// With minimal pairs, also give the accuracy for each value of this column
    #[arg(long, value_name = "COLUMN", conflicts_with = "group_by")]
    pub accuracy_by: Option<String>,

    /// Leave out and count the lines that cannot be read, in place of stopping
    #[arg(long, conflicts_with = "group_by")]
    pub skip_bad_lines: bool,

    /// The line of a table's header [default: the first that names the text's column]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    header_line: Option<u64>,

    /// How plain text divides into texts [default: lines]
    #[arg(long, ignore_case = true, conflicts_with_all = ["column", "context_column", "group_by"])]
    split: Option<Split>,

    /// Take quotation marks in CSV or TSV as part of the text
    #[arg(long)]
    no_quoting: bool,

    /// Keep the white space around each text, as JSON Lines always does
    #[arg(long)]
    no_trim: bool,

    /// The file's encoding, such as windows-1252 [default: UTF-8, or what its byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = super::lines::parse_encoding)]
    encoding: Option<&'static Encoding>,
}

enum Reading {
    Text(Split),
    /// Plain text, assumed because no other format was detected.
    GuessedLines,
    Table(Box<Table>),
    JsonLines,
}

pub struct Input {
    lines: Lines,
    reading: Reading,
    wanted: WantedColumns,
    trims: bool,
}

impl Input {
    pub fn open(source: &Source, options: &InputOptions) -> Result<Self, InputError> {
        let (mut lines, path) = (Lines::read(source, options.encoding)?, &source.path);
        lines.is_lenient = options.skip_bad_lines;
        let wanted = options.wanted();
        let reading = match options.format.or(Format::of(path)).or(options.split.map(|_| Format::Text)) {
            Some(Format::Text) => Reading::Text(options.split.unwrap_or(Split::Lines)),
            Some(Format::Jsonl) => Reading::JsonLines,
            Some(Format::Csv | Format::Tsv) => options.find_table(&mut lines, &wanted, MAX_HEADER_ROWS, false)?,
            None => options.guess(&mut lines, &wanted, source.is_rereadable())?,
        };
        if let Some(problem) = options.misfit(&reading) {
            return Err(lines.error(problem));
        }
        // JSON is written by programs, so its white space is deliberate.
        let trims = !options.no_trim && !matches!(reading, Reading::JsonLines);
        Ok(Self { lines, reading, wanted, trims })
    }

    pub fn name(&self) -> &str {
        self.lines.name()
    }

    /// Describes how the file is being read, so that the user can spot a wrong guess.
    pub fn description(&self) -> String {
        match &self.reading {
            Reading::Text(Split::Lines) | Reading::GuessedLines => "plain text, a text on each line".to_owned(),
            Reading::Text(Split::Paragraphs) => "plain text, a text in each paragraph".to_owned(),
            Reading::Text(Split::None) => "one text".to_owned(),
            Reading::Table(table) => table.describe(),
            Reading::JsonLines => "JSON Lines".to_owned(),
        }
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
        match &mut self.reading {
            Reading::Table(table) => table.next(lines),
            Reading::Text(split) => lines.next_nonblank()?.map(|line| plain(line, lines, *split)).transpose(),
            Reading::GuessedLines => {
                let mut record = lines.next_nonblank()?.map(|line| plain(line, lines, Split::Lines)).transpose()?;
                for record in record.iter_mut().filter(|record| looks_like_a_row(record.text())) {
                    record.doubt = Some(Doubt::LikeARow);
                }
                Ok(record)
            }
            Reading::JsonLines => {
                let Some(Line { number, text, .. }) = lines.next_nonblank()? else { return Ok(None) };
                json_lines::parse(number, &text, &self.wanted)
                    .map(Some)
                    .map_err(|problem| lines.error_at(number, problem))
            }
        }
    }
}

impl InputOptions {
    fn wanted(&self) -> WantedColumns {
        let keys = match &self.accuracy_by {
            Some(name) => ("--accuracy-by", vec![name.clone()]),
            None => ("--group-by", self.group_by.clone()),
        };
        WantedColumns { texts: self.column.clone(), context: self.context_column.clone(), keys }
    }

    fn guess(&self, lines: &mut Lines, wanted: &WantedColumns, is_file: bool) -> Result<Reading, InputError> {
        let first = lines.next_nonblank()?;
        let (number, text) = first.as_ref().map(|line| (line.number, line.text.clone())).unwrap_or_default();
        lines.unread(first.into_iter());
        let opening: String = text.split_whitespace().flat_map(str::chars).take(2).collect();
        if ["{\"", "[{"].contains(&&*opening) {
            return Ok(Reading::JsonLines);
        }
        let may_be_prose = !wanted.names_any() && self.header_line.is_none();
        // A pipe is judged by its first line, so that a slow writer gets its first result at once.
        let most_rows = if is_file || !may_be_prose { MAX_HEADER_ROWS } else { 1 };
        match self.find_table(lines, wanted, most_rows, may_be_prose)? {
            Reading::GuessedLines if looks_like_a_row(&text) => Err(lines.error_at(
                number,
                "this looks like a table with no column named `text`; name one with --column, or add --format text",
            )),
            reading => Ok(reading),
        }
    }

    fn find_table(
        &self,
        lines: &mut Lines,
        wanted: &WantedColumns,
        most_rows: usize,
        may_be_prose: bool,
    ) -> Result<Reading, InputError> {
        let delimiters = if self.format == Some(Format::Tsv) { b"\t" } else { DELIMITERS };
        let search = Search::new(lines, delimiters, !self.no_quoting, wanted);
        let outcome = match self.header_line {
            Some(number) => search.at_line(number)?,
            None => search.among(most_rows, may_be_prose)?,
        };
        let problem = match outcome {
            SearchResult::Header(header) => match Table::new(header, !self.no_quoting, wanted) {
                Ok(table) => return Ok(Reading::Table(Box::new(table))),
                Err(problem) => problem,
            },
            SearchResult::Missing(_) if may_be_prose => return Ok(Reading::GuessedLines),
            SearchResult::Missing(names) if names.is_empty() => "there is no header".to_owned(),
            SearchResult::Missing(names) => {
                wanted.find(&names).err().unwrap_or_else(|| "the header is unclear; see --header-line".to_owned())
            }
        };
        Err(lines.error(problem))
    }

    /// Describes any flag that does not apply to the file's format.
    fn misfit(&self, reading: &Reading) -> Option<&'static str> {
        let is_plain = matches!(reading, Reading::Text(_) | Reading::GuessedLines);
        if is_plain && self.wanted().names_any() {
            Some("plain text has no columns; leave out the flags that name one")
        } else if !is_plain && self.split.is_some() {
            Some("--split is for plain text; to read the file as that, add --format text")
        } else if !matches!(reading, Reading::Table(_)) && self.header_line.is_some() {
            Some("--header-line is for CSV and TSV")
        } else {
            None
        }
    }
}

/// Tells a table's row from prose, which has no tabs, and has a space after each comma outside a number.
fn looks_like_a_row(line: &str) -> bool {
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
