//! `gpt2-server batch` answers a file of requests in OpenAI's batch format.

use std::path::PathBuf;

use encoding_rs::Encoding;

use super::job::{Launch, parse_encoding, usage};
use super::local::Local;
use super::name_flags::NameFlags;
use super::status::{Error, Status};
use crate::jobs::batch::{self, Survey, Version};
use crate::jobs::records::Source;
use crate::jobs::{Destination, Job};

#[derive(clap::Args)]
#[command(after_help = r#"Each line is a request to any POST route that calls a model, with no streaming:
  {"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": {"prompt": "Hello", "max_tokens": 20}}

Examples:
  gpt2-server batch requests.jsonl -o results.jsonl     run it again to resume
  gpt2-server batch requests.jsonl --alias gpt-4o-mini  for requests that name that model"#)]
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
        let inputs = [Source::new(&self.file)];
        let destination = Destination::new(self.output.as_deref(), &inputs, self.overwrite, false).map_err(usage)?;
        let survey = Survey::new(&inputs[0], self.encoding, &destination)?;
        if survey.version == Version::One {
            self.local.pass_over_model_defaults();
        }
        if survey.version <= Version::Two {
            self.local.default_to_f16();
        }
        let advice = match destination.file() {
            Some(_) if self.overwrite => "run the command again without --overwrite to resume",
            Some(_) => "run the same command to resume",
            None => "only a run with a file as --output can be resumed",
        };
        let (local, names, destination) = (&self.local, &self.names, &destination);
        let launch = Launch { local, names, destination, needs_digests: true, advice };
        conclude(&launch.run(async |host, served| Ok(survey.start(host, served)))?.0)
    }
}

fn conclude(job: &batch::Batch) -> Result<(), Error> {
    let (results, earlier, failures) = (job.records(), job.earlier.failures, job.earlier.failures + job.tally.failures);
    if failures == 0 {
        tracing::info!("answered {results} requests");
        return Ok(());
    }
    let mut message = format!("{failures} of {results} requests failed; their results have an `error`");
    if earlier > 0 {
        message += &format!(". {earlier} failed in an earlier run, and are tried again only with --overwrite");
    }
    Err(Status::Partial.error(message))
}
