//! Changes to the logits that depend on the text so far, in transformers' order.

use super::{Bans, Sampling};

#[derive(Clone, Copy)]
pub enum Change {
    Add(f32),
    /// Divides a positive logit, and multiplies a negative one.
    Penalise(f32),
    Subtract(f32),
    Ban,
}

impl Change {
    pub fn apply(self, logit: &mut f32) {
        *logit = match self {
            Self::Add(bias) => *logit + bias,
            Self::Penalise(penalty) if *logit < 0.0 => *logit * penalty,
            Self::Penalise(penalty) => *logit / penalty,
            Self::Subtract(cut) => *logit - cut,
            Self::Ban => f32::NEG_INFINITY,
        };
    }
}

/// The most tokens that can be changed for one draw, in a text of this length.
pub fn most_changed(settings: &Sampling, length: usize) -> usize {
    let looks_back = settings.repetition_penalty != 1.0 || counts_reply(settings) || settings.no_repeat_ngram_size > 0;
    let Bans { always, at_start, phrases, .. } = &settings.bans;
    let listed = settings.logit_bias.len() + settings.stop_tokens.len() + always.len() + at_start.len() + phrases.len();
    listed + if looks_back { length } else { 0 }
}

fn counts_reply(settings: &Sampling) -> bool {
    settings.presence_penalty != 0.0 || settings.frequency_penalty != 0.0
}

/// `counts` has a zero for each token, and has again on return.
pub fn for_each_change(
    settings: &Sampling,
    history: &[u32],
    generated: usize,
    counts: &mut [u32],
    mut change: impl FnMut(u32, Change),
) {
    for &(token, bias) in &settings.logit_bias {
        change(token, Change::Add(bias));
    }
    if settings.repetition_penalty != 1.0 {
        let recent = &history[history.len().saturating_sub(settings.repetition_range)..];
        for_each_distinct(recent, counts, |token, _| change(token, Change::Penalise(settings.repetition_penalty)));
    }
    if counts_reply(settings) {
        for_each_distinct(&history[history.len() - generated..], counts, |token, count| {
            change(token, Change::Subtract(settings.presence_penalty + settings.frequency_penalty * count as f32));
        });
    }
    for_each_ban(settings, history, generated, |token| change(token, Change::Ban));
}

pub fn for_each_ban(settings: &Sampling, history: &[u32], generated: usize, mut ban: impl FnMut(u32)) {
    let size = settings.no_repeat_ngram_size;
    if (1..=history.len()).contains(&size) {
        let opening = &history[history.len() + 1 - size..];
        for ngram in history.windows(size).filter(|ngram| ngram.starts_with(opening)) {
            ban(ngram[size - 1]);
        }
    }
    if generated < settings.min_tokens || history.len() < settings.min_length {
        settings.stop_tokens.iter().for_each(|&token| ban(token));
    }
    let Bans { always, at_start, phrases, .. } = &settings.bans;
    let begun = phrases.iter().filter_map(|phrase| phrase.split_last().filter(|(_, start)| history.ends_with(start)));
    for &token in always.iter().chain(at_start.iter().filter(|_| generated == 0)).chain(begun.map(|(last, _)| last)) {
        ban(token);
    }
}

fn for_each_distinct(tokens: &[u32], counts: &mut [u32], mut visit: impl FnMut(u32, u32)) {
    for &token in tokens {
        counts[token as usize] += 1;
    }
    for &token in tokens {
        match std::mem::take(&mut counts[token as usize]) {
            0 => {}
            count => visit(token, count),
        }
    }
}
