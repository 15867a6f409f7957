//! Decides where each choice of a healed request leaves its prompt's tokens.
//!
//! The last token may be whole, as in "to", or the start of a longer one, as in "hea". Only the model can tell, so it
//! first scores each reading: the prompt as it is, and each fork with all of its tokens together. A choice draws one.
//! Every token that it then generates adds text, so limits, penalties and stops apply as they do without healing.

use std::sync::Arc;

use super::prompt::{FramedPrompt, Framing, Tail};
use super::{Result, ServedModel, Ticket, until_whole};
use crate::engine::{DecodeParams, Failure, LogprobParams, Operation, Request, SequenceOutput, Task};
use crate::memory::{Reservation, heap_bytes};
use crate::params::Params;
use crate::sampling::{Draw, Sampler, Sampling};
use crate::text::{Fork, MAX_RESPELLED_BYTES, Unread, last_word};

/// What one fork costs: itself, its bytes, and its set in a task.
const FORK_BYTES: usize = 3 * size_of::<Fork>() + 2 * MAX_RESPELLED_BYTES;

#[derive(Default)]
pub(super) struct Healing {
    /// Earliest first.
    pub forks: Vec<Fork>,
    /// Whether the prompt's tokens spell all of it, so that a reply may also just follow them.
    pub is_spelled: bool,
    /// For each choice, the index of its fork. One past the last stands for the prompt as it is.
    chosen: Vec<u8>,
    /// How much of the prompt the prefix cache had before the readings were scored, if they were.
    pub cached_tokens: Option<usize>,
}

pub(super) fn ends_with_space(bytes: &[u8]) -> bool {
    bytes.last().is_some_and(u8::is_ascii_whitespace)
}

impl FramedPrompt {
    pub fn fork(&self, choice: usize) -> Option<&Fork> {
        let healing = self.healing.as_ref()?;
        healing.forks.get(healing.chosen.get(choice).map_or(0, |&index| index.into()))
    }

    fn retain_forks(&mut self, keeps: impl Fn(&Fork) -> bool) {
        self.healing.take_if(|healing| {
            healing.forks.retain(keeps);
            healing.forks.is_empty()
        });
    }

    /// Puts the document-start token first, unless a special token is there already.
    pub fn begin_with(&mut self, start: u32, memory: &Reservation) -> Result<()> {
        if self.text.start == 0 && self.ids.first() != Some(&start) {
            memory.grow(heap_bytes(size_of_val(&*self.ids) + size_of::<Arc<[u32]>>()))?;
            self.ids = [start].iter().chain(&*self.ids).copied().collect();
            self.text = 1..self.text.end + 1;
            self.healing.iter_mut().flat_map(|healing| &mut healing.forks).for_each(|fork| fork.kept += 1);
        }
        Ok(())
    }

    /// The task that continues it, for one choice.
    pub fn task(&self, choice: usize, max_tokens: usize, memory: &Reservation) -> Result<Task> {
        let Some(Fork { kept, tokens, .. }) = self.fork(choice) else {
            return Ok(Task { choice, ..Task::new(Arc::clone(&self.ids), max_tokens) });
        };
        memory.grow(heap_bytes(size_of_val(&*self.ids)) + FORK_BYTES)?;
        let sets = Some([(*kept, tokens.clone())].into());
        Ok(Task { choice, sets, ..Task::new(self.ids[..*kept].into(), max_tokens) })
    }
}

impl Healing {
    /// The log-probability of each fork and then of the whole prompt, given the tokens that all of them keep.
    fn readings(&self, output: &SequenceOutput) -> Vec<f32> {
        let (mut readings, mut sum) = (Vec::with_capacity(self.forks.len() + 1), 0.0);
        for (index, position) in (0..output.len()).zip(self.forks[0].kept..) {
            let record = output.record(index);
            if self.forks.iter().any(|fork| fork.kept == position) {
                readings.extend(record.set_logprob().map(|logprob| sum + logprob));
            }
            sum += record.logprob().unwrap_or_default();
        }
        readings.push(sum);
        readings
    }
}

impl ServedModel {
    /// Reads a text whose end may get no token: many tokenizers drop a last space, and some have nothing for a part
    /// of a word.
    pub(super) async fn read_to_heal(
        &self,
        tail: &mut Tail,
        field: &'static str,
        text: &str,
        framing: Framing,
        memory: &Reservation,
    ) -> Result<FramedPrompt> {
        let unknown = self.unknown_end(text, memory).await?;
        let known = unknown.as_ref().map_or(text, |(known, _)| known);
        self.encode_onto(tail, field, Unread::new(known), usize::MAX, memory).await?;
        let mut prompt = self.finish_prompt(tail, field, framing, memory)?;
        match unknown {
            Some((_, word)) => self.fork_after(&mut prompt, &word, memory)?,
            None if ends_with_space(text.as_bytes()) => self.restore_space(&mut prompt, memory)?,
            None => {}
        }
        Ok(prompt)
    }

    /// For a prompt whose text ends with white space, which its tokenizer or its template may have dropped.
    pub(super) fn restore_space(&self, prompt: &mut FramedPrompt, memory: &Reservation) -> Result<()> {
        let vocabulary = &self.tokenizer.vocabulary;
        match prompt.ids[prompt.text.clone()].last() {
            Some(&last) if vocabulary.owes_space(last) || !ends_with_space(vocabulary.bytes(last)) => {
                self.fork_after(prompt, " ", memory)
            }
            _ => Ok(()),
        }
    }

    fn fork_after(&self, prompt: &mut FramedPrompt, untokenised: &str, memory: &Reservation) -> Result<()> {
        memory.grow(heap_bytes(size_of::<Healing>()) + FORK_BYTES)?;
        let fork = self.encoder.fork_after(&prompt.ids, untokenised);
        prompt.healing = fork.map(|fork| Box::new(Healing { forks: vec![fork], ..Healing::default() }));
        Ok(())
    }

    /// If the text's last word is unknown but begins a token, the text before it, and the word as tokens spell it.
    async fn unknown_end<'a>(&self, text: &'a str, memory: &Reservation) -> Result<Option<(&'a str, String)>> {
        let (word, vocabulary) = (last_word(text), &self.tokenizer.vocabulary);
        if vocabulary.is_byte_level || !(1..MAX_RESPELLED_BYTES).contains(&word.len()) {
            return Ok(None);
        }
        let mut tail = Tail::new(MAX_RESPELLED_BYTES);
        let is_encoded = self.try_encode(&mut tail, Unread::new(word), memory).await?;
        if is_encoded && !tail.ids.iter().any(|&id| vocabulary.is_special(id)) {
            return Ok(None);
        }
        let spelled =
            self.tokenizer.normalise(word).ok().map(|word| format!(" {}", word.trim_start_matches([' ', '▁'])));
        let spelled = spelled.filter(|spelled| self.encoder.fork_after(&[], spelled).is_some());
        Ok(spelled.map(|spelled| (text[..text.len() - word.len()].trim_end_matches(' '), spelled)))
    }

    pub(super) fn find_forks(&self, prompt: &mut FramedPrompt, start: Option<u32>, memory: &Reservation) -> Result<()> {
        if prompt.healing.is_none() {
            let mut forks = self.encoder.forks(&prompt.ids[prompt.text.clone()]);
            memory.grow(heap_bytes(size_of::<Healing>()) + forks.len() * FORK_BYTES)?;
            forks.iter_mut().for_each(|fork| fork.kept += prompt.text.start);
            prompt.healing = Some(Box::new(Healing { forks, is_spelled: true, ..Healing::default() }));
        }
        // GPT-2 predicts poorly from a text's first position, and not at all from before it.
        let is_early = prompt.fork(0).is_some_and(|fork| fork.kept <= 1);
        if let Some(start) = start.filter(|_| is_early && prompt.ids.len() + 1 < self.context()) {
            prompt.begin_with(start, memory)?;
        }
        prompt.retain_forks(|fork| fork.kept > 0);
        Ok(())
    }

    /// Takes the banned tokens out of each fork, so that a reading is weighed by what it can really become.
    fn apply_bans(&self, prompt: &mut FramedPrompt, sampling: &Sampling, memory: &Reservation) -> Result<()> {
        let Some(healing) = prompt.healing.as_mut().filter(|healing| healing.is_spelled) else { return Ok(()) };
        for fork in &mut healing.forks {
            let Some(allowed) = sampling.allowed_first(&prompt.ids[..fork.kept], self.tokenizer.vocabulary.len())
            else {
                continue;
            };
            let is_allowed = |id: &u32| allowed[*id as usize / 32] >> (id % 32) & 1 == 1;
            if !fork.tokens.iter().all(is_allowed) {
                memory.grow(3 * heap_bytes(size_of_val(&*fork.tokens)))?;
                fork.tokens = fork.tokens.iter().copied().filter(is_allowed).collect();
            }
        }
        prompt.retain_forks(|fork| !fork.tokens.is_empty());
        Ok(())
    }

    /// Scores the readings of each prompt that has several, and draws one for each of its choices. A search has one
    /// prompt for all its results, so it takes the likeliest.
    pub(super) async fn choose_forks(
        &self,
        prompts: &mut [FramedPrompt],
        params: &Params,
        sampling: &Sampling,
        ticket: &Ticket,
    ) -> Result<()> {
        for prompt in prompts.iter_mut().filter(|prompt| prompt.healing.is_some()) {
            self.apply_bans(prompt, sampling, &ticket.memory)?;
            tokio::task::coop::consume_budget().await;
        }
        let choices = params.choices;
        let ambiguous = prompts.iter().filter_map(|prompt| Some((&prompt.ids, prompt.healing.as_ref()?)));
        let ambiguous = ambiguous.filter(|(_, healing)| healing.is_spelled);
        let count = ambiguous.clone().count();
        if count == 0 {
            return Ok(());
        }
        ticket.memory.grow(count * (size_of::<Task>() + heap_bytes(choices)))?;
        let mut tasks = Vec::with_capacity(count);
        tasks.extend(ambiguous.map(|(ids, healing)| {
            let sets = Some(healing.forks.iter().map(|fork| (fork.kept, fork.tokens.clone())).collect());
            Task { score_from: healing.forks[0].kept, sets, ..Task::new(Arc::clone(ids), 0) }
        }));
        let scoring = DecodeParams { logprobs: Some(LogprobParams::default()), ..DecodeParams::default() };
        let reader = self.enqueue(Request { operation: Operation::Decode(scoring), tasks }, ticket.another())?;
        until_whole(&reader).await?;
        // Another seed keeps this draw apart from that of the reply's first token.
        let Sampling { temperature, top_k, top_p, min_p, seed, .. } = *sampling;
        let settings = Sampling { temperature, top_k, top_p, min_p, seed: !seed, ..Sampling::default() };
        let healings = prompts.iter_mut().filter_map(|prompt| prompt.healing.as_mut());
        for (healing, output) in healings.filter(|healing| healing.is_spelled).zip(&reader.outputs) {
            let readings = healing.readings(output);
            let mut sampler = Sampler::new(readings.len());
            healing.chosen.reserve_exact(choices);
            for choice in 0..choices {
                let drawn = sampler.sample(&readings, Draw::new(&settings, choice, &[], 0));
                healing.chosen.push(drawn.map_err(Failure::from)? as u8);
            }
            healing.cached_tokens = Some(output.cached_tokens());
        }
        Ok(())
    }
}
