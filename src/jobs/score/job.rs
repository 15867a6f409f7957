//! `score` as a job: it writes, counts and checkpoints each unit's scores.

use std::collections::HashSet;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::checkpoint::Checkpoint;
use super::history::{EarlierRun, check_replaceable, refusal};
use super::measures::difference;
use super::options::Options;
use super::sheet::Sheet;
use super::survey::Survey;
use super::units::{Row, Unit};
use crate::host::Host;
use crate::jobs::digests::{Served, digest_json};
use crate::jobs::{Destination, Error, History, Job, Observer, Outcome, ResultsFile, Run, Sink};
use crate::service::{self, Scoring, TextScore};

/// Later bad lines are only counted.
const MAX_SKIPS_SHOWN: u64 = 20;

pub struct Score {
    host: Arc<Host>,
    sheet: Sheet,
    /// Where checkpoints go. It is `None` for a stream, and once one could not be written.
    path: Option<PathBuf>,
    /// The checkpoint that an earlier run left.
    saved: Option<Checkpoint>,
    pub checkpoint: Checkpoint,
    /// What has been said of the texts, so that each thing is said once.
    remarks: HashSet<&'static str>,
    /// The texts and the tokens that this run has scored itself.
    pub texts: usize,
    pub tokens: usize,
}

impl Score {
    /// Scores an empty text, which validates the options before the output is overwritten.
    pub async fn try_options(host: &Host, options: &Options) -> service::Result<()> {
        host.run(Scoring { texts: vec![String::new()], ..options.scoring.clone() }, 0).await.map(drop)
    }

    /// `served` is needed only if the results go to a file.
    pub fn start(
        survey: Survey,
        host: &Arc<Host>,
        destination: &Destination,
        served: &Served,
    ) -> Result<Run<Self>, Error> {
        let (Survey { mut sheet, units, total, keeps_old_readings }, model) = (survey, host.default_model());
        let (options, path) = (Arc::clone(&sheet.options), destination.checkpoint.clone());
        let (mut checkpoint, mut saved) = (Checkpoint { keeps_old_readings, ..Checkpoint::default() }, None);
        sheet.measures.name_model(&model.identity, &options);
        if let Some(path) = &path {
            let mut flags = sheet.describe(Some(options.scoring.stride.unwrap_or(model.context() / 2)));
            flags["output"] = json!([options.format, destination.compression, options.bom]);
            (checkpoint.model, checkpoint.flags) = (served.of(&model).model.clone(), digest_json(flags));
            saved = if destination.overwrites { Ok(None) } else { Checkpoint::read(path) }.map_err(|problem| {
                format!(
                    "{}: the run's checkpoint goes here, but this is none ({problem}); choose another --output, or add \
                     --overwrite to replace both",
                    path.display()
                )
            })?;
        }
        let (host, remarks) = (Arc::clone(host), HashSet::new());
        let job = Self { host, sheet, path, saved, checkpoint, remarks, texts: 0, tokens: 0 };
        Ok(Run { job, items: units, total })
    }

    /// Counts a row that the model has scored, and says whether it belongs in the results.
    fn count(&mut self, unit: &Unit, row: &Row, scores: &[TextScore], observer: &dyn Observer) -> Result<bool, Error> {
        if scores.len() > 1 {
            // An empty text has a probability of 1, and would win every comparison.
            if let Some(((name, _), _)) = row.record.texts().zip(scores).find(|(_, score)| score.scored_tokens == 0) {
                self.leave_out(unit, row, &format_args!("`{name}` has nothing to score"), observer);
                return Ok(false);
            }
            let counted = self.checkpoint.position.tally.count_pair(&row.record, difference(scores) > 0.0);
            counted.map_err(|problem| format!("{}, line {}: {problem}", unit.file, row.record.line))?;
        }
        let is_kept = self.sheet.options.filter.keeps(&scores[0]);
        self.texts += 1;
        self.checkpoint.position.tally.scored += 1;
        self.checkpoint.position.tally.filtered += u64::from(!is_kept);
        Ok(is_kept)
    }

    fn leave_out(&mut self, unit: &Unit, row: &Row, reason: &dyn Display, observer: &dyn Observer) {
        observer.warn(&format!("{}, line {}: left out: {reason}", unit.file, row.record.line));
        self.checkpoint.position.tally.failed += 1;
    }
}

impl Job for Score {
    type Item = Unit;

    const RECORDS: &str = "texts";

    fn records(&self) -> u64 {
        self.checkpoint.position.tally.records()
    }

    fn history<'a>(&'a mut self, results: &'a ResultsFile) -> Result<Option<impl History<Unit>>, Error> {
        let Some(path) = self.path.as_ref().filter(|_| self.sheet.options.resume) else {
            return check_replaceable(results, self.saved.take()).map(|()| None);
        };
        let missing = || refusal(results, &format!("its checkpoint, {}, is missing", path.display()));
        EarlierRun::open(results, self.saved.take().ok_or_else(missing)?, &mut self.checkpoint, &self.sheet, &self.host)
    }

    fn write_header(&self, out: &mut Sink) -> io::Result<()> {
        self.sheet.write_header(out).and_then(|()| out.commit())
    }

    fn write(
        &mut self,
        unit: &Unit,
        outcome: Outcome<Unit>,
        out: &mut Sink,
        observer: &dyn Observer,
    ) -> Result<(), Error> {
        for Row { record, .. } in unit.rows() {
            if let Some(remark) = record.remark().filter(|&remark| self.remarks.insert(remark)) {
                observer.warn(&format!("{}, line {}: {remark} (said only once)", unit.file, record.line));
            }
        }
        if let Err(fault) = &unit.rows {
            self.checkpoint.position.tally.skipped += 1;
            match self.checkpoint.position.tally.skipped {
                ..MAX_SKIPS_SHOWN => observer.warn(&format!("skipped {fault}")),
                MAX_SKIPS_SHOWN => observer.warn(&format!("skipped {fault} (later ones are only counted)")),
                _ => {}
            }
        }
        match outcome {
            Ok(Some(surprisals)) => {
                let vocabulary = &self.host.default_model().tokenizer.vocabulary;
                for (row, scores) in unit.scored_rows(&surprisals, vocabulary) {
                    if self.count(unit, row, &scores, observer)? {
                        self.sheet.write(out, &unit.file, row, &scores, vocabulary)?;
                    }
                }
                self.tokens += surprisals.prompt_tokens;
            }
            Ok(None) => {}
            Err(error) => unit.rows().iter().for_each(|row| self.leave_out(unit, row, &error, observer)),
        }
        self.checkpoint.position.units += 1;
        self.checkpoint.position.input = unit.digest(self.checkpoint.position.input);
        Ok(())
    }

    fn save(&mut self, results: &ResultsFile, is_finished: bool, observer: &dyn Observer) -> Result<(), Error> {
        let (Some(path), resume) = (&self.path, self.sheet.options.resume) else { return Ok(()) };
        let about = |error: io::Error| format!("{}: {error}", path.display());
        self.checkpoint.is_finished = is_finished;
        match self.checkpoint.save(path, results).map_err(about) {
            // A run that was not asked to be resumable goes on without checkpoints if they cannot be written.
            Err(problem) if !resume => {
                observer.warn(&format!("this run cannot be resumed: {problem}"));
                self.path = None;
            }
            // With --resume the checkpoint stays, so that the same command again does no harm.
            Ok(()) if is_finished && !resume => std::fs::remove_file(path).map_err(about)?,
            saved => saved?,
        }
        Ok(())
    }
}
