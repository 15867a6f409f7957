//! `score` as a job: it writes, counts and checkpoints each unit's scores.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::checkpoint::Checkpoint;
use super::history::{EarlierRun, check_replaceable, refusal};
use super::measures::{Measures, difference};
use super::options::{Level, Options};
use super::pages::{Page, Scorer};
use crate::host::Host;
use crate::jobs::digests::{Served, digest_json};
use crate::jobs::texts::{Notices, PackCache, Row, Sheet, SheetOptions, Survey, Unit};
use crate::jobs::{Destination, Error, History, Job, Observer, Outcome, ResultsFile, Run, Sink, divided};
use crate::service::{self, Prompt, Scoring, TextScore};

/// How many hidden states the largest GPT-2 has.
const MOST_LAYERS: usize = 49;

pub struct Score {
    host: Arc<Host>,
    options: Arc<Options>,
    measures: Measures,
    sheet: Sheet,
    /// Where checkpoints go. It is `None` for a stream, and once one could not be written.
    path: Option<PathBuf>,
    /// The checkpoint that an earlier run left.
    saved: Option<Checkpoint>,
    pub checkpoint: Checkpoint,
    notices: Notices,
    /// Set between the pages of a unit, where no checkpoint can be. It holds any totals of its text so far.
    unfinished: Option<Vec<TextScore>>,
    /// The texts and the tokens that this run has scored itself.
    pub texts: usize,
    pub tokens: usize,
}

impl Score {
    pub fn survey(options: &Options) -> Result<Survey, Error> {
        let Options { format, bom, level, .. } = *options;
        let (measures, divides_texts) = (Measures::new(options).names, level != Level::Totals);
        Survey::new(Sheet::new(Arc::clone(&options.selection), SheetOptions { format, bom, measures, divides_texts }))
    }

    /// About what is kept of each distinct word with `--order-by`.
    pub fn word_bytes(Options { scoring, .. }: &Options) -> usize {
        let listed = |indices: &[i64]| if indices.is_empty() { MOST_LAYERS } else { indices.len() };
        let pieces = if scoring.summary_only { 1 } else { 4 };
        let layer = pieces * (size_of::<TextScore>() + 8 * scoring.alternatives) + 64;
        layer * scoring.layers.as_ref().map_or(1, |layers| listed(&layers.indices))
    }

    /// Scores an empty text, which validates the options before the output is overwritten.
    pub async fn try_options(host: &Host, options: &Options) -> service::Result<()> {
        host.run(Scoring { texts: vec![Prompt::Text(String::new())], ..options.scoring.clone() }, 0).await.map(drop)
    }

    /// `served` is needed only if the results go to a file.
    pub fn start(
        options: &Arc<Options>,
        Survey { sheet, units, total, packs }: Survey,
        host: &Arc<Host>,
        destination: &Destination,
        served: &Served,
    ) -> Result<Run<Self>, Error> {
        let (model, path, mut measures) =
            (host.default_model(), destination.checkpoint.clone(), Measures::new(options));
        let (mut checkpoint, mut saved) = (Checkpoint::default(), None);
        measures.name_model(&model.identity, options);
        if let Some(path) = &path {
            let mut flags = options.describe(&sheet, Some(options.scoring.stride.unwrap_or(model.context() / 2)));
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
        let layers =
            options.scoring.layers.as_ref().map_or(Ok(1), |choice| model.layers(choice).map(|all| all.len()))?;
        let (cache, budget_bytes) = (packs.as_ref().map(PackCache::new), host.budget.total());
        let scorer = Arc::new(Scorer { options: Arc::clone(options), layers, budget_bytes, cache });
        let (host, options, (notices, unfinished, texts, tokens)) =
            (Arc::clone(host), Arc::clone(options), Default::default());
        let job = Self { host, options, measures, sheet, path, saved, checkpoint, notices, unfinished, texts, tokens };
        Ok(Run { job, items: divided(units, move |unit| scorer.divide(unit)), total })
    }

    /// Counts a row that the model has scored, and says whether it belongs in the results.
    fn count(&mut self, unit: &Unit, row: &Row, scores: &[TextScore], observer: &dyn Observer) -> Result<bool, Error> {
        let (tally, selection) = (&mut self.checkpoint.position.tally, &self.options.selection);
        if selection.is_paired() {
            // An empty text has a probability of 1, and would win every comparison.
            if let Some(empty) = scores.iter().position(|score| score.scored_tokens == 0) {
                let name = &selection.input.columns.texts[empty];
                unit.leave_out(row, &format_args!("`{name}` has nothing to score"), observer);
                tally.failed += 1;
                return Ok(false);
            }
            let counted = tally.count_pair(&row.record, difference(scores) > 0.0);
            counted.map_err(|problem| format!("{}, line {}: {problem}", unit.file, row.record.line))?;
        }
        let is_kept = self.options.filter.keeps(&scores[0]);
        self.texts += 1;
        tally.scored += 1;
        tally.filtered += u64::from(!is_kept);
        Ok(is_kept)
    }
}

impl Job for Score {
    type Item = Page;

    const RECORDS: &str = "texts";

    fn records(&self) -> u64 {
        self.checkpoint.position.tally.records()
    }

    fn history<'a>(&'a mut self, results: &'a ResultsFile) -> Result<Option<impl History<Page>>, Error> {
        let Some(path) = self.path.as_ref().filter(|_| self.options.resume) else {
            return check_replaceable(results, self.saved.take()).map(|()| None);
        };
        let missing = || refusal(results, &format!("its checkpoint, {}, is missing", path.display()));
        let (saved, layout) = (self.saved.take().ok_or_else(missing)?, (&*self.options, &self.measures, &self.sheet));
        EarlierRun::open(results, saved, &mut self.checkpoint, layout, &self.host)
    }

    fn write_header(&self, out: &mut Sink) -> io::Result<()> {
        self.sheet.write_header(out).and_then(|()| out.commit())
    }

    fn write(
        &mut self,
        page: &Page,
        outcome: Outcome<Page>,
        out: &mut Sink,
        observer: &dyn Observer,
    ) -> Result<(), Error> {
        let (unit, model) = (&*page.unit, self.host.default_model());
        let (vocabulary, is_grouped) = (&model.tokenizer.vocabulary, self.options.selection.is_grouped());
        let mut totals = self.unfinished.take().unwrap_or_else(|| {
            self.notices.give(unit, &mut self.checkpoint.position.tally.skipped, observer);
            Vec::new()
        });
        for (row, scores) in page.rows(&outcome, vocabulary) {
            let mut scores = match scores {
                _ if unit.is_abandoned() => continue,
                Ok(scores) => scores,
                Err(error) => {
                    unit.leave_out(row, error, observer);
                    self.checkpoint.position.tally.failed += 1;
                    if !is_grouped {
                        unit.abandon();
                    }
                    continue;
                }
            };
            if !totals.is_empty() {
                totals.iter_mut().zip(&*scores).for_each(|(total, page)| total.add_page(page));
                scores = std::mem::take(&mut totals).into();
            }
            let is_whole = page.is_last || is_grouped;
            if !is_whole && self.options.level == Level::Totals {
                totals = scores.into_owned();
            } else if !is_whole || self.count(unit, row, &scores, observer)? {
                self.sheet.write(out, &unit.file, row, self.measures.rows(&scores, vocabulary))?;
            }
        }
        if page.is_last {
            self.tokens += outcome.ok().flatten().map_or(0, |surprisals| surprisals.prompt_tokens);
            self.checkpoint.position.units += 1;
            self.checkpoint.position.input = unit.digest(self.checkpoint.position.input);
        } else {
            self.unfinished = Some(totals);
        }
        Ok(())
    }

    fn save(&mut self, results: &ResultsFile, is_finished: bool, observer: &dyn Observer) -> Result<(), Error> {
        let (Some(path), None, resume) = (&self.path, &self.unfinished, self.options.resume) else { return Ok(()) };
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
