//! `score` as a job: it writes, counts and checkpoints each unit's scores.

use std::collections::HashSet;
use std::fmt::Display;
use std::io;
use std::sync::Arc;

use serde_json::json;

use super::checkpoint::{Checkpoint, Journal, Position};
use super::history::{EarlierRun, check_replaceable};
use super::measures::difference;
use super::options::Options;
use super::sheet::Sheet;
use super::survey::Survey;
use super::units::{self, Row, Unit};
use crate::host::Host;
use crate::jobs::destination::Destination;
use crate::jobs::digests::{Served, digest_json};
use crate::jobs::error::Error;
use crate::jobs::job::{History, Job, Observer};
use crate::jobs::results::ResultsFile;
use crate::jobs::run::Run;
use crate::jobs::sink::Sink;
use crate::jobs::window::Outcome;
use crate::service::{self, Scoring, TextScore};

/// Later bad lines are only counted.
const MAX_SKIPS_SHOWN: u64 = 20;

pub struct Score {
    host: Arc<Host>,
    sheet: Sheet,
    /// `None` for a stream, and once a checkpoint could not be written.
    journal: Option<Journal>,
    /// The checkpoint that an earlier run left.
    saved: Option<Checkpoint>,
    pub position: Position,
    /// What has been said of the texts, so that each thing is said once.
    remarks: HashSet<&'static str>,
    /// The texts and the tokens that this run has scored itself.
    pub texts: usize,
    pub tokens: usize,
}

impl Score {
    /// Scores an empty text, which validates the options before the output is overwritten.
    pub async fn try_options(host: &Host, options: &Options) -> service::Result<()> {
        units::score(host, Scoring { texts: vec![String::new()], ..options.scoring.clone() }, 0).await.map(drop)
    }

    /// `served` is needed only if the results go to a file.
    pub fn start(
        survey: Survey,
        host: &Arc<Host>,
        destination: &Destination,
        served: &Served,
    ) -> Result<Run<Self>, Error> {
        let (Survey { mut sheet, units, total, keeps_old_readings }, model) = (survey, host.default_model());
        let (options, mut journal, mut saved) = (Arc::clone(&sheet.options), None, None);
        sheet.measures.name_model(&model.identity, &options);
        if let Some(path) = &destination.checkpoint {
            let mut flags = sheet.describe(Some(options.scoring.stride.unwrap_or(model.context() / 2)));
            flags["output"] = json!([options.format, destination.compression, options.bom]);
            let model = served.of(&model).model.clone();
            journal = Some(Journal::new(path.clone(), model, digest_json(flags), keeps_old_readings));
            saved = if destination.overwrites { Ok(None) } else { Checkpoint::read(path) }.map_err(|problem| {
                format!(
                    "{}: the run's checkpoint goes here, but this is none ({problem}); choose another --output, or add \
                     --overwrite to replace both",
                    path.display()
                )
            })?;
        }
        let (position, remarks) = Default::default();
        let job = Self { host: Arc::clone(host), sheet, journal, saved, position, remarks, texts: 0, tokens: 0 };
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
            let counted = self.position.tally.count_pair(&row.record, difference(scores) > 0.0);
            counted.map_err(|problem| format!("{}, line {}: {problem}", unit.file, row.record.line))?;
        }
        let is_kept = self.sheet.options.filter.keeps(&scores[0]);
        self.texts += 1;
        self.position.tally.scored += 1;
        self.position.tally.filtered += u64::from(!is_kept);
        Ok(is_kept)
    }

    fn leave_out(&mut self, unit: &Unit, row: &Row, reason: &dyn Display, observer: &dyn Observer) {
        observer.warn(&format!("{}, line {}: left out: {reason}", unit.file, row.record.line));
        self.position.tally.failed += 1;
    }
}

impl Job for Score {
    type Item = Unit;

    const RECORDS: &str = "texts";

    fn records(&self) -> u64 {
        self.position.tally.records()
    }

    fn history<'a>(&'a mut self, results: &'a ResultsFile) -> Result<Option<impl History<Unit>>, Error> {
        match self.journal.as_mut().filter(|_| self.sheet.options.resume) {
            Some(journal) => {
                EarlierRun::open(results, self.saved.take(), journal, &mut self.position, (&self.sheet, &self.host))
            }
            None => check_replaceable(results, self.saved.take()).map(|()| None),
        }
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
            self.position.tally.skipped += 1;
            match self.position.tally.skipped {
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
        self.position.units += 1;
        self.position.input = unit.digest(self.position.input);
        Ok(())
    }

    fn save(&mut self, results: &ResultsFile, is_finished: bool, observer: &dyn Observer) -> Result<(), Error> {
        let (Some(journal), resume) = (&mut self.journal, self.sheet.options.resume) else { return Ok(()) };
        let saved = journal.save(results, &self.position, is_finished);
        let about = |error: io::Error| format!("{}: {error}", journal.path.display());
        match saved.map_err(about) {
            // A run that was not asked to be resumable goes on without checkpoints if they cannot be written.
            Err(problem) if !resume => {
                observer.warn(&format!("this run cannot be resumed: {problem}"));
                self.journal = None;
            }
            // With --resume the checkpoint stays, so that the same command again does no harm.
            Ok(()) if is_finished && !resume => std::fs::remove_file(&journal.path).map_err(about)?,
            saved => saved?,
        }
        Ok(())
    }
}
