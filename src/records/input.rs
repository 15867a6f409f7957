//! Tells a file's format, and reads its records.

use std::path::Path;

use serde_json::value::RawValue;

use super::json_lines;
use super::lines::{Encoding, Line, Lines, MAX_RECORD_BYTES};
use super::record::{Cell, Fault, Record, Wanted};
use super::table::{DELIMITERS, Table};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    /// With commas, semicolons, tabs or bars
    Csv,
    Tsv,
    Jsonl,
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
pub struct Layout {
    /// The file's format [default: from its name, or else its first lines]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,

    /// The column or member that holds the text [default: text, or else sentence]
    #[arg(long, value_name = "NAME")]
    column: Option<String>,

    /// One that holds what comes before the text, which is read but not scored
    #[arg(long, value_name = "NAME")]
    context_column: Option<String>,

    /// How plain text divides into texts [default: lines]
    #[arg(long, ignore_case = true, conflicts_with_all = ["column", "context_column"])]
    split: Option<Split>,

    /// Take quotation marks in CSV or TSV as part of the text
    #[arg(long)]
    no_quoting: bool,

    /// Score white space around a text too, which is otherwise taken off
    #[arg(long)]
    no_trim: bool,

    /// The file's encoding, such as windows-1252 [default: UTF-8, or what its byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = super::lines::parse_encoding)]
    encoding: Option<&'static Encoding>,
}

enum Reading {
    Text(Split),
    Table(Box<Table>),
    JsonLines,
}

pub struct Input {
    lines: Lines,
    reading: Reading,
    wanted: Wanted,
    trims: bool,
}

impl Input {
    pub fn open(path: &Path, layout: &Layout) -> Result<Self, Fault> {
        let mut lines = Lines::open(path, layout.encoding)?;
        let wanted = Wanted { text: layout.column.clone(), context: layout.context_column.clone() };
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let format = layout.format.or(match &*extension {
            "csv" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
            _ => layout.split.map(|_| Format::Text),
        });
        let has_columns = wanted.text.is_some() || wanted.context.is_some();
        let reading = match format {
            Some(Format::Text) => Reading::Text(layout.split.unwrap_or(Split::Lines)),
            Some(Format::Jsonl) => Reading::JsonLines,
            None if starts_with_object(&mut lines)? => Reading::JsonLines,
            Some(Format::Csv | Format::Tsv) | None => {
                let guess = format.is_none() && !has_columns;
                // A spreadsheet's "Unicode text" has tabs, and commas in a .txt are most likely prose.
                let only_tabs = layout.format == Some(Format::Tsv) || guess && extension == "txt";
                let delimiters: &[u8] = if only_tabs { b"\t" } else { &DELIMITERS };
                match Table::find(&mut lines, delimiters, !layout.no_quoting, &wanted, guess)? {
                    Ok(table) => Reading::Table(Box::new(table)),
                    Err(_) if guess => Reading::Text(Split::Lines),
                    Err(names) if names.is_empty() => {
                        return Err(Fault(format!("{}: there is no header", lines.name())));
                    }
                    Err(names) => {
                        let problem = wanted.find(&names).err().unwrap_or_default();
                        return Err(Fault(format!("{}: {problem}", lines.name())));
                    }
                }
            }
        };
        let misfit = match reading {
            Reading::Text(_) => {
                has_columns.then_some("plain text has no columns; leave out --column and --context-column")
            }
            _ => layout.split.map(|_| "--split is for plain text; to read the file as that, add --format text"),
        };
        misfit.map_or(Ok(()), |problem| Err(Fault(format!("{}: {problem}", lines.name()))))?;
        Ok(Self { lines, reading, wanted, trims: !layout.no_trim })
    }

    pub fn name(&self) -> &str {
        self.lines.name()
    }

    /// How the file is being read, so that a wrong guess shows.
    pub fn description(&self) -> String {
        match &self.reading {
            Reading::Text(Split::Lines) => "plain text, a text on each line".to_owned(),
            Reading::Text(Split::Paragraphs) => "plain text, a text in each paragraph".to_owned(),
            Reading::Text(Split::None) => "one text".to_owned(),
            Reading::Table(table) => {
                let column = &table.names()[table.text_column()];
                format!("a table with its header on line {} and texts under {column:?}", table.header_line)
            }
            Reading::JsonLines => "JSON Lines".to_owned(),
        }
    }

    pub fn next_record(&mut self) -> Result<Option<Record>, Fault> {
        let mut record = self.read()?;
        record.iter_mut().filter(|_| self.trims).for_each(Record::trim);
        Ok(record)
    }

    fn read(&mut self) -> Result<Option<Record>, Fault> {
        let lines = &mut self.lines;
        match &mut self.reading {
            Reading::Table(table) => table.next(lines),
            Reading::Text(split) => lines.next_filled()?.map(|line| plain(line, lines, *split)).transpose(),
            Reading::JsonLines => {
                let Some(Line { number, text, .. }) = lines.next_filled()? else { return Ok(None) };
                json_lines::parse(number, &text, &self.wanted).map(Some).map_err(|problem| lines.fault(number, problem))
            }
        }
    }
}

fn starts_with_object(lines: &mut Lines) -> Result<bool, Fault> {
    let first = lines.next_filled()?;
    let is_object = |text: &str| serde_json::from_str::<&RawValue>(text).is_ok_and(|json| json.get().starts_with('{'));
    let found = first.as_ref().is_some_and(|line| is_object(&line.text));
    lines.unread(first.into_iter());
    Ok(found)
}

fn plain(Line { number, mut text, .. }: Line, lines: &mut Lines, split: Split) -> Result<Record, Fault> {
    while split != Split::Lines
        && let Some(line) = lines.next_text()?.filter(|line| split == Split::None || !line.text.trim().is_empty())
    {
        text.extend(["\n", &line.text]);
        if text.len() > MAX_RECORD_BYTES {
            return Err(lines.fault(number, format!("this text is longer than the {MAX_RECORD_BYTES} bytes allowed")));
        }
    }
    text.truncate(text.trim_end_matches('\n').len());
    let names = ["text".to_owned()].into();
    Ok(Record { line: number, names, cells: vec![Cell::Text(text)], text_column: 0, context_column: None })
}
