//! The driver of every job: it resumes, runs the items, and makes their results safe as they come.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::destination::Destination;
use super::error::Error;
use super::job::{History, Job, Observer, Reached};
use super::records::Compression;
use super::results::ResultsFile;
use super::sink::Sink;
use super::window::{self, Items};
use crate::host::Host;

/// How often a run's progress is made safe, which is the most work that an interruption costs.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Run<J: Job> {
    pub(super) job: J,
    pub(super) items: Items<J::Item>,
    /// The number of records, unless some come from a pipe.
    pub total: Option<u64>,
}

impl<J: Job> Run<J> {
    /// Returns the job with its counts, and the time that the new work took.
    pub async fn finish(
        mut self,
        host: &Arc<Host>,
        destination: &Destination,
        observer: &dyn Observer,
    ) -> Result<(J, Duration), Error> {
        let (mut results, mut kept_bytes, mut begun) = (destination.lock()?, 0, None);
        if let Some(results) = &results
            && !destination.overwrites
            && results.length()? > 0
        {
            (kept_bytes, begun) = self.resume(results).await?;
        }
        let mut out = match &mut results {
            Some(results) => append(results, kept_bytes, destination)?,
            None => Sink::new(destination.name(), destination.stream()?, destination.compression, true),
        };
        let Self { mut job, items, .. } = self;
        let save = |job: &mut J, is_finished| results.iter().try_for_each(|file| job.save(file, is_finished, observer));
        observer.begin(job.records());
        // This comes before the first byte, so that no unfinished file is ever without its history.
        save(&mut job, false)?;
        if kept_bytes == 0 {
            job.write_header(&mut out)?;
            save(&mut job, false)?;
        }
        let began = Instant::now();
        let mut saved_at = began;
        let outcome = window::run(host, Box::new(begun.map(Ok).into_iter().chain(items)), |item, outcome| {
            job.write(item, outcome, &mut out, observer)?;
            observer.reach(job.records());
            if saved_at.elapsed() >= SAVE_INTERVAL {
                out.commit()?;
                save(&mut job, false)?;
                saved_at = Instant::now();
            }
            Ok(out.commit_unless_compressed()?)
        })
        .await;
        // After a failure the results so far are written out, but the last item's may be partial, so nothing is saved.
        let committed = out.commit();
        outcome.and(committed.map_err(Error::from))?;
        save(&mut job, true)?;
        Ok((job, began.elapsed()))
    }

    /// Skips the items that an earlier run has finished. Returns the length of their results, and any item that the
    /// earlier run only began. After a refusal, no file has changed.
    async fn resume(&mut self, results: &ResultsFile) -> Result<(u64, Option<J::Item>), Error> {
        let Some(mut history) = self.job.history(results)? else { return Ok((0, None)) };
        let mut begun = None;
        while let Some(reached) = history.advance()? {
            let item = self.items.next().transpose()?;
            history.check(item.as_ref()).await?;
            if reached == Reached::Begun {
                begun = item;
                break;
            }
        }
        let kept_bytes = history.close()?;
        if self.job.records() == 0 {
            return Ok((0, begun));
        }
        tracing::info!("resuming after {} {}", self.job.records(), J::RECORDS);
        Ok((kept_bytes, begun))
    }
}

/// Drops all past `kept_bytes`, and adds to the rest in the compression that it has.
fn append(results: &mut ResultsFile, kept_bytes: u64, destination: &Destination) -> Result<Sink, Error> {
    let compression = match kept_bytes {
        0 => destination.compression,
        _ => Compression::of_content(&mut results.read(0..kept_bytes)?)?,
    };
    if compression != destination.compression {
        tracing::warn!("{} is not compressed as its name says, and goes on as it began", destination.name());
    }
    let file = results.cut(kept_bytes, destination.has_piped_input).map_err(|error| results.error(error))?;
    Ok(Sink::new(destination.name(), Box::new(file), compression, kept_bytes == 0))
}
