//! Token healing: the ways in which a prompt's last tokens could be the start of a longer token.
//!
//! "hea" is tokenised as "he" and "a", which no model has seen before "ring". A reply that starts from before "he", with
//! a token that begins "hea", can be "hearing".

use super::{Encoder, TokenSet};

/// The most that is taken back from a prompt.
pub const MAX_RESPELLED_TOKENS: usize = 8;
pub const MAX_RESPELLED_BYTES: usize = 64;

/// A place where a reply can leave its prompt's tokens.
#[derive(Debug, Clone)]
pub struct Fork {
    /// How many of the prompt's tokens stay.
    pub kept: usize,
    /// The rest of the prompt, which the reply's first token spells again.
    pub respelled: Vec<u8>,
    /// The tokens that spell it and more.
    pub tokens: TokenSet,
}

impl Encoder {
    /// The forks at which a longer token could replace the last of `ids`, earliest first.
    pub fn forks(&self, ids: &[u32]) -> Vec<Fork> {
        let vocabulary = &self.tokenizer.vocabulary;
        // A space that only marks the end of the last word was not typed.
        let untyped = usize::from(ids.last().is_some_and(|&last| vocabulary.owes_space(last)));
        let (mut forks, mut spelled) = (Vec::new(), Vec::new());
        for (kept, &id) in ids.iter().enumerate().rev().take(MAX_RESPELLED_TOKENS) {
            let bytes = vocabulary.bytes(id);
            if vocabulary.is_special(id) || bytes.is_empty() || spelled.len() + bytes.len() > MAX_RESPELLED_BYTES {
                break;
            }
            spelled.splice(..0, bytes.iter().copied());
            let respelled = &spelled[..spelled.len() - untyped];
            let tokens = self.lexicon.extending(vocabulary, respelled, &spelled);
            if !tokens.is_empty() {
                forks.insert(0, Fork { kept, respelled: respelled.to_vec(), tokens });
            }
        }
        forks
    }

    /// The fork for a text that goes on past `ids` with something that got no token, if a token can spell that.
    pub fn fork_after(&self, ids: &[u32], untokenised: &str) -> Option<Fork> {
        let vocabulary = &self.tokenizer.vocabulary;
        let has_space = ids.last().is_some_and(|&last| vocabulary.owes_space(last));
        let is_spelled = has_space || ids.is_empty() && vocabulary.drops_last_space;
        let respelled = untokenised.strip_prefix(' ').filter(|_| is_spelled).unwrap_or(untokenised).as_bytes();
        let tokens = self.lexicon.extending(vocabulary, respelled, respelled);
        (!tokens.is_empty()).then(|| Fork { kept: ids.len(), respelled: respelled.to_vec(), tokens })
    }
}
