//! Decides where each choice of a healed request leaves its prompt's tokens.
//!
//! The last token may be whole, as in "to", or the start of a longer one, as in "hea". Only the model can tell, so it
//! first scores the prompt as it is, and each fork with all of its tokens together. A choice draws one of those.
//! Every token that it then generates adds text, so limits, penalties and stops apply as they do without healing.

use std::sync::Arc;

use text::{Fork, MAX_RESPELLED_BYTES, Unread, last_word};

use super::framing::{FramedPrompt, Healing};
use super::submit::run_first;
use super::tail::Tail;
use super::{Result, ServedModel, Ticket};
use crate::engine::{Failure, Operation, ScoreParams, SequenceInput, SequenceOutput, Submission};
use crate::memory::{Metered, Reservation, heap_bytes};
use crate::sampling::{Draw, Sampler, Sampling};

pub fn ends_with_space(bytes: &[u8]) -> bool {
    bytes.last().is_some_and(u8::is_ascii_whitespace)
}

/// For a prompt whose text ends with white space, which its tokenizer or its template may have dropped.
pub fn restore_space(model: &ServedModel, prompt: &mut FramedPrompt) {
    let vocabulary = &model.tokenizer.vocabulary;
    let lacks_space = |&last: &u32| vocabulary.owes_space(last) || !ends_with_space(vocabulary.bytes(last));
    if prompt.ids[prompt.text.clone()].last().is_some_and(lacks_space) {
        fork_after(model, prompt, " ");
    }
}

/// Makes every reply start by spelling the end of the text, which has no token.
pub fn fork_after(model: &ServedModel, prompt: &mut FramedPrompt, untokenised: &str) {
    let fork = model.encoder.fork_after(&prompt.ids, untokenised);
    prompt.healing = fork.map(|fork| Box::new(Healing { forks: vec![fork], ..Healing::default() }));
}

/// If the text's last word is unknown but begins a token, the text before it, and the word as tokens spell it.
pub async fn unknown_end<'a>(
    model: &ServedModel,
    text: &'a str,
    memory: &Arc<Reservation>,
) -> Result<Option<(&'a str, String)>> {
    let (word, vocabulary) = (last_word(text), &model.tokenizer.vocabulary);
    if vocabulary.is_byte_level || !(1..MAX_RESPELLED_BYTES).contains(&word.len()) {
        return Ok(None);
    }
    let mut tail = Tail::new(model, "prompt", MAX_RESPELLED_BYTES, memory);
    if tail.try_encode(Unread::new(word)).await? && !tail.ids.iter().any(|&id| vocabulary.is_special(id)) {
        return Ok(None);
    }
    let spelled = model.tokenizer.normalise(word).ok().map(|word| format!(" {}", word.trim_start_matches([' ', '▁'])));
    let spelled = spelled.filter(|spelled| model.encoder.fork_after(&[], spelled).is_some());
    Ok(spelled.map(|spelled| (text[..text.len() - word.len()].trim_end_matches(' '), spelled)))
}

pub fn find_forks(model: &ServedModel, prompt: &mut FramedPrompt, start: Option<u32>) {
    if prompt.healing.is_none() {
        let mut forks = model.encoder.forks(&prompt.ids[prompt.text.clone()]);
        forks.iter_mut().for_each(|fork| fork.kept += prompt.text.start);
        prompt.healing = Some(Box::new(Healing { forks, is_spelled: true, ..Healing::default() }));
    }
    // GPT-2 predicts poorly from a text's first position, and not at all from before it.
    let is_early = prompt.fork(0).is_some_and(|fork| fork.kept <= 1);
    if let Some(start) = start.filter(|_| is_early && prompt.ids.len() + 1 < model.context()) {
        prompt.begin_with(start);
    }
    retain_forks(prompt, |fork| fork.kept > 0);
}

fn retain_forks(prompt: &mut FramedPrompt, keeps: impl Fn(&Fork) -> bool) {
    prompt.healing.take_if(|healing| {
        healing.forks.retain(keeps);
        healing.forks.is_empty()
    });
}

/// Takes the banned tokens out of each fork, so that a fork is weighed by what it can really become.
fn apply_bans(prompt: &mut FramedPrompt, sampling: &Sampling, tokens: usize, memory: &Reservation) -> Result<()> {
    let Some(healing) = prompt.healing.as_mut().filter(|healing| healing.is_spelled) else { return Ok(()) };
    for fork in &mut healing.forks {
        let Some(allowed) = sampling.allowed_first(&prompt.ids[..fork.kept], tokens) else { continue };
        let is_allowed = |id: &u32| allowed[*id as usize / 32] >> (id % 32) & 1 == 1;
        if !fork.tokens.iter().all(is_allowed) {
            memory.grow(3 * heap_bytes(size_of_val(&*fork.tokens)))?;
            fork.tokens = fork.tokens.iter().copied().filter(is_allowed).collect();
        }
    }
    retain_forks(prompt, |fork| !fork.tokens.is_empty());
    Ok(())
}

/// The log-probability of each fork and then of the whole prompt, given the tokens that all of them keep.
fn fork_logprobs(forks: &[Fork], output: &SequenceOutput) -> Vec<f32> {
    let (mut logprobs, mut sum) = (Vec::with_capacity(forks.len() + 1), 0.0);
    for (index, position) in (0..output.len()).zip(forks[0].kept..) {
        let record = output.record(index);
        if forks.iter().any(|fork| fork.kept == position) {
            logprobs.extend(record.set_logprob().map(|logprob| sum + logprob));
        }
        sum += record.logprob().unwrap_or_default();
    }
    logprobs.push(sum);
    logprobs
}

/// Scores the forks of each prompt that may also be whole, and draws one for each of its choices. A search has one
/// prompt for all its results, so it takes the likeliest.
pub async fn choose_forks(
    model: &ServedModel,
    prompts: &mut [FramedPrompt],
    choices: usize,
    sampling: &Sampling,
    ticket: &Ticket,
) -> Result<()> {
    let mut inputs = Metered::<Vec<_>>::new(&ticket.memory);
    for prompt in prompts.iter_mut().filter(|prompt| prompt.healing.is_some()) {
        apply_bans(prompt, sampling, model.tokenizer.vocabulary.len(), &ticket.memory)?;
        if let Some(Healing { forks, is_spelled: true, .. }) = prompt.healing.as_deref() {
            let sets = Some(forks.iter().map(|fork| (fork.kept, fork.tokens.clone())).collect());
            let whole = SequenceInput::new(Arc::clone(&prompt.ids), 0);
            inputs.push(SequenceInput { score_from: forks[0].kept, sets, ..whole })?;
        }
        tokio::task::coop::consume_budget().await;
    }
    if inputs.is_empty() {
        return Ok(());
    }
    let submission = Submission { operation: Operation::Score(ScoreParams::default()), inputs: inputs.into_inner() };
    let (reader, settings) = (run_first(model, submission, ticket).await?, sampling.for_forks());
    let healings = prompts.iter_mut().filter_map(|prompt| prompt.healing.as_mut());
    for (healing, output) in healings.filter(|healing| healing.is_spelled).zip(&reader.outputs) {
        let logprobs = fork_logprobs(&healing.forks, output);
        let (mut sampler, mut chosen) =
            (Sampler::new(logprobs.len()), Metered::with_capacity(choices, &ticket.memory)?);
        for choice in 0..choices {
            chosen
                .push(sampler.sample(&logprobs, Draw::new(&settings, choice, &[], 0)).map_err(Failure::from)? as u8)?;
        }
        (healing.chosen, healing.cached_tokens) = (chosen.into_inner(), Some(output.cached_tokens()));
    }
    Ok(())
}
