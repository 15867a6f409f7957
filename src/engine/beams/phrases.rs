//! Searches for the likeliest distinct phrases.
//!
//! A word has ended only once a token follows that cannot be a part of it. So a phrase's probability is that of its
//! tokens times that of all such tokens together, summed over the ways of tokenising it that the beams have followed.

use super::frontier::Frontier;
use crate::engine::{PhraseRule, PhraseState};

/// Once there are enough phrases, no step is spent on a beam that is less likely than this.
const NEGLIGIBLE_PROBABILITY: f64 = 0.01;

/// The tokens that may follow a reply. The probability of those in the first list is summed.
pub fn next_tokens<'a>(rule: &'a dyn PhraseRule, reply: &[u32]) -> [&'a [u32]; 2] {
    match rule.read(reply, None) {
        PhraseState::Respelling { covering, partial } => [covering, partial],
        PhraseState::Open { next, .. } => [next, &[]],
        PhraseState::Whole { .. } | PhraseState::Useless => [&[], &[]],
    }
}

/// Adds the phrases that have ended to the results, and leaves the steps to be taken. Says whether the search is over.
pub fn settle(frontier: &mut Frontier, rule: &dyn PhraseRule, wanted: usize) -> bool {
    let Frontier { input, beams, steps, results, generated, evidence } = frontier;
    for beam in beams.iter_mut().filter(|beam| beam.is_live) {
        let (own, of_next) = (f64::from(beam.sum).exp(), beam.set_probability());
        let reply = &beam.tokens[input.prompt.len()..];
        match rule.read(reply, None) {
            PhraseState::Respelling { .. } => *evidence += own * of_next,
            _ if reply.is_empty() => *evidence = 1.0,
            PhraseState::Open { key: Some(key), .. } if of_next < 1.0 => {
                results.add(key, beam.sum + (1.0 - of_next).ln() as f32, beam.records.iter().copied());
            }
            _ => {}
        }
    }
    steps.retain(|step| {
        let parent = &mut beams[step.parent];
        match rule.read(&parent.tokens[input.prompt.len()..], Some(step.token)) {
            PhraseState::Whole { key } => results.add(key, step.sum, parent.records_with(step)),
            PhraseState::Useless => {}
            _ => return *generated < input.max_tokens,
        }
        false
    });
    // A beam's probability can only fall, so one that is behind the last wanted phrase cannot overtake it.
    let negligible = (NEGLIGIBLE_PROBABILITY * *evidence).ln() as f32;
    let floor = results.score_at(wanted - 1).map_or(f32::NEG_INFINITY, |last| last.max(negligible));
    steps.truncate(steps.partition_point(|step| step.sum > floor).min(beams.len()));
    if steps.is_empty() {
        results.divide_by(evidence.ln() as f32);
    }
    steps.is_empty()
}
