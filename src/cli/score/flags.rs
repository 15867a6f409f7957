//! `score`'s own flags, and which of them go together.

use std::path::PathBuf;

use super::measures::Level;
use crate::cli::records::{Compression, Format, InputOptions, OutputFormat};
use crate::cli::{Error, Status};
use crate::service::{Scoring, TextScore};

#[derive(clap::Args)]
pub struct Flags {
    /// Plain text, CSV, TSV or JSON Lines, which may be compressed with gzip or zstd; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,

    /// Write a row for each token, each word or each text [default: words; totals for groups, pairs and a filter]
    #[arg(long, ignore_case = true)]
    by: Option<Level>,

    /// Where to write the results, in place of any finished ones; a name that ends in .gz or .zst is compressed [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// The results' format [default: from the name of --output, or else csv]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: Option<OutputFormat>,

    /// Begin the results with a byte-order mark, without which Excel misreads accents
    #[arg(long)]
    pub bom: bool,

    /// Go on from where a run into --output stopped
    #[arg(long, requires = "output")]
    pub resume: bool,

    /// Replace --output even if it is an unfinished run, or not results at all
    #[arg(long, requires = "output", conflicts_with = "resume")]
    pub overwrite: bool,

    /// Add columns that name the model, the precision and the corrections
    #[arg(long)]
    pub provenance: bool,

    #[command(flatten)]
    pub filter: Filter,
    #[command(flatten)]
    pub input: InputOptions,
    #[command(flatten)]
    pub method: Method,
    #[command(flatten)]
    pub choices: Choices,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where a table has two readings")]
pub struct Choices {
    /// Score single words each alone, as a word list
    #[arg(long, conflicts_with_all = ["group_by", "context_column"])]
    pub isolated: bool,

    /// What a text such as NA or #N/A is
    #[arg(long, value_name = "READING", ignore_case = true)]
    pub missing: Option<Missing>,

    /// Take a quoted cell as one text, even if its lines look like rows
    #[arg(long, conflicts_with = "no_quoting")]
    pub quoting: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Missing {
    /// A text to score like any other
    Text,
}

#[derive(Clone, Copy, clap::Args, serde::Serialize)]
pub struct Filter {
    /// Keep only the texts with at least this perplexity
    #[arg(long, value_name = "X", value_parser = perplexity, conflicts_with = "group_by")]
    min_perplexity: Option<f64>,

    /// Keep only the texts with at most this perplexity
    #[arg(long, value_name = "X", value_parser = perplexity, conflicts_with = "group_by")]
    max_perplexity: Option<f64>,
}

fn perplexity(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&number: &f64| number >= 0.0).ok_or("expected a number such as 200")
}

impl Filter {
    pub fn is_set(self) -> bool {
        self.min_perplexity.or(self.max_perplexity).is_some()
    }

    fn range(self) -> std::ops::RangeInclusive<f64> {
        self.min_perplexity.unwrap_or(0.0)..=self.max_perplexity.unwrap_or(f64::INFINITY)
    }

    /// A text with no perplexity is in no range.
    pub fn keeps(self, score: &TextScore) -> bool {
        !self.is_set() || score.perplexity().is_some_and(|perplexity| self.range().contains(&perplexity))
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Scoring")]
pub struct Method {
    /// Begin each text with the BOS token, so that its first word is scored too
    #[arg(long, value_name = "BOOL", default_value = "true", action = clap::ArgAction::Set)]
    pub add_bos: bool,

    /// Apply the word-boundary correction of Pimentel and Meister (2024)
    #[arg(long)]
    pub bow_correction: bool,

    /// Add the entropy and the rank at each token or word, and bits per byte to totals
    #[arg(long)]
    pub entropy: bool,

    /// The sliding window's stride, for a text longer than the context [default: half the context]
    #[arg(long, value_name = "TOKENS")]
    pub stride: Option<usize>,

    /// What goes between a context and its text, or between a group's rows [default: a space, unless white space is
    /// there already]
    #[arg(long, value_name = "TEXT")]
    pub separator: Option<String>,
}

impl Flags {
    pub fn is_grouped(&self) -> bool {
        !self.input.group_by.is_empty()
    }

    pub fn is_paired(&self) -> bool {
        self.input.column.len() > 1
    }

    /// Whether a text is scored after anything but the start token.
    pub fn has_context(&self) -> bool {
        self.is_grouped() || self.input.context_column.is_some()
    }

    pub fn level(&self) -> Level {
        let wants_rows = self.is_grouped() || self.is_paired() || self.filter.is_set();
        self.by.unwrap_or(if wants_rows { Level::Totals } else { Level::Words })
    }

    /// The request for any of the texts, without them.
    pub fn scoring(&self) -> Scoring {
        Scoring {
            separator: self.method.separator.clone(),
            continues: self.is_grouped(),
            start_token: self.method.add_bos,
            correct_word_boundaries: self.method.bow_correction,
            stride: self.method.stride,
            summary_only: self.level() == Level::Totals,
            uncertainty: self.method.entropy,
            ..Scoring::default()
        }
    }

    /// Refuses what clap's rules cannot express.
    pub fn check(&self) -> Result<(), Error> {
        let pairs = "several --column flags compare each row's texts as wholes, so they do not go with";
        let mistakes = [
            (self.is_paired() && self.is_grouped(), format!("{pairs} --group-by")),
            (self.is_paired() && self.level() != Level::Totals, format!("{pairs} --by words or tokens")),
            (self.is_paired() && self.filter.is_set(), format!("{pairs} a range of perplexity")),
            (self.input.accuracy_by.is_some() && !self.is_paired(), "--accuracy-by needs two --column flags".into()),
            (
                self.method.separator.is_some() && !self.has_context(),
                "--separator needs --context-column or --group-by".into(),
            ),
            (self.filter.range().is_empty(), "--min-perplexity is above --max-perplexity".into()),
            (self.files.iter().filter(|&file| file == "-").count() > 1, "standard input can be read only once".into()),
        ];
        mistakes
            .into_iter()
            .find(|(is_made, _)| *is_made)
            .map_or(Ok(()), |(_, problem)| Err(Status::Usage.error(problem)))
    }

    pub fn output_format(&self) -> Result<OutputFormat, Error> {
        let path = self.output.clone().unwrap_or_default();
        let (_, plain) = Compression::of_name(&path);
        let is_named = |extension: &&str| plain.extension().is_some_and(|given| given.eq_ignore_ascii_case(extension));
        Ok(match (self.to, Format::of(&path)) {
            (Some(format), _) => format,
            (None, Some(Format::Jsonl)) => OutputFormat::Jsonl,
            (None, Some(Format::Tsv)) => OutputFormat::Tsv,
            (None, _) if ["xlsx", "xls", "ods", "parquet"].iter().any(is_named) => {
                let problem = "--output: the results are CSV, TSV or JSON Lines; name the file for one of those";
                return Err(Status::Usage.error(problem));
            }
            (None, _) => OutputFormat::Csv,
        })
    }
}
