//! Takes each unit's scores in order, and writes, counts and checkpoints them.

use std::collections::HashSet;
use std::time::Instant;

use super::flags::Flags;
use super::measures::difference;
use super::resume::{Journal, Position};
use super::sheet::Sheet;
use super::units::{Row, Unit};
use crate::api::ApiError;
use crate::cli::Error;
use crate::cli::files::SAVE_INTERVAL;
use crate::cli::progress::Progress;
use crate::service::{Surprisals, TextScore};
use crate::text::Vocabulary;

/// Later bad lines are only counted.
const MAX_SKIPS_SHOWN: u64 = 20;

pub struct Run<'a> {
    pub flags: &'a Flags,
    pub vocabulary: &'a Vocabulary,
    pub sheet: Sheet,
    /// Whether each text's rows are written out at once. A compressed file waits, so that its frames are not tiny.
    pub is_eager: bool,
    pub journal: Option<Journal>,
    pub position: Position,
    pub saved_at: Instant,
    pub progress: Progress,
    /// What has been said of the texts, so that each thing is said once.
    pub remarks: HashSet<&'static str>,
    pub tokens: usize,
}

impl Run<'_> {
    pub fn take(&mut self, unit: &Unit, result: Result<Option<Surprisals>, ApiError>) -> Result<(), Error> {
        for Row { record, .. } in unit.rows() {
            if let Some(remark) = record.remark().filter(|&remark| self.remarks.insert(remark)) {
                self.progress.warn(&format!("{}, line {}: {remark} (said only once)", unit.file, record.line));
            }
        }
        match (&unit.rows, result) {
            (Err(fault), _) => {
                self.position.tally.skipped += 1;
                match self.position.tally.skipped {
                    ..MAX_SKIPS_SHOWN => self.progress.warn(&format!("skipped {fault}")),
                    MAX_SKIPS_SHOWN => self.progress.warn(&format!("skipped {fault} (later ones are only counted)")),
                    _ => {}
                }
            }
            (Ok(rows), Err(error)) => rows.iter().for_each(|row| self.leave_out(unit, row, &error)),
            (Ok(rows), Ok(surprisals)) => {
                let vocabulary = self.vocabulary;
                let mut scores = surprisals.iter().flat_map(|surprisals| surprisals.texts(vocabulary));
                for row in rows {
                    self.take_row(unit, row, &Vec::from_iter(scores.by_ref().take(row.record.texts().count())))?;
                }
                self.tokens += surprisals.as_ref().map_or(0, |surprisals| surprisals.prompt_tokens);
            }
        }
        self.position.units += 1;
        self.position.input = unit.digest(self.position.input);
        self.progress.advance(unit.count());
        if self.saved_at.elapsed() >= SAVE_INTERVAL {
            self.save(false)?;
        } else if self.is_eager {
            self.sheet.output.flush()?;
        }
        Ok(())
    }

    fn take_row(&mut self, unit: &Unit, row: &Row, scores: &[TextScore]) -> Result<(), Error> {
        if scores.len() > 1 {
            // An empty text has a probability of 1, and would win every comparison.
            if let Some(((name, _), _)) = row.record.texts().zip(scores).find(|(_, score)| score.scored_tokens == 0) {
                self.leave_out(unit, row, &format_args!("`{name}` has nothing to score"));
                return Ok(());
            }
            let counted = self.position.tally.count_pair(&row.record, difference(scores) > 0.0);
            counted.map_err(|problem| format!("{}, line {}: {problem}", unit.file, row.record.line))?;
        }
        self.position.tally.scored += 1;
        if self.flags.filter.keeps(&scores[0]) {
            return self.sheet.write(&unit.file, row, scores, self.vocabulary);
        }
        self.position.tally.filtered += 1;
        Ok(())
    }

    fn leave_out(&mut self, unit: &Unit, row: &Row, reason: &dyn std::fmt::Display) {
        self.progress.warn(&format!("{}, line {}: left out: {reason}", unit.file, row.record.line));
        self.position.tally.failed += 1;
    }

    pub fn save(&mut self, is_finished: bool) -> Result<(), Error> {
        self.sheet.output.flush()?;
        checkpoint(&mut self.journal, &self.position, is_finished, self.flags, &self.progress)?;
        self.saved_at = Instant::now();
        Ok(())
    }
}

/// A run that was not asked to be resumable goes on without checkpoints if they cannot be written.
pub fn checkpoint(
    journal: &mut Option<Journal>,
    position: &Position,
    is_finished: bool,
    flags: &Flags,
    progress: &Progress,
) -> Result<(), Error> {
    match journal.as_mut().map_or(Ok(()), |journal| journal.save(position, is_finished)) {
        Err(error) if !flags.resume => {
            progress.warn(&format!("this run cannot be resumed: {error}"));
            *journal = None;
        }
        saved => saved?,
    }
    Ok(())
}
