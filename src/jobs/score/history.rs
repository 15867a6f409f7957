//! Decides from its checkpoint whether an existing output can be resumed or replaced.

use std::sync::Arc;

use super::checkpoint::{Checkpoint, Position, VERSION};
use super::measures::Measures;
use super::options::{Level, Options};
use super::pages::Page;
use super::recognition::{begins_as_results, is_whole_results};
use super::version1::{self, Audit};
use crate::host::Host;
use crate::jobs::earlier_rules::Shown;
use crate::jobs::records::Written;
use crate::jobs::texts::{Sheet, Unit};
use crate::jobs::{Error, History, Reached, ResultsFile};

const OTHER_INPUT: &str = "the input is not the one that it was begun with";
const EDITED: &str = "it has been changed since";

/// Refuses all but the results of a finished run.
pub fn check_replaceable(results: &ResultsFile, saved: Option<Checkpoint>) -> Result<(), Error> {
    let is_own = match saved {
        Some(saved) if saved.is_finished => saved.verify(results)?.is_some(),
        // A run that has written only its header has nothing to lose.
        Some(saved) if (saved.position.units, saved.result_bytes) != (0, results.length()?) => {
            return Err(results.error(
                "a run into it is not known to have finished; add --resume to go on with that, or --overwrite to start again",
            ));
        }
        _ => is_whole_results(results)?,
    };
    let problem = "it exists, and is not results as `score` left them; choose another --output, or add --overwrite";
    if is_own { Ok(()) } else { Err(results.error(problem)) }
}

pub struct EarlierRun<'a> {
    results: &'a ResultsFile,
    saved: Checkpoint,
    /// The job's own position, which catches up with the saved one.
    position: &'a mut Position,
    version_1: Option<Audit<'a>>,
    options: &'a Options,
    measures: &'a Measures,
    host: &'a Host,
}

impl<'a> EarlierRun<'a> {
    /// Checks all but the input against this run's `own` checkpoint. Returns `None` if no unit was finished.
    pub fn open(
        results: &'a ResultsFile,
        saved: Checkpoint,
        own: &'a mut Checkpoint,
        (options, measures, sheet): (&'a Options, &'a Measures, &Sheet),
        host: &'a Arc<Host>,
    ) -> Result<Option<Self>, Error> {
        let refuse = |problem: &str| Err(refusal(results, problem));
        // With a filter, a checkpoint may come after some units and still before any row.
        if (saved.position.units == 0 || saved.result_bytes == 0) && !begins_as_results(results)? {
            return refuse(EDITED);
        }
        let flags = (saved.flags != own.flags).then(|| "other flags or columns".to_owned());
        let version_1 = match (saved.version, saved.model.difference(&own.model).or(flags)) {
            _ if saved.position.units == 0 => return Ok(None),
            (1, _) if saved.settings != version1::settings(options, sheet, host) => {
                return refuse("it was begun with another model, precision, columns or flags");
            }
            (1, _) if saved.result_end != version1::result_end(results, saved.result_bytes)? => return refuse(EDITED),
            (1, _) => Some(Audit::new(Written::read(results.read(0..saved.result_bytes)?).0, options, measures, host)),
            (_, Some(part)) => return refuse(&format!("it was begun with {part}")),
            (_, None) => {
                own.hash = saved.verify(results)?.ok_or_else(|| refusal(results, EDITED))?;
                None
            }
        };
        Ok(Some(Self { results, saved, position: &mut own.position, version_1, options, measures, host }))
    }

    /// Says which of a unit's rows got other figures from the earlier run than it would get now, and why.
    fn changed_figure(&self, unit: &Unit) -> Option<String> {
        let excerpt = (self.saved.version < VERSION).then(|| unit.excerpt())??;
        let (Options { scoring, selection, level, .. }, model) = (self.options, self.host.default_model());
        let ranks = self.measures.has_uncertainty && *level != Level::Tokens;
        let shown = Shown { scoring, is_grouped: selection.is_grouped(), words: *level == Level::Words, ranks };
        let (row, change) =
            excerpt.runs().find_map(|(context, texts)| shown.first_change(context, texts, &model.tokenizer))?;
        Some(format!("{change} ({}, line {})", unit.file, unit.rows()[row].record.line))
    }
}

impl History<Page> for EarlierRun<'_> {
    fn advance(&mut self) -> Result<Option<Reached>, Error> {
        Ok((self.position.units < self.saved.position.units).then_some(Reached::Finished))
    }

    async fn check(&mut self, page: Option<&Page>) -> Result<(), Error> {
        let page @ Page { unit, .. } = page.ok_or_else(|| refusal(self.results, OTHER_INPUT))?;
        if !page.is_last {
            return Ok(());
        }
        if let Some(change) = self.changed_figure(unit) {
            return Err(refusal(self.results, &change));
        }
        self.position.units += 1;
        self.position.input = unit.digest(self.position.input);
        if let Some(audit) = &mut self.version_1 {
            audit.add(page).await;
        }
        Ok(())
    }

    fn close(self) -> Result<u64, Error> {
        if self.version_1.as_ref().map_or(self.position.input, |audit| audit.input) != self.saved.position.input {
            return Err(refusal(self.results, OTHER_INPUT));
        }
        if self.version_1.is_some_and(|audit| !audit.rescored_alike()) {
            let problem = "it was begun with another model, since its first rows now get other figures";
            return Err(refusal(self.results, problem));
        }
        self.position.tally = self.saved.position.tally;
        Ok(self.saved.result_bytes)
    }
}

pub fn refusal(results: &ResultsFile, problem: &str) -> Error {
    results.error(format_args!("cannot be resumed: {problem}; to start again, give --overwrite in place of --resume"))
}
