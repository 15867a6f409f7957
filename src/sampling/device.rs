//! Turns a request's sampling settings into queries for a backend that samples on its device.

use super::penalties::{self, Change};
use super::spans::Candidate;
use super::{Draw, Logprobs, MAX_TOP_LOGPROBS, Sampling, SamplingError};
use crate::backend::{DeviceSample, Edit, MAX_EDITS, Query};

pub struct DeviceSampler {
    /// Scratch for counting how often each token has occurred.
    counts: Vec<u32>,
    edits: Vec<Edit>,
    top: [Candidate; MAX_TOP_LOGPROBS],
}

impl DeviceSampler {
    /// Whether every draw of a text of up to `length` tokens fits in a query.
    pub fn can_draw(settings: &Sampling, length: usize) -> bool {
        settings.typical_p == 1.0
            && !settings.filters_first()
            && settings.bans.allowed.is_empty()
            && penalties::most_changed(settings, length) <= MAX_EDITS
    }

    pub fn new(tokens: usize) -> Self {
        Self { counts: vec![0; tokens], edits: Vec::new(), top: Default::default() }
    }

    /// `top` is `None` for no log-probabilities.
    pub fn score(&self, token: u32, top: Option<usize>) -> Query {
        let top = top.map_or(Query::NONE, |top| top as u32);
        Query { token, top, tokens: self.counts.len() as u32, ..bytemuck::Zeroable::zeroed() }
    }

    pub fn draw(&mut self, draw: Draw, top: Option<usize>) -> (Query, &[Edit]) {
        let (settings, edits) = (draw.settings, &mut self.edits);
        edits.clear();
        penalties::for_each_change(settings, draw.history, draw.generated, &mut self.counts, |token, change| {
            let neutral = Edit { token, bias: 0.0, penalty: 1.0, cut: 0.0 };
            edits.push(match change {
                Change::Add(bias) => Edit { bias, ..neutral },
                Change::Penalise(penalty) => Edit { penalty, ..neutral },
                Change::Subtract(cut) => Edit { cut, ..neutral },
                Change::Ban => Edit { cut: f32::MAX, ..neutral },
            });
        });
        // A token has at most one change of each kind but bans, so this is exact in any order.
        edits.sort_unstable_by_key(|edit| edit.token);
        edits.dedup_by(|next, kept| {
            let same = next.token == kept.token;
            if same {
                kept.bias += next.bias;
                kept.penalty *= next.penalty;
                kept.cut = (kept.cut + next.cut).min(f32::MAX);
            }
            same
        });
        let query = Query {
            inverse_temperature: if settings.is_greedy() { 0.0 } else { settings.temperature.recip() },
            top_k: if settings.top_k < self.counts.len() { settings.top_k as u32 } else { 0 },
            top_p: settings.top_p,
            min_p: settings.min_p,
            fraction: draw.uniform() as f32,
            ..self.score(Query::NONE, top)
        };
        (query, &self.edits)
    }

    /// The token, and its log-probabilities if the query had a `top`.
    pub fn read(
        &mut self,
        sample: &DeviceSample,
        top: Option<usize>,
    ) -> Result<(u32, Option<Logprobs<'_>>), SamplingError> {
        if sample.not_finite != 0 {
            return Err(SamplingError::NotFinite);
        }
        if sample.token == Query::NONE {
            return Err(SamplingError::NothingAllowed);
        }
        self.top = sample.top.map(|ranked| (ranked.token, ranked.logprob));
        let logprobs = |top| Logprobs { of_token: sample.logprob, top: &self.top[..top], ..Logprobs::default() };
        Ok((sample.token, top.map(logprobs)))
    }
}

#[cfg(all(test, feature = "gpu"))]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::backend::{Adapter, Backend, Batch, Capacity, Precision, RowOutput, Want};
    use crate::sampling::{Bans, Extras, Sampler, Scorer};
    use crate::testing;

    /// More than one slice of logits.
    const ROWS: usize = 80;
    /// The `odd` model pads its vocabulary beyond this.
    const TOKENS: usize = 384;

    fn any_settings(random: &mut ChaCha8Rng) -> Sampling {
        let mut pick = |values: &[f32]| *values.choose(random).unwrap();
        Sampling {
            temperature: pick(&[0.0, 1e-5, 0.7, 1.0, 1.0, 3.0, 100.0]),
            top_k: pick(&[0.0, 0.0, 1.0, 5.0, 300.0, 9999.0]) as usize,
            top_p: pick(&[1.0, 1.0, 0.0, 1e-12, 0.5, 0.9, 0.999_999_9]),
            min_p: pick(&[0.0, 0.0, 0.05, 1.0]),
            repetition_penalty: pick(&[1.0, 0.2, 1.5]),
            presence_penalty: pick(&[0.0, -2.0, 1.0]),
            frequency_penalty: pick(&[0.0, -1.0]),
            no_repeat_ngram_size: pick(&[0.0, 0.0, 1.0, 2.0]) as usize,
            logit_bias: vec![(3, pick(&[0.0, 6.0, -100.0])), (383, pick(&[0.0, 4.0]))],
            stop_tokens: (0..pick(&[1.0, 1.0, 1.0, 200.0, 384.0]) as u32).collect(),
            min_tokens: pick(&[0.0, 1000.0]) as usize,
            bans: Bans {
                always: vec![pick(&[1.0, 9.0]) as u32],
                at_start: vec![3],
                phrases: (0..30).map(|first| vec![first, 383]).collect(),
                ..Bans::default()
            },
            seed: random.random(),
            ..Sampling::default()
        }
    }

    /// The sampler is itself held to transformers. Only a draw within rounding of a boundary could differ.
    #[test]
    fn the_gpu_draws_and_scores_as_the_sampler_does() {
        let (mut checkpoint, capacity) =
            (testing::checkpoint("odd"), Capacity { step_rows: ROWS, draws: ROWS, threads: 1 });
        let mut backend =
            Adapter::for_tests(usize::MAX).load(Precision::F32, &mut checkpoint, capacity, 5, &[1, 2]).unwrap();
        let (mut sampler, mut scorer) = (Sampler::new(TOKENS), Scorer::new(checkpoint.architecture.vocab));
        let (mut device_sampler, mut random, mut refusals) =
            (DeviceSampler::new(TOKENS), ChaCha8Rng::seed_from_u64(1), 0);
        for _ in 0..8 {
            let text: Vec<u32> = (0..ROWS).map(|_| random.random_range(0..30)).collect();
            let (mut batch, mut logits) = (Batch::new(ROWS, 1, ROWS), Vec::new());
            batch.push(0, &[0, 1, 2, 3, 4], text.iter().map(|&token| (token, Want::Logits)));
            backend.step(&batch, &mut |_, _, values| logits.push(values.values().to_vec())).unwrap();
            let (mut expected, mut wants) = (Vec::new(), [Want::Logits; ROWS]);
            batch.clear();
            for row in 0..ROWS {
                let (settings, top) =
                    (any_settings(&mut random), *[None, Some(0), Some(3), Some(20)].choose(&mut random).unwrap());
                let draw = Draw::new(&settings, row % 3, &text[..=row], row / 2);
                let token = match row % 8 {
                    0 => None,
                    1 => Some(Ok(text[row]))
                        .inspect(|_| wants[row] = batch.add_query(device_sampler.score(text[row], top), &[])),
                    _ => {
                        let (query, edits) = device_sampler.draw(draw, top);
                        wants[row] = batch.add_query(query, edits);
                        Some(sampler.sample(&logits[row], draw))
                    }
                };
                expected.push((token, top, settings));
            }
            batch.push(0, &[0, 1, 2, 3, 4], text.iter().copied().zip(wants));
            let mut check = |_, row: usize, output: RowOutput| {
                let (Some(token), top, settings) = &expected[row] else {
                    return assert_eq!(output.values(), logits[row]);
                };
                let RowOutput::Sample(sample) = output else { panic!("row {row} was not sampled") };
                let got = device_sampler.read(sample, *top);
                assert_eq!(got.as_ref().map(|got| got.0).map_err(|error| *error), *token, "{settings:?}");
                refusals += usize::from(got.is_err());
                let Ok((token, Some(got))) = got else { return };
                let expected =
                    scorer.score(&logits[row], token, Extras { top: top.unwrap(), ..Extras::default() }).unwrap();
                assert!((got.of_token - expected.of_token).abs() < 1e-5 && got.top.len() == expected.top.len());
                assert!(got.top.iter().zip(expected.top).all(|(a, b)| a.0 == b.0 && (a.1 - b.1).abs() < 1e-5));
            };
            backend.step(&batch, &mut check).unwrap();
        }
        assert!(refusals > 0);
    }
}
