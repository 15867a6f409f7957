//! `gpt2-server score`: its flags, and which of them go together.

use std::path::PathBuf;
use std::sync::Arc;

use super::job::{Launch, usage};
use super::local::Local;
use super::status::{Error, refusal};
use super::terminal;
use super::texts::{TextFlags, outcome, refuse, table_format, values};
use crate::jobs::Destination;
use crate::jobs::records::OutputFormat;
use crate::jobs::score::{self, Filter, Level, Options, Tally};
use crate::params::{LayerChoice, MAX_ALTERNATIVES};
use crate::service::{Missing, Scoring};

values!(Level: Tokens = "tokens", Words = "words", Totals = "totals" "One row for each text, with its perplexity");

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpt2-server score sentences.txt               surprisal of each word, in bits
  gpt2-server score words.xlsx --column word --group-by item --order-by position --entropy -o surprisals.csv
  gpt2-server score pairs.csv --column good --column bad --accuracy-by phenomenon
  gpt2-server score shards/*.jsonl.gz --max-perplexity 200 --skip-bad-lines --resume -o kept.jsonl.zst
  echo \"The cat sat on the mat.\" | gpt2-server score - --by tokens")]
pub struct Score {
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
    #[arg(long, value_name = "X", value_parser = perplexity, conflicts_with = "grouping")]
    min_perplexity: Option<f64>,

    /// Keep only the texts with at most this perplexity
    #[arg(long, value_name = "X", value_parser = perplexity, conflicts_with = "grouping")]
    max_perplexity: Option<f64>,

    /// With minimal pairs, also give the accuracy for each value of this column
    #[arg(long, value_name = "COLUMN", conflicts_with = "grouping")]
    accuracy_by: Option<String>,

    #[command(flatten)]
    texts: TextFlags,
    #[command(flatten)]
    method: Method,
    #[command(flatten)]
    local: Local,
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

    /// Add the variance of the log-probability under the model's distribution, and all that --entropy adds
    #[arg(long)]
    variance: bool,

    /// Add this many of the likeliest tokens at each token or word, with their log-probabilities
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true,
        value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(..=MAX_ALTERNATIVES as u64))]
    alternatives: usize,

    /// Score with the logit lens at this index into transformers' hidden_states, at several such as 0,6,12, or at all
    #[arg(long, value_name = "INDEX", allow_hyphen_values = true)]
    layer: Option<LayerChoice>,

    /// Score each word after only this many words before it
    #[arg(long, value_name = "N")]
    context_words: Option<usize>,
}

impl Score {
    pub fn run(mut self) -> Result<(), Error> {
        // Nothing is generated, so a setting that cannot be honoured is no reason to stop.
        self.local.pass_over_model_defaults();
        let options = Arc::new(self.options()?);
        check(&options)?;
        let destination =
            &Destination::new(self.output.as_deref(), &options.selection.files, self.overwrite, true).map_err(usage)?;
        let is_resumable = destination.file().is_some();
        if self.resume && !is_resumable {
            return Err(usage("--resume needs a file as --output"));
        }
        if self.resume && score::began_at_f16(destination) {
            self.local.default_to_f16();
        }
        let survey = score::Score::survey(&options)?;
        self.local.set_aside(survey.kept_bytes(score::Score::word_bytes(&options)));
        let advice = match destination.file() {
            Some(_) => "the results are incomplete; to go on, run the command again with --resume and no --overwrite",
            None => "the results are incomplete",
        };
        let (local, names) = (&self.local, &Default::default());
        let launch = Launch { local, names, destination, needs_digests: is_resumable, advice };
        let (job, time) = launch.run(async |host, served| {
            score::Score::try_options(host, &options).await.map_err(refusal)?;
            score::Score::start(&options, survey, host, destination, &served)
        })?;
        let (texts, seconds) = (job.texts, time.as_secs_f64());
        let speed = (job.tokens > 0).then(|| format!(", {:.0} tokens a second", job.tokens as f64 / seconds));
        tracing::info!("scored {texts} texts in {seconds:.1} s{}", speed.unwrap_or_default());
        conclude(&job.checkpoint.position.tally, options.filter.is_set())
    }

    fn options(&self) -> Result<Options, Error> {
        let Self { ref method, min_perplexity, max_perplexity, bom, provenance, resume, .. } = *self;
        let (selection, filter) =
            (self.texts.selection(self.accuracy_by.clone())?, Filter { min_perplexity, max_perplexity });
        let wants_totals = selection.is_grouped() || selection.is_paired() || filter.is_set();
        let level = self.by.unwrap_or(if wants_totals { Level::Totals } else { Level::Words });
        let scoring = Scoring {
            separator: selection.separator.clone(),
            skips_empty: selection.rules.missing == Some(Missing::Empty),
            start_token: method.add_bos,
            correct_word_boundaries: method.bow_correction,
            stride: method.stride,
            context_words: method.context_words,
            layers: method.layer.clone(),
            summary_only: level == Level::Totals,
            uncertainty: method.entropy || method.variance,
            alternatives: method.alternatives,
            ..Scoring::default()
        };
        let format = table_format("--output", &self.output.clone().unwrap_or_default(), self.to)?;
        let (selection, variance) = (Arc::new(selection), method.variance);
        Ok(Options { selection, scoring, variance, level, filter, format, bom, provenance, resume })
    }
}

fn check(Options { selection, scoring, level, filter, variance, .. }: &Options) -> Result<(), Error> {
    let (is_paired, has_layers) = (selection.is_paired(), scoring.layers.as_ref().is_some_and(|layers| layers.is_list));
    let pairs = "several --column flags compare each row's texts as wholes, so they do not go with";
    let has_no_forecast = *level == Level::Totals && !selection.has_context();
    refuse([
        (is_paired && *level != Level::Totals, format!("{pairs} --by words or tokens")),
        (is_paired && filter.is_set(), format!("{pairs} a range of perplexity")),
        (selection.input.columns.accuracy_by.is_some() && !is_paired, "--accuracy-by needs two --column flags".into()),
        (
            has_layers && (is_paired || filter.is_set()),
            "minimal pairs and a range of perplexity take one --layer".into(),
        ),
        (
            has_no_forecast && (*variance || scoring.alternatives > 0),
            "--variance and --alternatives need --by words or tokens, a context or groups".into(),
        ),
        (filter.range().is_empty(), "--min-perplexity is above --max-perplexity".into()),
    ])
}

/// Writes the totals to standard error, whatever the log's level, and gives the run's outcome.
fn conclude(tally: &Tally, is_filtered: bool) -> Result<(), Error> {
    tally.summary(is_filtered).iter().for_each(|line| terminal::remark(&format!("{line}\n")));
    outcome(tally.scored, tally.failed, tally.skipped)
}
