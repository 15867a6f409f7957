//! The strings that end a request's replies.

use std::sync::Arc;

use super::prompt::Tail;
use super::{Result, ServedModel};
use crate::engine::StopRule;
use crate::memory::{Reservation, heap_bytes};
use crate::params::Params;
use crate::text::{Detokenizer, END_OF_TEXT, Stops, Tokenizer, Unread};

impl ServedModel {
    pub(super) async fn stops(&self, params: &Params, is_chat: bool, memory: &Reservation) -> Result<Stops> {
        // An empty stop string would end every reply at once; front ends send it to mean none.
        let own = params.stops.iter().filter(|stop| !stop.is_empty());
        // A grammar decides where the reply ends, so the template's stop strings do not apply.
        let turn_stops = if is_chat && !params.is_constrained { self.template.stops() } else { &[] };
        let mut stops = Stops { trim: !turn_stops.is_empty(), ..Stops::default() };
        for stop in own {
            self.add_stop(stop, &mut stops.strings, memory).await?;
        }
        if params.keeps_stop {
            stops.kept = stops.strings.len();
        }
        for stop in turn_stops {
            self.add_stop(stop, &mut stops.strings, memory).await?;
        }
        let ends_freely = !params.ignores_eos && !params.is_constrained;
        stops.strings.extend((self.tokenizer.spelled_end && ends_freely).then(|| END_OF_TEXT.to_owned()));
        Ok(stops)
    }

    /// Adds the string, and also what the tokenizer makes of it: WordPiece writes `User:` as `user :`.
    async fn add_stop(&self, stop: &str, strings: &mut Vec<String>, memory: &Reservation) -> Result<()> {
        let (vocabulary, mut tail) = (&self.tokenizer.vocabulary, Tail::new(usize::MAX));
        strings.push(stop.to_owned());
        if vocabulary.is_byte_level || !self.try_encode(&mut tail, Unread::new(stop), memory).await? {
            return Ok(());
        }
        if tail.ids.iter().any(|&id| vocabulary.is_special(id) && !stop.contains(&self.tokenizer.token_text(id))) {
            return Ok(());
        }
        memory.grow(2 * size_of::<String>() + heap_bytes(vocabulary.decoding_bytes(&tail.ids)))?;
        let (mut detokenizer, mut written) = (Detokenizer::new(vocabulary), String::new());
        tail.ids.iter().for_each(|&id| _ = detokenizer.push(vocabulary, id, &mut written));
        detokenizer.finish(&mut written);
        // White space at either end marks a word's boundary, which must not be lost.
        let space = |was_there: bool, is_there: bool| if was_there && !is_there { " " } else { "" };
        let before = space(stop.starts_with(char::is_whitespace), written.starts_with(char::is_whitespace));
        let after = space(stop.ends_with(char::is_whitespace), written.ends_with(char::is_whitespace));
        let written = [before, &written, after].concat();
        if !written.contains(stop) && !written.trim().is_empty() {
            strings.push(written);
        }
        Ok(())
    }
}

/// Ends a beam at a stop string, so that it is ranked as a finished reply.
pub(super) struct BeamStops {
    pub stops: Arc<Stops>,
    pub tokenizer: Arc<Tokenizer>,
    /// How many tokens come before one that may end the reply.
    pub min_tokens: usize,
    /// For each prompt, how many of its bytes a reply spells again.
    pub respelled: Vec<usize>,
}

impl std::fmt::Debug for BeamStops {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.stops.fmt(formatter)
    }
}

impl StopRule for BeamStops {
    fn ends(&self, prompt: usize, earlier: &[u32], token: u32) -> bool {
        earlier.len() >= self.min_tokens
            && self.stops.end_within(&self.tokenizer.vocabulary, earlier, token, self.respelled[prompt])
    }
}
