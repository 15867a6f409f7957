//! `batch` as a job: a line of results for each request.

use std::collections::BTreeSet;
use std::sync::Arc;

use encoding_rs::Encoding;

use super::history::{EarlierResults, Tally};
use super::request::{Request, Requests};
use super::version::Version;
use crate::host::Host;
use crate::jobs::digests::Served;
use crate::jobs::records::{Lines, Source};
use crate::jobs::{Destination, Error, History, Job, Observer, Outcome, ResultsFile, Run, Sink};

/// How many unknown fields a run names, each once.
const MAX_NAMED_FIELDS: usize = 64;

/// What is settled before the models load.
pub struct Survey {
    lines: Lines,
    total: Option<u64>,
    /// The version in which the results began, whose defaults still apply.
    pub version: Version,
}

impl Survey {
    pub fn new(input: &Source, encoding: Option<&'static Encoding>, destination: &Destination) -> Result<Self, Error> {
        let mut total = None;
        if input.is_rereadable() {
            let (mut lines, count) = (Lines::read(input, encoding)?, total.insert(0));
            while lines.skip_blank()?.next_line()?.is_some() {
                *count += 1;
            }
        }
        let version =
            destination.file().filter(|_| !destination.overwrites).and_then(Version::of_file).unwrap_or_default();
        Ok(Self { lines: Lines::read(input, encoding)?, total, version })
    }

    pub fn start(self, host: &Arc<Host>, served: Served) -> Run<Batch> {
        let (input, (tally, earlier, unknown_fields)) = (self.lines.name().to_owned(), Default::default());
        let job = Batch { host: Arc::clone(host), input, tally, earlier, unknown_fields };
        let requests = Requests::new(self.lines, Arc::clone(host), served, self.version);
        Run { job, items: Box::new(requests), total: self.total }
    }
}

pub struct Batch {
    host: Arc<Host>,
    input: String,
    /// The counts of this run.
    pub tally: Tally,
    /// The counts of the runs that it went on from.
    pub earlier: Tally,
    unknown_fields: BTreeSet<String>,
}

impl Job for Batch {
    type Item = Request;

    const RECORDS: &str = "results";

    fn records(&self) -> u64 {
        self.earlier.results + self.tally.results
    }

    fn history<'a>(&'a mut self, results: &'a ResultsFile) -> Result<Option<impl History<Request>>, Error> {
        Ok(Some(EarlierResults::open(results, &self.host, &mut self.earlier)?))
    }

    fn write(
        &mut self,
        request: &Request,
        outcome: Outcome<Request>,
        out: &mut Sink,
        observer: &dyn Observer,
    ) -> Result<(), Error> {
        request.write_result(&outcome, out)?;
        let warn = |message: String| observer.warn(&format!("{}, line {}: {message}", self.input, request.line));
        for field in std::mem::take(&mut *request.progress.unknown_fields.lock()) {
            if self.unknown_fields.len() < MAX_NAMED_FIELDS && self.unknown_fields.insert(field.clone()) {
                warn(format!("{field:?} is no field, and changes nothing"));
            }
        }
        if let Err(error) = &outcome {
            let advice = if error.code() == "model_not_found" { "; --alias adds a name" } else { "" };
            warn(format!("{error}{advice}"));
        }
        self.tally.count(outcome.is_ok());
        Ok(())
    }
}
