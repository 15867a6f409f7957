//! One sequence's results. The worker fills them with atomic stores, so a slow reader never holds the worker up.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
#[cfg(not(loom))]
use std::sync::{
    OnceLock,
    atomic::{AtomicBool, AtomicU32, AtomicUsize},
};

// `tests/loom` compiles this file against models of the same types.
#[cfg(loom)]
use crate::modelled::{AtomicBool, AtomicU32, AtomicUsize, OnceLock};
use crate::sampling::{Logprobs, SamplingError, Uncertainty};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Sampling(#[from] SamplingError),
    #[error("the model worker has stopped")]
    WorkerGone,
    #[error("a reload has made the KV pool too small for this beam search; try again, or ask for fewer beams")]
    PoolShrank,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    StopToken,
    Length,
    /// A beam search found fewer replies than were asked for.
    Absent,
    Cancelled,
    Failed(Failure),
}

/// One scored or generated token, as the words `token, logprob, set's logprob`, then `rank, entropy, variance` if they
/// were asked for, and then `id, logprob` for each alternative. So only a record with those three has an even length.
#[derive(Clone, Copy)]
pub struct TokenRecord<'a>(&'a [AtomicU32]);

fn float(word: &AtomicU32) -> f32 {
    f32::from_bits(word.load(Relaxed))
}

impl<'a> TokenRecord<'a> {
    /// `extras` are the number of alternatives and whether there is an uncertainty, or `None` for the token alone.
    pub(super) fn words(extras: Option<(usize, bool)>) -> usize {
        extras.map_or(1, |(top, has_uncertainty)| 3 + 3 * usize::from(has_uncertainty) + 2 * top)
    }

    pub(super) fn encode(token: u32, logprobs: Option<Logprobs>) -> impl Iterator<Item = u32> {
        let rest = logprobs.into_iter().flat_map(|Logprobs { of_token, of_set, uncertainty, top }| {
            let spread = |Uncertainty { rank, entropy, variance }| [rank, entropy.to_bits(), variance.to_bits()];
            let pairs = top.iter().flat_map(|&(id, logprob)| [id, logprob.to_bits()]);
            [of_token.to_bits(), of_set.to_bits()]
                .into_iter()
                .chain(uncertainty.into_iter().flat_map(spread))
                .chain(pairs)
        });
        [token].into_iter().chain(rest)
    }

    pub fn token(self) -> u32 {
        self.0[0].load(Relaxed)
    }

    /// `None` unless the request asked for log-probabilities.
    pub fn logprob(self) -> Option<f32> {
        self.0.get(1).map(float)
    }

    pub fn set_logprob(self) -> Option<f32> {
        self.0.get(2).map(float)
    }

    fn has_uncertainty(self) -> bool {
        self.0.len().is_multiple_of(2)
    }

    /// `None` unless the request asked for it.
    pub fn uncertainty(self) -> Option<Uncertainty> {
        let words = self.has_uncertainty().then(|| &self.0[3..6])?;
        Some(Uncertainty { rank: words[0].load(Relaxed), entropy: float(&words[1]), variance: float(&words[2]) })
    }

    /// The likeliest tokens with their log-probabilities, best first.
    pub fn top(self) -> impl Iterator<Item = (u32, f32)> + 'a {
        self.0
            .get(if self.has_uncertainty() { 6 } else { 3 }..)
            .unwrap_or_default()
            .chunks(2)
            .map(|pair| (pair[0].load(Relaxed), float(&pair[1])))
    }
}

#[derive(Clone, Copy)]
pub struct OutputShape {
    /// The records of the prompt's tokens that are scored.
    pub prompt_records: usize,
    /// The most records after those: one for each token of a reply, or one for each vector.
    pub new_records: usize,
    /// Each record has `record_words` for each of this many layers.
    pub layers: usize,
    pub record_words: usize,
    /// 0 unless the output takes a grammar's masks.
    pub mask_words: usize,
}

impl OutputShape {
    fn words(self) -> usize {
        (self.prompt_records + self.new_records) * self.layers * self.record_words
    }

    pub fn bytes(self) -> usize {
        (self.words() + self.mask_words) * size_of::<u32>()
    }

    pub fn allocate(self) -> SequenceOutput {
        let zeros = |words: usize| (0..words).map(|_| AtomicU32::new(0)).collect();
        SequenceOutput {
            words: zeros(self.words()),
            layers: self.layers,
            record_words: self.record_words,
            prompt_records: self.prompt_records,
            records: AtomicUsize::new(0),
            finish: OnceLock::new(),
            cached_tokens: AtomicUsize::new(0),
            score: AtomicU32::new(0),
            cancelled: AtomicBool::new(false),
            mask: zeros(self.mask_words),
            masks_given: AtomicUsize::new(0),
        }
    }
}

pub struct SequenceOutput {
    /// `[record][layer][word]`
    words: Box<[AtomicU32]>,
    layers: usize,
    record_words: usize,
    prompt_records: usize,
    /// Stored with `Release` after a record's words, which makes them visible.
    records: AtomicUsize,
    finish: OnceLock<Finish>,
    cached_tokens: AtomicUsize,
    /// The bits of a beam search result's score.
    score: AtomicU32,
    cancelled: AtomicBool,
    mask: Box<[AtomicU32]>,
    /// How many masks have been given. The worker reads `mask` only while this is ahead of the tokens it has drawn.
    masks_given: AtomicUsize,
}

impl SequenceOutput {
    /// Read this before `len`: once it is set, no more records come.
    pub fn finish(&self) -> Option<Finish> {
        self.finish.get().copied()
    }

    pub fn len(&self) -> usize {
        self.records.load(Acquire)
    }

    /// How many of the records are for the prompt. Those for the reply follow.
    pub fn prompt_records(&self) -> usize {
        self.prompt_records
    }

    /// The most tokens that it can generate.
    pub fn max_tokens(&self) -> usize {
        self.words.len() / (self.layers * self.record_words) - self.prompt_records
    }

    fn words_at(&self, index: usize, slot: usize) -> &[AtomicU32] {
        &self.words[(index * self.layers + slot) * self.record_words..][..self.record_words]
    }

    pub fn record(&self, index: usize) -> TokenRecord<'_> {
        self.record_at(index, 0)
    }

    /// `slot` is a place in the list of layers that the operation reads.
    pub fn record_at(&self, index: usize, slot: usize) -> TokenRecord<'_> {
        TokenRecord(self.words_at(index, slot))
    }

    /// The tokens of the reply so far.
    pub fn reply(&self) -> impl DoubleEndedIterator<Item = u32> + ExactSizeIterator {
        (self.prompt_records..self.len()).map(|index| self.record(index).token())
    }

    /// The mean hidden state of one of the input's spans, once finished.
    pub fn vector(&self, span: usize, slot: usize) -> impl Iterator<Item = f32> {
        self.words_at(span, slot).iter().map(float)
    }

    /// A beam search result's score, once finished.
    pub fn score(&self) -> f32 {
        float(&self.score)
    }

    pub(super) fn set_score(&self, score: f32) {
        self.score.store(score.to_bits(), Relaxed);
    }

    pub fn cached_tokens(&self) -> usize {
        self.cached_tokens.load(Relaxed)
    }

    pub(super) fn set_cached_tokens(&self, count: usize) {
        self.cached_tokens.store(count, Relaxed);
    }

    pub(super) fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    pub(super) fn give_mask(&self, mask: &[u32]) {
        self.mask.iter().zip(mask).for_each(|(word, &bits)| word.store(bits, Relaxed));
        self.masks_given.fetch_add(1, Release);
    }

    /// Whether it takes masks, and lacks the one for the token that follows `generated` others.
    pub(super) fn awaits_mask(&self, generated: usize) -> bool {
        !self.mask.is_empty() && self.mask(generated).is_none()
    }

    /// The mask for the token that follows `generated` others, if it has been given.
    pub(super) fn mask(&self, generated: usize) -> Option<&[AtomicU32]> {
        (self.masks_given.load(Acquire) > generated).then_some(&self.mask)
    }

    /// Fills a record that has not been published. Threads may fill different records at once.
    pub(super) fn write(&self, index: usize, slot: usize, token: u32, logprobs: Option<Logprobs>) {
        let words = self.words_at(index, slot).iter();
        words.zip(TokenRecord::encode(token, logprobs)).for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// Fills a search's records from this one on. The reader must not be looking at them.
    pub(super) fn write_words(&self, first_record: usize, words: impl Iterator<Item = u32>) {
        self.words[first_record * self.record_words..]
            .iter()
            .zip(words)
            .for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// The words of the prompt's records.
    pub(super) fn prompt_words(&self) -> impl Iterator<Item = u32> {
        self.words[..self.prompt_records * self.record_words].iter().map(|word| word.load(Relaxed))
    }

    /// Shows the reader the first `count` records.
    pub(super) fn publish(&self, count: usize) {
        self.records.store(count, Release);
    }

    pub(super) fn add_to_vector(&self, span: usize, slot: usize, values: &[f32], weight: f32) {
        for (word, value) in self.words_at(span, slot).iter().zip(values) {
            word.store(value.mul_add(weight, float(word)).to_bits(), Relaxed);
        }
    }

    /// Only the first finish counts.
    pub(super) fn end(&self, finish: Finish) -> bool {
        self.finish.set(finish).is_ok()
    }
}
