//! Turns a request's resolved settings into the engine's parameters.

use std::sync::Arc;

use super::prompt::{Tail, texts_bytes};
use super::{Result, ServedModel, ServiceError};
use crate::engine::{BeamParams, Goal, Ranking, StopRule, Task};
use crate::memory::{Reservation, heap_bytes};
use crate::params::{Decoding, Params};
use crate::sampling::{Bans, Sampling};
use crate::text::Unread;

/// The heap memory of the settings, with the copies that the reply and the worker get.
pub(super) fn params_bytes(Params { sampling, allowed_tokens, stops, bad_words, .. }: &Params) -> usize {
    let Bans { always, at_start, phrases, .. } = &sampling.bans;
    let lists = [always, at_start, allowed_tokens, &sampling.stop_tokens].into_iter().chain(phrases);
    let lists = lists.map(|list| 2 * size_of::<Vec<u32>>() + heap_bytes(list.capacity() * size_of::<u32>()));
    let biases = sampling.logit_bias.capacity() * size_of::<(u32, f32)>();
    2 * (lists.sum::<usize>() + texts_bytes(stops) + texts_bytes(bad_words) + biases)
}

pub(super) fn beam_params(params: &Params, stop_rule: Arc<dyn StopRule>) -> Option<BeamParams> {
    let Decoding::Beams { width, length_penalty, early_stopping } = params.decoding else { return None };
    let ranking = Ranking { length_penalty, early_stopping, stop_rule: Some(stop_rule) };
    params.generates().then_some(BeamParams { width, results: params.choices, goal: Goal::Replies(ranking) })
}

impl ServedModel {
    /// Moves the worker's settings out of `params`, with the bans that need the vocabulary.
    pub(super) async fn take_sampling(&self, params: &mut Params, memory: &Arc<Reservation>) -> Result<Sampling> {
        let (mut sampling, mut tail) = (std::mem::take(&mut params.sampling), Tail::new(usize::MAX));
        let Bans { phrases, allowed, .. } = &mut sampling.bans;
        for word in params.bad_words.iter().filter(|word| !word.is_empty()) {
            let bare = Some(word.trim_start_matches(' ')).filter(|bare| !bare.is_empty()).unwrap_or(word);
            let (spaced, first) = (format!(" {bare}"), phrases.len());
            for spelling in [Unread::new(bare), Unread::continuing(bare), Unread::continuing(&spaced)] {
                if self.try_encode(&mut tail, spelling, memory).await? && !phrases[first..].contains(&tail.ids) {
                    memory.grow(3 * size_of::<Vec<u32>>() + 2 * heap_bytes(size_of_val(&*tail.ids)))?;
                    phrases.push(tail.ids.clone());
                }
            }
        }
        if !params.allowed_tokens.is_empty() {
            let words = self.tokenizer.vocabulary.len().div_ceil(32);
            memory.grow(2 * heap_bytes(words * size_of::<u32>()))?;
            allowed.resize(words, 0);
            params.allowed_tokens.iter().for_each(|id| allowed[*id as usize / 32] |= 1 << (id % 32));
        }
        Ok(sampling)
    }

    /// Refuses a search that could never be started. `field` sets its width, and `length_field` its length.
    pub(super) fn check_beams_fit(
        &self,
        beams: &BeamParams,
        tasks: &[Task],
        [field, length_field]: [&'static str; 2],
    ) -> Result<()> {
        let (engine, width) = (&self.shared.engine, beams.width);
        let (config, kv_blocks) = (engine.config(), engine.stats.kv_blocks.get() as usize);
        let problem = match tasks.iter().map(|task| beams.blocks(task)).max().unwrap_or(0) {
            _ if width > config.max_batch => {
                format!("each of {width} beams needs a place in the batch, and --max-batch is {}", config.max_batch)
            }
            blocks if blocks > kv_blocks => format!(
                "{width} beams of this length need {}% of the KV pool; lower `{field}` or `{length_field}`, or raise \
                 --memory-limit",
                (100 * blocks).div_ceil(kv_blocks)
            ),
            _ => return Ok(()),
        };
        Err(ServiceError::invalid(field, problem))
    }
}
