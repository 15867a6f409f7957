//! The strings that end a request's replies.

use std::sync::Arc;

use text::{Detokenizer, END_OF_TEXT, Stops, Tokenizer, Unread};

use super::tail::Tail;
use super::{Result, ServedModel};
use crate::engine::StopRule;
use crate::memory::{Metered, Reservation};
use crate::params::Params;

pub async fn stops(model: &ServedModel, params: &Params, is_chat: bool, memory: &Arc<Reservation>) -> Result<Stops> {
    let mut strings = Metered::<Vec<_>>::new(memory);
    // An empty stop string would end every reply at once; front ends send it to mean none.
    for stop in params.stops.iter().filter(|stop| !stop.is_empty()) {
        strings.extend([stop.clone()].into_iter().chain(respelled(model, stop, memory).await?))?;
    }
    let kept = if params.keeps_stop { strings.len() } else { 0 };
    // A grammar decides where the reply ends, so the template's stop strings do not apply.
    let turn_stops = if is_chat && !params.is_constrained { model.template.stops() } else { &[] };
    for stop in turn_stops {
        strings.extend([stop.to_string()].into_iter().chain(respelled(model, stop, memory).await?))?;
    }
    let ends_freely = !params.ignores_eos && !params.is_constrained;
    strings.extend((model.tokenizer.spelled_end && ends_freely).then(|| END_OF_TEXT.to_owned()))?;
    Ok(Stops { strings: strings.into_inner(), kept, trim: !turn_stops.is_empty() })
}

/// What the tokenizer makes of a stop string, if that differs: WordPiece writes `User:` as `user :`.
async fn respelled(model: &ServedModel, stop: &str, memory: &Arc<Reservation>) -> Result<Option<String>> {
    let (vocabulary, mut tail) = (&model.tokenizer.vocabulary, Tail::new(model, "stop", usize::MAX, memory));
    let is_unknown = |&id: &u32| vocabulary.is_special(id) && !stop.contains(&model.tokenizer.token_text(id));
    if vocabulary.is_byte_level || !tail.try_encode(Unread::new(stop)).await? || tail.ids.iter().any(is_unknown) {
        return Ok(None);
    }
    let (mut detokenizer, mut written) = (Detokenizer::new(vocabulary), String::new());
    tail.ids.iter().for_each(|&id| _ = detokenizer.push(vocabulary, id, &mut written));
    detokenizer.finish(&mut written);
    // White space at either end marks a word's boundary, which must not be lost.
    let space = |was_there: bool, is_there: bool| if was_there && !is_there { " " } else { "" };
    let before = space(stop.starts_with(char::is_whitespace), written.starts_with(char::is_whitespace));
    let after = space(stop.ends_with(char::is_whitespace), written.ends_with(char::is_whitespace));
    let written = [before, &written, after].concat();
    Ok((!written.contains(stop) && !written.trim().is_empty()).then_some(written))
}

/// Ends a beam at a stop string, so that it is ranked as a finished reply.
pub struct BeamStops {
    pub stops: Arc<Stops>,
    pub tokenizer: Arc<Tokenizer>,
    /// How many tokens come before one that may end the reply.
    pub min_tokens: usize,
    /// For each prompt, how many of its bytes a reply spells again.
    pub respelled: Vec<usize>,
}

impl StopRule for BeamStops {
    fn ends(&self, prompt: usize, earlier: &[u32], token: u32) -> bool {
        earlier.len() >= self.min_tokens
            && self.stops.end_within(&self.tokenizer.vocabulary, earlier, token, self.respelled[prompt])
    }
}
