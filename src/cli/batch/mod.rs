//! `gpt2-server batch` answers a file of requests in OpenAI's batch format.

mod earlier_defaults;
mod request;
mod resume;
mod version1;

use std::collections::BTreeSet;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use encoding_rs::Encoding;

use self::request::Requests;
use self::resume::{Earlier, Tally};
use super::digests::Served;
use super::files::{Destination, SAVE_INTERVAL};
use super::local::Local;
use super::name_flags::NameFlags;
use super::progress::Progress;
use super::{Error, Status, local, pipeline};
use crate::cli::records::{Compression, Frames, Lines, Source, parse_encoding};

/// How many unknown fields a run names, each once.
const MAX_NAMED_FIELDS: usize = 64;

#[derive(clap::Args)]
#[command(
    after_help = r#"Each line is a request to /v1/completions, /v1/chat/completions, /v1/embeddings, /v1/surprisal or /classify:
  {"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": {"prompt": "Hello", "max_tokens": 20}}

Examples:
  gpt2-server batch requests.jsonl -o results.jsonl     run it again to resume
  gpt2-server batch requests.jsonl --alias gpt-4o-mini  for requests that name that model"#
)]
pub struct Batch {
    /// Requests in OpenAI's batch format; - is standard input
    file: PathBuf,

    /// Where to write the results; earlier results there are resumed, and a name that ends in .gz or .zst is compressed [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Start again, and replace --output whatever it holds
    #[arg(long, requires = "output")]
    overwrite: bool,

    /// The requests' encoding, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,

    #[command(flatten)]
    pub names: NameFlags,
    #[command(flatten)]
    local: Local,
}

impl Batch {
    pub fn run(mut self) -> Result<(), Error> {
        let input = Source::new(&self.file);
        let destination = Destination::new(self.output.as_deref(), std::slice::from_ref(&input))?;
        let (total, lines) = (self.count(&input)?, Lines::read(&input, self.encoding)?);
        let continues_version_1 = !self.overwrite && destination.file().is_some_and(version1::began);
        if continues_version_1 {
            self.local.pass_over_model_defaults();
        }
        self.local.run_into(&self.names, destination, Served::read, async |host, destination, served| {
            let (name, mut requests) =
                (input.name(), Requests::new(lines, Arc::clone(host), served, continues_version_1));
            local::exit_when_stopped(match destination.file() {
                Some(_) if self.overwrite => "run the command again without --overwrite to resume",
                Some(_) => "run the same command to resume",
                None => "only a run with a file as --output can be resumed",
            })?;
            let (mut tally, out, compression) = self.open(&destination, &mut requests).await?;
            let mut out: Box<dyn Write> = match compression {
                Some(compression) => Box::new(Frames::new(compression, out)),
                None => Box::new(BufWriter::new(out)),
            };
            let mut unknown_fields = BTreeSet::new();
            let (earlier_failures, mut flushed_at) = (tally.failures, Instant::now());
            let progress = Progress::new("requests", tally.results, total, destination.path.is_none());
            let requests = std::iter::from_fn(move || requests.next_request().map_err(Error::from).transpose());
            let outcome = pipeline::run(host, requests, |request, result| {
                request.write_result(&result, &mut out)?;
                // A compressed file waits, so that its frames are not tiny.
                if compression.is_none() || flushed_at.elapsed() >= SAVE_INTERVAL {
                    out.flush()?;
                    flushed_at = Instant::now();
                }
                for field in std::mem::take(&mut *request.progress.unknown_fields.lock()) {
                    if unknown_fields.len() < MAX_NAMED_FIELDS && unknown_fields.insert(field.clone()) {
                        progress.warn(&format!(
                            "{name}, line {}: {field:?} is no field, and changes nothing",
                            request.line
                        ));
                    }
                }
                if let Err(error) = result {
                    let advice = if error.code() == "model_not_found" { "; --alias adds a name" } else { "" };
                    progress.warn(&format!("{name}, line {}: {error}{advice}", request.line));
                    tally.failures += 1;
                }
                tally.results += 1;
                progress.advance(1);
                Ok(())
            })
            .await;
            let flushed = out.flush();
            outcome.and(flushed.map_err(Error::from))?;
            drop(progress);
            conclude(&tally, earlier_failures)
        })
    }

    /// Skips the requests that an earlier run has answered. Returns its tally, a writer that adds to its results, and
    /// the compression that they need.
    async fn open(
        &self,
        destination: &Destination,
        requests: &mut Requests,
    ) -> Result<(Tally, Box<dyn Write>, Option<Compression>), Error> {
        let Some(mut file) = destination.lock()? else {
            return Ok((Tally::default(), destination.stream()?, destination.compression));
        };
        let earlier = if self.overwrite { Earlier::default() } else { resume::catch_up(&file, requests).await? };
        if earlier.tally.results == 0 {
            return Ok((earlier.tally, file.write_from(0)?, destination.compression));
        }
        tracing::info!("resuming after {} results", earlier.tally.results);
        if earlier.compression != destination.compression {
            tracing::warn!("{} is not compressed as its name says, and goes on as it began", file.path().display());
        }
        Ok((earlier.tally, file.write_from(earlier.bytes)?, earlier.compression))
    }

    fn count(&self, input: &Source) -> Result<Option<u64>, Error> {
        if !input.is_rereadable() {
            return Ok(None);
        }
        let (mut lines, mut count) = (Lines::read(input, self.encoding)?, 0);
        while lines.next_nonblank_or_invalid()?.is_some() {
            count += 1;
        }
        Ok(Some(count))
    }
}

fn conclude(&Tally { results, failures }: &Tally, earlier_failures: u64) -> Result<(), Error> {
    if failures == 0 {
        tracing::info!("answered {results} requests");
        return Ok(());
    }
    let mut message = format!("{failures} of {results} requests failed; their results have an `error`");
    if earlier_failures > 0 {
        message += &format!(". {earlier_failures} failed in an earlier run, and are tried again only with --overwrite");
    }
    Err(Status::Partial.error(message))
}
