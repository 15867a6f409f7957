//! The flags of `score` and `embed` that say which texts to read, and how to write the table of results.

use std::path::{Path, PathBuf};

use encoding_rs::Encoding;

use super::job::{parse_encoding, usage};
use super::status::{Error, Status};
use crate::jobs::records::{Compression, Format, InputOptions, OutputFormat, Source, Split, WantedColumns};
use crate::jobs::texts::Selection;
use crate::service::{Missing, Rules};

/// Gives each variant of a job's enum its name on the command line, and any help.
macro_rules! values {
    ($kind:ty: $($variant:ident = $name:literal $($help:literal)?),+) => {
        impl clap::ValueEnum for $kind {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),+]
            }

            fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
                Some(match self { $(Self::$variant => clap::builder::PossibleValue::new($name)$(.help($help))?),+ })
            }
        }
    };
}
pub(super) use values;

values!(Format: Text = "text", Csv = "csv" "With commas, semicolons, tabs or bars", Tsv = "tsv", Jsonl = "jsonl");
values!(Split: Lines = "lines", Paragraphs = "paragraphs" "At empty lines", None = "none" "The file is one text");
values!(OutputFormat: Csv = "csv", Tsv = "tsv", Jsonl = "jsonl");
values!(Missing: Text = "text" "A text like any other", Empty = "empty" "As an empty cell: it has no figures, and is in no context");

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct TextFlags {
    /// Plain text, CSV, TSV, JSON Lines, .xlsx or .ods, which may be compressed with gzip or zstd; - is standard input
    #[arg(value_name = "FILE", required = true, help_heading = None)]
    files: Vec<PathBuf>,

    /// The file's format, unless it is a workbook [default: from its name, or else its first lines]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,

    /// A workbook's sheet, by name or by number from 1 [default: the one that has the text's column]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,

    /// The column or member that holds the text; repeat it for minimal pairs, with the expected text first
    /// [default: text, or else sentence]
    #[arg(long, value_name = "NAME")]
    column: Vec<String>,

    /// The column or member that holds the text's context, which the model only reads; give one, or one for each --column
    #[arg(long, value_name = "NAME", conflicts_with = "grouping")]
    context_column: Vec<String>,

    /// Read the rows that have the same values in these columns as the words of one text
    #[arg(long, value_name = "COLUMN", num_args = 1.., value_delimiter = ',', group = "grouping")]
    group_by: Vec<String>,

    /// The column that gives a row's place in its group; rows may then come in any order, and any number of times
    #[arg(long, value_name = "COLUMN", group = "grouping")]
    order_by: Option<String>,

    /// What goes between a context and its text, or between a group's rows [default: a space, except before closing
    /// punctuation or a clitic, after an opening bracket, and where white space is there already]
    #[arg(long, value_name = "TEXT")]
    separator: Option<String>,

    /// Leave out and count the lines that cannot be read, in place of stopping
    #[arg(long, conflicts_with = "grouping")]
    skip_bad_lines: bool,

    /// The line of a table's header [default: the first that names the text's column]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    header_line: Option<u64>,

    /// The table has no header, so the other flags give columns by number from 1
    #[arg(long, conflicts_with = "header_line")]
    no_header: bool,

    /// How plain text divides into texts [default: lines]
    #[arg(long, ignore_case = true, conflicts_with_all = ["column", "context_column", "group_by", "order_by"])]
    split: Option<Split>,

    /// Take quotation marks in CSV or TSV as part of the text
    #[arg(long)]
    no_quoting: bool,

    /// Keep the white space around each text, as JSON Lines does unless its rows are grouped
    #[arg(long)]
    no_trim: bool,

    /// The file's encoding, such as windows-1252 [default: UTF-8, or what its byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,

    #[command(flatten)]
    choices: ChoiceFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where a table has two readings")]
#[command(group = clap::ArgGroup::new("grouping").multiple(true))]
struct ChoiceFlags {
    /// Read single words each alone, as a word list
    #[arg(long, conflicts_with_all = ["grouping", "context_column"])]
    isolated: bool,

    /// Read all of a file's rows as the words of one text
    #[arg(long, group = "grouping", conflicts_with = "group_by")]
    one_text: bool,

    /// Accept gaps in the places of --order-by, and read the words that are there
    #[arg(long, requires = "order_by")]
    allow_gaps: bool,

    /// Accept a group that repeats itself, or each of its words, as one text
    #[arg(long)]
    allow_repeats: bool,

    /// What a text such as NA or #N/A is
    #[arg(long, value_name = "READING", ignore_case = true)]
    missing: Option<Missing>,

    /// Take a quoted cell as one text, even if its lines look like rows
    #[arg(long, conflicts_with = "no_quoting")]
    quoting: bool,
}

impl TextFlags {
    pub fn selection(&self, accuracy_by: Option<String>) -> Result<Selection, Error> {
        let Self { format, header_line, split, encoding, skip_bad_lines, no_quoting, no_trim, .. } = *self;
        let ChoiceFlags { isolated, one_text, allow_gaps, allow_repeats, missing, quoting } = self.choices;
        let columns = WantedColumns {
            texts: self.column.clone(),
            contexts: self.context_column.clone(),
            group_by: self.group_by.clone(),
            order_by: self.order_by.clone(),
            accuracy_by,
            by_number: self.no_header,
        };
        let (sheet, joins_rows) = (self.sheet.clone(), (one_text || columns.groups_rows()) && self.separator.is_none());
        let files = self.files.iter().flat_map(|file| platform::expand_wildcards(file));
        let selection = Selection {
            files: files.map(|file| Source::new(&file)).collect(),
            input: InputOptions {
                format,
                columns,
                sheet,
                header_line,
                split,
                encoding,
                skip_bad_lines,
                no_quoting,
                no_trim,
                joins_rows,
            },
            rules: Rules { isolated, missing, allow_gaps, allow_repeats },
            quoting,
            one_text,
            separator: self.separator.clone(),
        };
        let contexts = self.context_column.len();
        refuse([
            (
                selection.is_paired() && selection.is_grouped(),
                "several --column flags do not go with --group-by, --order-by or --one-text",
            ),
            (contexts > 1 && contexts != self.column.len(), "give --context-column once, or once for each --column"),
            (self.separator.is_some() && !selection.has_context(), "--separator needs --context-column or --group-by"),
            (selection.files.iter().filter(|file| file.is_stdin()).count() > 1, "standard input can be read only once"),
        ])?;
        Ok(selection)
    }
}

/// Refuses the first mistake that is made, of some that clap's rules cannot express.
pub fn refuse<const N: usize>(mistakes: [(bool, impl ToString); N]) -> Result<(), Error> {
    mistakes.into_iter().find(|(is_made, _)| *is_made).map_or(Ok(()), |(_, problem)| Err(usage(problem)))
}

/// The format of the table at `path`, which `flag` names, unless one is `chosen`.
pub fn table_format(flag: &str, path: &Path, chosen: Option<OutputFormat>) -> Result<OutputFormat, Error> {
    let (_, plain) = Compression::of_name(path);
    let is_named = |extension: &&str| plain.extension().is_some_and(|given| given.eq_ignore_ascii_case(extension));
    Ok(match (chosen, Format::of(path)) {
        (Some(format), _) => format,
        (None, Some(Format::Jsonl)) => OutputFormat::Jsonl,
        (None, Some(Format::Tsv)) => OutputFormat::Tsv,
        (None, _) if ["xlsx", "xls", "ods", "parquet"].iter().any(is_named) => {
            return Err(usage(format!(
                "{flag}: the results are CSV, TSV or JSON Lines; name the file for one of those"
            )));
        }
        (None, _) => OutputFormat::Csv,
    })
}

/// A run's outcome, from how many texts were done, were refused by the model, and could not be read.
pub fn outcome(done: u64, failed: u64, skipped: u64) -> Result<(), Error> {
    match (done, failed, skipped) {
        (0, 0, 1..) => Err("no line could be read".into()),
        (_, 1.., _) => Err(Status::Partial.error(format!("{failed} of {} texts were left out", done + failed))),
        _ => Ok(()),
    }
}
