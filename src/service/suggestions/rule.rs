//! Tells the engine's search what each beam's tokens spell.

use std::sync::Arc;

use text::{Encoder, MAX_RESPELLED_BYTES, Phrase, TokenSet};
use twox_hash::XxHash3_64;

use crate::engine::{PhraseRule, PhraseState};

/// The most text in a beam, with what it spells again.
pub const MAX_PHRASE_BYTES: usize = 512;

pub struct Phrasing {
    encoder: Arc<Encoder>,
    /// For each byte of the prompt's end that is spelled again, the tokens that can start there: those that reach that
    /// end, and those that do not.
    respellings: Vec<(TokenSet, Vec<u32>)>,
    words: usize,
    /// Whether the prompt ends in a word, so that "day" goes on with it and " day" is another.
    is_in_word: bool,
}

impl Phrasing {
    /// A bound on its memory, where no more than a few tokens have the same bytes.
    pub const BYTES: usize = MAX_RESPELLED_BYTES * (128 + 8 * MAX_RESPELLED_BYTES);

    pub fn new(encoder: &Arc<Encoder>, respelled: &[u8], words: usize, is_in_word: bool) -> Self {
        let (lexicon, vocabulary) = (&encoder.lexicon, &encoder.tokenizer.vocabulary);
        let rests = (0..respelled.len()).map(|start| &respelled[start..]);
        let respellings = rests.map(|rest| (lexicon.starting_with(vocabulary, rest), lexicon.within(vocabulary, rest)));
        Self { encoder: Arc::clone(encoder), respellings: respellings.collect(), words, is_in_word }
    }
}

impl PhraseRule for Phrasing {
    fn read(&self, reply: &[u32], token: Option<u32>) -> PhraseState<'_> {
        let (lexicon, vocabulary) = (&self.encoder.lexicon, &self.encoder.tokenizer.vocabulary);
        let (mut buffer, mut length) = ([0; MAX_PHRASE_BYTES], 0);
        for bytes in reply.iter().chain(&token).map(|&id| vocabulary.bytes(id)) {
            let Some(room) = buffer.get_mut(length..length + bytes.len()) else { return PhraseState::Useless };
            room.copy_from_slice(bytes);
            length += bytes.len();
        }
        if let Some((covering, partial)) = self.respellings.get(length) {
            return PhraseState::Respelling { covering, partial };
        }
        let new = &buffer[self.respellings.len()..length];
        // The last character may still lack some of its bytes.
        if std::str::from_utf8(new).is_err_and(|error| error.error_len().is_some()) {
            return PhraseState::Useless;
        }
        let text = new.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let phrase = Phrase::of(text, self.words);
        // Phrases that differ only in the white space before them would look the same in a menu.
        let is_apart = self.is_in_word && text.starts_with(char::is_whitespace);
        let key = XxHash3_64::oneshot_with_seed(is_apart.into(), text[..phrase.bytes()].trim_start().as_bytes());
        match phrase {
            Phrase::Unbegun => PhraseState::Open { next: &lexicon.ordinary, key: None },
            Phrase::Short(_) => PhraseState::Open { next: &lexicon.ordinary, key: Some(key) },
            Phrase::InLastWord(_) => PhraseState::Open { next: &lexicon.within_words, key: Some(key) },
            Phrase::Whole(_) => PhraseState::Whole { key },
        }
    }
}
