//! `gpt2-server score`

mod sheet;

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use self::sheet::{Columns, Level, Sheet};
use super::local::Local;
use super::pipeline::{self, Job};
use super::progress::Progress;
use super::status::refusal;
use super::{Error, Status, files};
use crate::api::ApiError;
use crate::records::{Input, Layout, Output, OutputFormat, Record, is_rereadable};
use crate::service::{Scoring, Service, Surprisals};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpt2-server score sentences.txt               surprisal of each word, in bits
  gpt2-server score items.csv --column stimulus --bow-correction -o words.csv
  gpt2-server score corpus.jsonl --by totals -o perplexities.jsonl
  echo \"The cat sat on the mat.\" | gpt2-server score - --by tokens")]
pub struct Score {
    /// Plain text, CSV, TSV or JSON Lines; - is standard input
    file: PathBuf,

    /// What each row of the results is about
    #[arg(long, default_value = "words", ignore_case = true)]
    by: Level,

    /// Where to write the results [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The results' format [default: from the name of --output, or else csv]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: Option<OutputFormat>,

    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    method: Method,
    #[command(flatten)]
    local: Local,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Scoring")]
struct Method {
    /// Begin each text with the document-start token, so that its first word has a score too
    #[arg(long, value_name = "BOOL", default_value = "true", action = clap::ArgAction::Set)]
    add_bos: bool,

    /// Apply the word-boundary correction of Pimentel and Meister (2024)
    #[arg(long)]
    bow_correction: bool,

    /// How far each window of a text longer than the context moves [default: half the context]
    #[arg(long, value_name = "TOKENS")]
    stride: Option<usize>,

    /// What goes between a context and its text [default: a space, unless white space is there already]
    #[arg(long, value_name = "TEXT", requires = "context_column")]
    separator: Option<String>,
}

struct Text {
    /// From 1, among the file's texts.
    row: usize,
    record: Record,
    method: Method,
    level: Level,
}

impl Job for Text {
    type Output = Surprisals;

    fn bytes(&self) -> usize {
        self.record.bytes()
    }

    async fn run(&self, service: &Arc<Service>) -> Result<Surprisals, ApiError> {
        let ticket = service.admit_text(self.bytes())?;
        let scoring = Scoring {
            texts: vec![self.record.text().to_owned()],
            contexts: Vec::from_iter(self.record.context().map(str::to_owned)),
            separator: self.method.separator.clone(),
            start_token: self.method.add_bos,
            correct_word_boundaries: self.method.bow_correction,
            stride: self.method.stride,
            summary_only: self.level == Level::Totals,
        };
        Ok(service.score(ticket, scoring).await?)
    }
}

impl Score {
    pub fn run(self) -> Result<(), Error> {
        let (output, format) = (files::output_path(&self.file, self.output.as_deref())?, self.output_format()?);
        let (total, columns) = self.survey(format)?;
        let mut input = Input::open(&self.file, &self.layout)?;
        let name = input.name().to_owned();
        tracing::info!("reading {name} as {}", input.description());
        self.local.run(async |service| {
            let out: Box<dyn Write> = match output {
                Some(path) => Box::new(File::create(path).map_err(|error| format!("{}: {error}", path.display()))?),
                None => Box::new(std::io::stdout()),
            };
            let mut sheet = Sheet::new(Output::new(format, out), self.by, columns);
            let progress = Progress::new("texts", 0, total, output.is_none());
            let (method, level) = (self.method.clone(), self.by);
            let records = std::iter::from_fn(move || input.next_record().transpose());
            let texts = (1..)
                .zip(records)
                .map(move |(row, record)| Ok(Text { row, record: record?, method: method.clone(), level }));
            let (began, mut scored, mut tokens, mut failed) = (Instant::now(), 0, 0, 0);
            let (vocabulary, mut oddities) = (&service.tokenizer.vocabulary, HashSet::new());
            pipeline::run(service, texts, |text, result| {
                if let Some(oddity) = text.record.hidden_oddity().filter(|&oddity| oddities.insert(oddity)) {
                    let line = text.record.line;
                    progress.warn(&format!(
                        "{name}, line {line}: {oddity} is scored as it stands, here and in any later text"
                    ));
                }
                match result {
                    Ok(surprisals) => {
                        surprisals
                            .texts(vocabulary)
                            .try_for_each(|score| sheet.write(text.row, &text.record, score, vocabulary))?;
                        (scored, tokens) = (scored + 1, tokens + surprisals.prompt_tokens);
                    }
                    Err(error) if matches!(error.field(), Some("stride" | "add_bos")) => return Err(refusal(error)),
                    Err(error) => {
                        progress.warn(&format!("{name}, line {}: left out: {}", text.record.line, error.message()));
                        failed += 1;
                    }
                }
                progress.advance();
                Ok(())
            })
            .await?;
            sheet.finish()?;
            drop(progress);
            let seconds = began.elapsed().as_secs_f64();
            tracing::info!("scored {scored} texts in {seconds:.1} s, {:.0} tokens a second", tokens as f64 / seconds);
            if failed > 0 {
                Err(Status::Partial.error(format!("{failed} of {} texts were left out", scored + failed)))
            } else {
                Ok(())
            }
        })
    }

    fn output_format(&self) -> Result<OutputFormat, Error> {
        let extension = self.output.as_ref().and_then(|path| path.extension()).unwrap_or_default();
        match (self.to, &*extension.to_string_lossy().to_lowercase()) {
            (Some(format), _) => Ok(format),
            (None, "jsonl" | "ndjson" | "json") => Ok(OutputFormat::Jsonl),
            (None, "tsv" | "tab") => Ok(OutputFormat::Tsv),
            (None, "xlsx" | "xls" | "ods" | "parquet" | "gz") => {
                Err(Status::Usage
                    .error("--output: the results are CSV, TSV or JSON Lines; name the file for one of those"))
            }
            (None, _) => Ok(OutputFormat::Csv),
        }
    }

    /// Reads a file through, so that a fault in it shows now and not after hours of scoring.
    fn survey(&self, format: OutputFormat) -> Result<(Option<u64>, Columns), Error> {
        let mut columns = Columns::default();
        if !is_rereadable(&self.file) {
            return Ok((None, columns));
        }
        let (mut input, mut count) = (Input::open(&self.file, &self.layout)?, 0);
        while let Some(record) = input.next_record()? {
            if format != OutputFormat::Jsonl {
                columns.add(&record, self.by)?;
            }
            count += 1;
        }
        Ok((Some(count), columns))
    }
}
