//! `gpt2-server embed`: its flags, and which of them go together.

use std::path::PathBuf;
use std::sync::Arc;

use super::job::{Launch, usage};
use super::local::Local;
use super::status::{Error, refusal};
use super::texts::{TextFlags, outcome, refuse, table_format, values};
use crate::jobs::Destination;
use crate::jobs::embed::{self, Options};
use crate::params::LayerChoice;
use crate::service::Pooling;

values!(Pooling:
    Mean = "mean" "One vector for each text or row: the mean of its tokens",
    Last = "last" "One vector for each text or row: its last token's",
    Words = "words" "One for each word, which is the mean of its tokens",
    Tokens = "tokens"
);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Side {
    /// Keep a text's end
    Left,
    /// Keep its start
    Right,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpt2-server embed sentences.txt -o sentences.npy
  gpt2-server embed story.txt --split none --pooling words --layer 8 -o words.npy
  gpt2-server embed reading.xlsx --column word --group-by item --order-by position --layer 6,8 -o words.npy")]
pub struct Embed {
    /// Where to write the vectors, as a NumPy array of float32
    #[arg(long, short, value_name = "FILE.npy")]
    output: PathBuf,

    /// Where to write the table that says what each vector is for, as CSV, TSV or JSON Lines [default: FILE.rows.csv]
    #[arg(long, value_name = "FILE")]
    rows: Option<PathBuf>,

    /// Begin the table with a byte-order mark, without which Excel misreads accents
    #[arg(long)]
    bom: bool,

    /// Replace those two files if they exist
    #[arg(long)]
    overwrite: bool,

    #[command(flatten)]
    texts: TextFlags,
    #[command(flatten)]
    method: Method,
    #[command(flatten)]
    local: Local,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Vectors")]
struct Method {
    /// Which tokens' states each vector is the mean of
    #[arg(long, default_value = "mean", ignore_case = true)]
    pooling: Pooling,

    /// An index into transformers' hidden_states; several such as 0,6,12, or all, give the array a third axis
    #[arg(long, value_name = "INDEX", default_value = "-1", allow_hyphen_values = true)]
    layer: LayerChoice,

    /// Read the BOS token before each text, as score does
    #[arg(long, value_name = "BOOL", default_value = "false", action = clap::ArgAction::Set)]
    add_bos: bool,

    /// Scale each vector to length 1
    #[arg(long)]
    normalize: bool,

    /// The sliding window's stride, for a text longer than the context [default: half the context]
    #[arg(long, value_name = "TOKENS")]
    stride: Option<usize>,

    /// Keep only this many tokens of each text; -1 keeps as many as fit
    #[arg(long, value_name = "N", allow_negative_numbers = true, conflicts_with_all = ["grouping", "context_column"])]
    truncate_prompt_tokens: Option<i128>,

    /// The side of a text that is cut
    #[arg(long, value_name = "SIDE", default_value = "left", ignore_case = true, requires = "truncate_prompt_tokens")]
    truncation_side: Side,
}

impl Embed {
    pub fn run(mut self) -> Result<(), Error> {
        // Nothing is generated, so a setting that cannot be honoured is no reason to stop.
        self.local.pass_over_model_defaults();
        self.local.only_read();
        let rows = self.rows.clone().unwrap_or_else(|| self.output.with_extension("rows.csv"));
        let Method { pooling, layer, add_bos, normalize, stride, truncate_prompt_tokens, truncation_side } =
            self.method;
        let options = Arc::new(Options {
            selection: Arc::new(self.texts.selection(None)?),
            pooling,
            layers: layer,
            start_token: add_bos,
            stride,
            truncation: truncate_prompt_tokens,
            keeps_start: truncation_side == Side::Right,
            normalize,
            format: table_format("--rows", &rows, None)?,
            bom: self.bom,
        });
        let is_npy = self.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
        let joins_tokens =
            options.selection.separator.as_ref().is_some_and(|separator| !separator.contains(char::is_whitespace));
        refuse([
            (!is_npy, "--output: the vectors are a NumPy array, so give them a name that ends in .npy"),
            (joins_tokens, "--separator must hold white space here, or one token could span several rows"),
        ])?;
        let open = |path| Destination::new(Some(path), &options.selection.files, self.overwrite, false);
        let destination =
            &open(&self.output).and_then(|vectors| open(&rows)?.with_companion(&vectors)).map_err(usage)?;
        let survey = embed::Embed::survey(&options)?;
        self.local.set_aside(survey.kept_bytes(embed::Embed::WORD_BYTES));
        let (local, names, advice) = (&self.local, &Default::default(), "the vectors and their table are incomplete");
        let (job, time) = Launch { local, names, destination, needs_digests: false, advice }.run(async |host, _| {
            embed::Embed::try_options(host, &options).await.map_err(refusal)?;
            embed::Embed::start(&options, survey, host, &self.output)
        })?;
        let (output, rows, seconds) = (self.output.display(), rows.display(), time.as_secs_f64());
        tracing::info!("wrote {} vectors to {output} in {seconds:.1} s, and their table to {rows}", job.vectors());
        outcome(job.embedded, job.failed, job.skipped)
    }
}
