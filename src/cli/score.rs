//! `gpt2-server score`: its flags, and which of them go together.

use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::PossibleValue;
use encoding_rs::Encoding;

use super::job::{Launch, parse_encoding, usage};
use super::local::Local;
use super::status::{Error, Status, refusal};
use super::terminal;
use crate::jobs::Destination;
use crate::jobs::records::{Compression, Format, InputOptions, OutputFormat, Source, Split, WantedColumns};
use crate::jobs::score::{self, Choices, Filter, Level, Options, Survey, Tally};
use crate::service::Scoring;

/// Gives each variant of a job's enum its name on the command line, and any help.
macro_rules! values {
    ($kind:ty: $($variant:ident = $name:literal $($help:literal)?),+) => {
        impl clap::ValueEnum for $kind {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),+]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(match self { $(Self::$variant => PossibleValue::new($name)$(.help($help))?),+ })
            }
        }
    };
}

values!(Level: Tokens = "tokens", Words = "words", Totals = "totals" "One row for each text, with its perplexity");
values!(Format: Text = "text", Csv = "csv" "With commas, semicolons, tabs or bars", Tsv = "tsv", Jsonl = "jsonl");
values!(Split: Lines = "lines", Paragraphs = "paragraphs" "At empty lines", None = "none" "The file is one text");
values!(OutputFormat: Csv = "csv", Tsv = "tsv", Jsonl = "jsonl");

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpt2-server score sentences.txt               surprisal of each word, in bits
  gpt2-server score words.csv --column word --group-by item --entropy -o surprisals.csv
  gpt2-server score pairs.csv --column good --column bad --accuracy-by phenomenon
  gpt2-server score shards/*.jsonl.gz --max-perplexity 200 --skip-bad-lines --resume -o kept.jsonl.zst
  echo \"The cat sat on the mat.\" | gpt2-server score - --by tokens")]
pub struct Score {
    /// Plain text, CSV, TSV or JSON Lines, which may be compressed with gzip or zstd; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Write a row for each token, each word or each text [default: words; totals for groups, pairs and a filter]
    #[arg(long, ignore_case = true)]
    by: Option<Level>,

    /// Where to write the results, in place of any finished ones; a name that ends in .gz or .zst is compressed [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The results' format [default: from the name of --output, or else csv]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: Option<OutputFormat>,

    /// Begin the results with a byte-order mark, without which Excel misreads accents
    #[arg(long)]
    bom: bool,

    /// Go on from where a run into --output stopped
    #[arg(long, requires = "output")]
    resume: bool,

    /// Replace --output even if it is an unfinished run, or not results at all
    #[arg(long, requires = "output", conflicts_with = "resume")]
    overwrite: bool,

    /// Add columns that name the model, the precision and the corrections
    #[arg(long)]
    provenance: bool,

    /// Keep only the texts with at least this perplexity
    #[arg(long, value_name = "X", value_parser = perplexity, conflicts_with = "group_by")]
    min_perplexity: Option<f64>,

    /// Keep only the texts with at most this perplexity
    #[arg(long, value_name = "X", value_parser = perplexity, conflicts_with = "group_by")]
    max_perplexity: Option<f64>,

    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    method: Method,
    #[command(flatten)]
    choices: ChoiceFlags,
    #[command(flatten)]
    local: Local,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
struct InputFlags {
    /// The file's format [default: from its name, or else its first lines]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,

    /// The column or member that holds the text; repeat it for minimal pairs, with the expected text first
    /// [default: text, or else sentence]
    #[arg(long, value_name = "NAME")]
    column: Vec<String>,

    /// The column or member that holds the text's context, which the model reads but does not score
    #[arg(long, value_name = "NAME")]
    context_column: Option<String>,

    /// Score each row after the earlier rows that have the same values in these columns, as the words of one text
    #[arg(long, value_name = "COLUMN", num_args = 1.., value_delimiter = ',', conflicts_with = "context_column")]
    group_by: Vec<String>,

    /// With minimal pairs, also give the accuracy for each value of this column
    #[arg(long, value_name = "COLUMN", conflicts_with = "group_by")]
    accuracy_by: Option<String>,

    /// Leave out and count the lines that cannot be read, in place of stopping
    #[arg(long, conflicts_with = "group_by")]
    skip_bad_lines: bool,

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
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where a table has two readings")]
struct ChoiceFlags {
    /// Score single words each alone, as a word list
    #[arg(long, conflicts_with_all = ["group_by", "context_column"])]
    isolated: bool,

    /// What a text such as NA or #N/A is
    #[arg(long, value_name = "READING", ignore_case = true)]
    missing: Option<Missing>,

    /// Take a quoted cell as one text, even if its lines look like rows
    #[arg(long, conflicts_with = "no_quoting")]
    quoting: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Missing {
    /// A text to score like any other
    Text,
}

fn perplexity(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&number: &f64| number >= 0.0).ok_or("expected a number such as 200")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Scoring")]
struct Method {
    /// Begin each text with the BOS token, so that its first word is scored too
    #[arg(long, value_name = "BOOL", default_value = "true", action = clap::ArgAction::Set)]
    add_bos: bool,

    /// Apply the word-boundary correction of Pimentel and Meister (2024)
    #[arg(long)]
    bow_correction: bool,

    /// Add the entropy and the rank at each token or word, and bits per byte to totals
    #[arg(long)]
    entropy: bool,

    /// The sliding window's stride, for a text longer than the context [default: half the context]
    #[arg(long, value_name = "TOKENS")]
    stride: Option<usize>,

    /// What goes between a context and its text, or between a group's rows [default: a space, unless white space is
    /// there already]
    #[arg(long, value_name = "TEXT")]
    separator: Option<String>,
}

impl Score {
    pub fn run(mut self) -> Result<(), Error> {
        // Nothing is generated, so a setting that cannot be honoured is no reason to stop.
        self.local.pass_over_model_defaults();
        let options = Arc::new(self.options()?);
        check(&options).map_err(usage)?;
        let destination =
            &Destination::new(self.output.as_deref(), &options.files, self.overwrite, true).map_err(usage)?;
        let is_resumable = destination.file().is_some();
        if self.resume && !is_resumable {
            return Err(usage("--resume needs a file as --output"));
        }
        if self.resume && score::began_at_f16(destination) {
            self.local.default_to_f16();
        }
        let survey = Survey::new(&options, destination)?;
        let advice = match destination.file() {
            Some(_) => "the results are incomplete; to go on, run the command again with --resume and no --overwrite",
            None => "the results are incomplete",
        };
        let (local, names) = (&self.local, &Default::default());
        let launch = Launch { local, names, destination, needs_digests: is_resumable, advice };
        let (job, time) = launch.run(async |host, served| {
            score::Score::try_options(host, &options).await.map_err(refusal)?;
            score::Score::start(survey, host, destination, &served)
        })?;
        let (texts, seconds) = (job.texts, time.as_secs_f64());
        tracing::info!("scored {texts} texts in {seconds:.1} s, {:.0} tokens a second", job.tokens as f64 / seconds);
        conclude(&job.checkpoint.position.tally, options.filter.is_set())
    }

    fn options(&self) -> Result<Options, Error> {
        let Self { ref input, ref method, min_perplexity, max_perplexity, bom, provenance, resume, .. } = *self;
        let InputFlags { format, header_line, split, encoding, skip_bad_lines, no_quoting, no_trim, .. } = *input;
        let columns = WantedColumns {
            texts: input.column.clone(),
            context: input.context_column.clone(),
            group_by: input.group_by.clone(),
            accuracy_by: input.accuracy_by.clone(),
        };
        let filter = Filter { min_perplexity, max_perplexity };
        let wants_totals = !columns.group_by.is_empty() || columns.texts.len() > 1 || filter.is_set();
        let level = self.by.unwrap_or(if wants_totals { Level::Totals } else { Level::Words });
        let scoring = Scoring {
            separator: method.separator.clone(),
            continues: !columns.group_by.is_empty(),
            start_token: method.add_bos,
            correct_word_boundaries: method.bow_correction,
            stride: method.stride,
            summary_only: level == Level::Totals,
            uncertainty: method.entropy,
            ..Scoring::default()
        };
        let ChoiceFlags { isolated, missing, quoting } = self.choices;
        Ok(Options {
            files: self.files.iter().map(|file| Source::new(file)).collect(),
            input: InputOptions { format, columns, header_line, split, encoding, skip_bad_lines, no_quoting, no_trim },
            choices: Choices { isolated, missing_is_text: missing.is_some(), quoting },
            scoring,
            level,
            filter,
            format: self.output_format()?,
            bom,
            provenance,
            resume,
        })
    }

    fn output_format(&self) -> Result<OutputFormat, Error> {
        let path = self.output.clone().unwrap_or_default();
        let (_, plain) = Compression::of_name(&path);
        let is_named = |extension: &&str| plain.extension().is_some_and(|given| given.eq_ignore_ascii_case(extension));
        Ok(match (self.to, Format::of(&path)) {
            (Some(format), _) => format,
            (None, Some(Format::Jsonl)) => OutputFormat::Jsonl,
            (None, Some(Format::Tsv)) => OutputFormat::Tsv,
            (None, _) if ["xlsx", "xls", "ods", "parquet"].iter().any(is_named) => {
                let problem = "--output: the results are CSV, TSV or JSON Lines; name the file for one of those";
                return Err(usage(problem));
            }
            (None, _) => OutputFormat::Csv,
        })
    }
}

/// Refuses what clap's rules cannot express.
fn check(options: &Options) -> Result<(), String> {
    let (is_paired, columns) = (options.is_paired(), &options.input.columns);
    let pairs = "several --column flags compare each row's texts as wholes, so they do not go with";
    let mistakes = [
        (is_paired && options.is_grouped(), format!("{pairs} --group-by")),
        (is_paired && options.level != Level::Totals, format!("{pairs} --by words or tokens")),
        (is_paired && options.filter.is_set(), format!("{pairs} a range of perplexity")),
        (columns.accuracy_by.is_some() && !is_paired, "--accuracy-by needs two --column flags".into()),
        (
            options.scoring.separator.is_some() && !options.has_context(),
            "--separator needs --context-column or --group-by".into(),
        ),
        (options.filter.range().is_empty(), "--min-perplexity is above --max-perplexity".into()),
        (
            options.files.iter().filter(|file| file.is_stdin()).count() > 1,
            "standard input can be read only once".into(),
        ),
    ];
    mistakes.into_iter().find(|(is_made, _)| *is_made).map_or(Ok(()), |(_, problem)| Err(problem))
}

/// Writes the totals to standard error, whatever the log's level, and gives the run's outcome.
fn conclude(tally: &Tally, is_filtered: bool) -> Result<(), Error> {
    tally.summary(is_filtered).iter().for_each(|line| terminal::remark(&format!("{line}\n")));
    let Tally { scored, failed, skipped, .. } = tally;
    match (scored, failed, skipped) {
        (0, 0, 1..) => Err("no line could be read".into()),
        (_, 1.., _) => Err(Status::Partial.error(format!("{failed} of {} texts were left out", scored + failed))),
        _ => Ok(()),
    }
}
