//! Finds tokens by how their bytes begin.

use std::ops::{Deref, Range};
use std::sync::Arc;

use super::Vocabulary;
use super::phrase::may_continue_word;

/// Some token ids. They are a range of a list that all requests share, so a set costs no memory of its own.
#[derive(Debug, Clone, Default)]
pub struct TokenSet {
    ids: Arc<[u32]>,
    range: Range<usize>,
}

impl Deref for TokenSet {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.ids[self.range.clone()]
    }
}

impl FromIterator<u32> for TokenSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        let ids: Arc<[u32]> = ids.into_iter().collect();
        Self { range: 0..ids.len(), ids }
    }
}

pub struct Lexicon {
    /// The tokens that spell text, in the order of their bytes. Special tokens are not among them.
    pub ordinary: TokenSet,
    /// Those that need not end the word before them.
    pub within_words: TokenSet,
}

impl Lexicon {
    pub(crate) fn new(vocabulary: &Vocabulary) -> Self {
        let spells_text = |&id: &u32| !vocabulary.is_special(id) && !vocabulary.bytes(id).is_empty();
        let mut ids = Vec::from_iter((0..vocabulary.len() as u32).filter(spells_text));
        let within_words = ids.iter().copied().filter(|&id| may_continue_word(vocabulary.bytes(id))).collect();
        ids.sort_by_key(|&id| vocabulary.bytes(id));
        Self { ordinary: ids.into_iter().collect(), within_words }
    }

    pub fn starting_with(&self, vocabulary: &Vocabulary, prefix: &[u8]) -> TokenSet {
        self.between(vocabulary, |bytes| bytes < prefix, prefix)
    }

    /// The tokens that start with `prefix` and sort after `floor`. If the two are the same, those are the longer ones.
    pub(crate) fn extending(&self, vocabulary: &Vocabulary, prefix: &[u8], floor: &[u8]) -> TokenSet {
        self.between(vocabulary, |bytes| bytes <= floor, prefix)
    }

    /// The tokens that spell a start of `bytes`, but not all of them.
    pub fn within(&self, vocabulary: &Vocabulary, bytes: &[u8]) -> Vec<u32> {
        let mut found = Vec::new();
        for start in (1..bytes.len()).map(|length| &bytes[..length]) {
            found.extend(self.starting_with(vocabulary, start).iter().take_while(|&&id| vocabulary.bytes(id) == start));
        }
        found
    }

    fn between(&self, vocabulary: &Vocabulary, is_before: impl Fn(&[u8]) -> bool, prefix: &[u8]) -> TokenSet {
        let start = self.ordinary.partition_point(|&id| is_before(vocabulary.bytes(id)));
        let count = self.ordinary[start..].partition_point(|&id| vocabulary.bytes(id).starts_with(prefix));
        TokenSet { ids: Arc::clone(&self.ordinary.ids), range: start..start + count }
    }
}
