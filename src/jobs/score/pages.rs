//! Scores units. A call that would be large, as many layers or alternatives make it, goes a page at a time.

use std::ops::Range;
use std::sync::Arc;

use text::Vocabulary;

use super::options::{Level, Options};
use crate::api::ApiError;
use crate::host::Host;
use crate::jobs::texts::{Excerpt, PackCache, Row, Unit, Work};
use crate::jobs::{Item, Outcome};
use crate::service::{Prompt, Scoring, Surprisals, TextScore, word_ranges};

/// About what a page takes of the request budget. It is the same under any memory limit, and so are the pages' sums.
const PAGE_BYTES: usize = 4 << 20;

/// A high guess. In a script that the vocabulary lacks, each byte may be a token.
fn likely_tokens(text: &str) -> usize {
    1 + text.len() - text.bytes().filter(u8::is_ascii).count() * 2 / 3
}

/// What all of a run's pages share.
pub struct Scorer {
    pub options: Arc<Options>,
    pub layers: usize,
    pub budget_bytes: usize,
    /// With `--order-by`, each distinct word's scores at each layer.
    pub cache: Option<PackCache<Vec<TextScore>>>,
}

impl Scorer {
    /// Ranges of each lone text's words, or of each group's texts. `None` is the whole excerpt.
    fn pages(&self, excerpt: &Excerpt) -> Vec<Option<Range<usize>>> {
        let Options { scoring, filter, level, .. } = &*self.options;
        let is_light = self.layers == 1 && scoring.alternatives == 0 && scoring.context_words.is_none();
        // Each page tokenises its whole text, so a light call has pages only if it might not fit without.
        let fits = || {
            *level == Level::Totals
                || 2 * excerpt.texts.iter().map(String::len).sum::<usize>() * scoring.token_bytes(1) < self.budget_bytes
        };
        // A filter needs a text's perplexity before its first row is written.
        if is_light && fits() || filter.is_set() && *level != Level::Totals {
            return vec![None];
        }
        let words = excerpt.texts.iter().map(|text| word_ranges(text).count());
        let parts = excerpt.groups.iter().copied().max().or(words.max()).unwrap_or(0).max(1);
        let tokens = excerpt.texts.iter().map(|text| likely_tokens(text)).sum::<usize>();
        let length = parts.div_ceil((tokens * scoring.token_bytes(self.layers)).div_ceil(PAGE_BYTES));
        (0..parts).step_by(length).map(|start| Some(start..start + length).filter(|_| length < parts)).collect()
    }

    async fn score(
        &self,
        host: &Host,
        excerpt: &Excerpt,
        page: Option<Range<usize>>,
        bytes: usize,
    ) -> Result<Surprisals, ApiError> {
        let [texts, contexts] =
            [&excerpt.texts, &excerpt.contexts].map(|all| all.iter().cloned().map(Prompt::Text).collect());
        Ok(host
            .run(
                Scoring {
                    texts,
                    contexts,
                    groups: excerpt.groups.clone(),
                    runs_on: excerpt.runs_on,
                    page,
                    ..self.options.scoring.clone()
                },
                bytes,
            )
            .await?)
    }

    async fn score_pack(&self, host: &Host, excerpt: Excerpt) -> Result<Vec<Vec<TextScore>>, ApiError> {
        let (model, mut all) = (host.default_model(), vec![Vec::new(); excerpt.texts.len()]);
        for page in self.pages(&excerpt) {
            let surprisals = self.score(host, &excerpt, page, excerpt.bytes()).await?;
            surprisals.rows(&model.tokenizer.vocabulary).for_each(|(word, scores)| all[word] = scores.collect());
        }
        Ok(all)
    }

    pub fn divide(self: &Arc<Self>, unit: Unit) -> impl Iterator<Item = Page> + use<> {
        let ranges = unit.excerpt().map_or(vec![None], |excerpt| self.pages(&excerpt));
        let (unit, scorer, count) = (Arc::new(unit), Arc::clone(self), ranges.len());
        ranges.into_iter().zip(1..).map(move |(range, number)| Page {
            unit: Arc::clone(&unit),
            scorer: Arc::clone(&scorer),
            range,
            is_last: number == count,
        })
    }
}

/// Usually the whole of its unit.
pub struct Page {
    pub unit: Arc<Unit>,
    scorer: Arc<Scorer>,
    range: Option<Range<usize>>,
    pub is_last: bool,
}

/// A row's scores: those of a minimal pair's texts, or else of one text's layers.
type RowScores<'a> = Result<std::borrow::Cow<'a, [TextScore]>, &'a ApiError>;

impl Page {
    /// The rows that it has all or a part of, each with its scores.
    pub fn rows<'a>(
        &'a self,
        outcome: &'a Outcome<Self>,
        vocabulary: &'a Vocabulary,
    ) -> impl Iterator<Item = (&'a Row, RowScores<'a>)> {
        let (rows, selection) = (self.unit.rows(), &self.scorer.options.selection);
        let own = self.range.clone().filter(|_| selection.is_grouped()).unwrap_or(0..rows.len());
        let mut fresh = outcome.iter().flatten().flat_map(|surprisals| surprisals.texts(vocabulary));
        rows.iter().enumerate().take(own.end).skip(own.start).map(move |(index, row)| {
            let scores = match (outcome, &self.unit.work, &self.scorer.cache) {
                (Err(error), ..) => Err(error),
                (_, Work::Packed { words, .. }, Some(cache)) => cache.get(words[index]).map(Into::into),
                _ => Ok(fresh.by_ref().take(row.record.texts().count() * self.scorer.layers).collect()),
            };
            (row, scores)
        })
    }
}

impl Item for Page {
    /// `None` if the scores are in the cache, or the unit is skipped or abandoned.
    type Output = Option<Surprisals>;

    fn bytes(&self) -> usize {
        self.unit.bytes()
    }

    async fn run(&self, host: &Arc<Host>) -> Outcome<Self> {
        if let (Work::Packed { words, .. }, Some(cache)) = (&self.unit.work, &self.scorer.cache) {
            cache.fill(words, |excerpt| self.scorer.score_pack(host, excerpt)).await?;
        }
        let Some(excerpt) = self.unit.excerpt().filter(|_| !self.unit.is_abandoned()) else { return Ok(None) };
        self.scorer.score(host, &excerpt, self.range.clone(), self.bytes()).await.map(Some)
    }
}
