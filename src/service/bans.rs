//! The bans that need the model's vocabulary.

use std::sync::Arc;

use text::Unread;

use super::tail::Tail;
use super::{Result, ServedModel};
use crate::memory::{Metered, Reservation};
use crate::params::Params;

/// Turns `bad_words` and `allowed_tokens` into the sampler's bans.
pub async fn add_bans(model: &ServedModel, params: &mut Params, memory: &Arc<Reservation>) -> Result<()> {
    let (bans, mut tail) = (&mut params.sampling.bans, Tail::new(model, "bad_words", usize::MAX, memory));
    let mut phrases = Metered::<Vec<_>>::new(memory);
    phrases.extend(std::mem::take(&mut bans.phrases))?;
    for word in params.bad_words.iter().filter(|word| !word.is_empty()) {
        let bare = Some(word.trim_start_matches(' ')).filter(|bare| !bare.is_empty()).unwrap_or(word);
        let (spaced, first) = (format!(" {bare}"), phrases.len());
        for spelling in [Unread::new(bare), Unread::continuing(bare), Unread::continuing(&spaced)] {
            if tail.try_encode(spelling).await? && !phrases[first..].contains(&tail.ids) {
                phrases.push(tail.ids.to_vec())?;
            }
        }
    }
    bans.phrases = phrases.into_inner();
    if !params.allowed_tokens.is_empty() {
        let words = model.tokenizer.vocabulary.len().div_ceil(32);
        bans.allowed = Metered::with_capacity(words, memory)?.into_inner();
        bans.allowed.resize(words, 0);
        params.allowed_tokens.iter().for_each(|id| bans.allowed[*id as usize / 32] |= 1 << (id % 32));
    }
    Ok(())
}
