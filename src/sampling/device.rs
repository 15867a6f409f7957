//! Turns a request's sampling settings into queries for a backend that samples on its device.

use backend::{DeviceSample, Edit, MAX_DEVICE_TOP_LOGPROBS, Query};

use super::settings::Change;
use super::spans::Candidate;
use super::{Draw, Logprobs, SamplingError};

pub struct DeviceSampler {
    /// Scratch for counting how often each token has occurred.
    counts: Vec<u32>,
    edits: Vec<Edit>,
    top: [Candidate; MAX_DEVICE_TOP_LOGPROBS],
}

impl DeviceSampler {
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
        settings.for_each_change(draw.history, draw.generated, &mut self.counts, |token, change| {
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
        let query = settings.filtering(Query { fraction: draw.uniform() as f32, ..self.score(Query::NONE, top) });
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
