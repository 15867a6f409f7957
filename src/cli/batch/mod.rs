//! `gpt2-server batch`

mod request;
mod resume;

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use self::request::Requests;
use self::resume::Tally;
use super::local::Local;
use super::progress::Progress;
use super::{Error, Status, files, pipeline};
use crate::api::models::Catalogue;
use crate::config::Aliases;
use crate::platform;
use crate::records::{Encoding, Lines, is_rereadable, parse_encoding};

#[derive(clap::Args)]
#[command(
    after_help = r#"Each line is a request to /v1/completions, /v1/chat/completions, /v1/embeddings or /v1/surprisal:
  {"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": {"prompt": "Hello", "max_tokens": 20}}

Examples:
  gpt2-server batch requests.jsonl -o results.jsonl     run it again to resume
  gpt2-server batch requests.jsonl --alias gpt-4o-mini  for requests that name that model"#
)]
pub struct Batch {
    /// Requests in OpenAI's batch format; - is standard input
    file: PathBuf,

    /// Where to write the results; if an earlier run began the file, this one goes on [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The requests' encoding, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,

    #[command(flatten)]
    aliases: Aliases,
    #[command(flatten)]
    local: Local,
}

impl Batch {
    pub fn run(self) -> Result<(), Error> {
        let path = files::output_path(&self.file, self.output.as_deref())?;
        let (total, lines) = (self.count()?, Lines::open(&self.file, self.encoding)?);
        let (name, file) = (lines.name().to_owned(), path.map(resume::open).transpose()?);
        let resumable = path.filter(|path| path.is_file());
        self.local.run(async |service| {
            let catalogue = Catalogue::new(service, &self.local.model.source.model, &self.aliases.alias);
            let model = format!("{} {}", service.name, service.kind.precision());
            let mut requests = Requests::new(lines, catalogue, model);
            let (mut tally, out): (Tally, Box<dyn Write>) = match (file, resumable) {
                (Some(mut file), Some(path)) => (resume::catch_up(&mut file, path, &mut requests)?, Box::new(file)),
                (Some(file), None) => (Tally::default(), Box::new(file)),
                (None, _) => (Tally::default(), Box::new(std::io::stdout())),
            };
            if tally.results > 0 {
                tracing::info!("resuming after {} results", tally.results);
            }
            let (mut out, mut stop) = (BufWriter::new(out), platform::stop_requests()?);
            let progress = Progress::new("requests", tally.results, total, path.is_none());
            let requests = std::iter::from_fn(move || requests.next_request().map_err(Error::from).transpose());
            let work = pipeline::run(service, requests, |request, result| {
                request.write_result(&result, &mut out)?;
                if let Err(error) = result {
                    progress.warn(&format!("{name}, line {}: {}", request.line, error.message()));
                    tally.failures += 1;
                }
                tally.results += 1;
                progress.advance();
                Ok(())
            });
            let finished = tokio::select! {
                biased;
                () = stop() => false,
                result = work => result.map(|()| true)?,
            };
            drop(progress);
            conclude(&tally, finished, resumable.is_some())
        })
    }

    fn count(&self) -> Result<Option<u64>, Error> {
        if !is_rereadable(&self.file) {
            return Ok(None);
        }
        let (mut lines, mut count) = (Lines::open(&self.file, self.encoding)?, 0);
        while lines.next_filled_or_unsound()?.is_some() {
            count += 1;
        }
        Ok(Some(count))
    }
}

fn conclude(&Tally { results, failures }: &Tally, finished: bool, resumable: bool) -> Result<(), Error> {
    if !finished {
        let advice =
            if resumable { "run the same command to resume" } else { "only a run with --output can be resumed" };
        return Err(Status::Interrupted.error(format!("interrupted after {results} results; {advice}")));
    }
    if failures > 0 {
        return Err(
            Status::Partial.error(format!("{failures} of {results} requests failed; their results have an `error`"))
        );
    }
    tracing::info!("answered {results} requests");
    Ok(())
}
