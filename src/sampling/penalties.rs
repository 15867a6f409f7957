//! Changes to the logits that depend on the text so far, in transformers' order.

use super::Sampling;

/// `counts` has a zero for each token, and has again on return.
pub fn apply(settings: &Sampling, history: &[u32], generated: usize, counts: &mut [u32], logits: &mut [f32]) {
    for &(token, bias) in &settings.logit_bias {
        logits[token as usize] += bias;
    }
    let penalty = settings.repetition_penalty;
    if penalty != 1.0 {
        for_each_distinct(history, counts, |token, _| {
            logits[token] = if logits[token] < 0.0 { logits[token] * penalty } else { logits[token] / penalty };
        });
    }
    if settings.presence_penalty != 0.0 || settings.frequency_penalty != 0.0 {
        for_each_distinct(&history[history.len() - generated..], counts, |token, count| {
            logits[token] -= settings.presence_penalty + settings.frequency_penalty * count as f32;
        });
    }
    let size = settings.no_repeat_ngram_size;
    if (1..=history.len()).contains(&size) {
        let opening = &history[history.len() + 1 - size..];
        for ngram in history.windows(size).filter(|ngram| ngram.starts_with(opening)) {
            logits[ngram[size - 1] as usize] = f32::NEG_INFINITY;
        }
    }
    if generated < settings.min_tokens {
        for &token in &settings.stop_tokens {
            logits[token as usize] = f32::NEG_INFINITY;
        }
    }
}

fn for_each_distinct(tokens: &[u32], counts: &mut [u32], mut visit: impl FnMut(usize, u32)) {
    for &token in tokens {
        counts[token as usize] += 1;
    }
    for &token in tokens {
        match std::mem::take(&mut counts[token as usize]) {
            0 => {}
            count => visit(token as usize, count),
        }
    }
}
