//! Sizes the tries of a vocabulary, which grow with its tokens' length. A Japanese one has several times GPT-2's nodes.

use checkpoint::{Result, TokenTexts, TokenizerFiles};

/// A node of a Unigram model's trie has a hash table for its children. Measured, with a margin.
const UNIGRAM_NODE_BYTES: usize = 360;

#[derive(Clone, Copy, Default)]
pub struct Tries {
    /// The nodes in a trie of the tokens' bytes.
    pub nodes: usize,
    /// The memory of the tokenizer's own trie, which only a Unigram model has.
    pub unigram_bytes: usize,
}

impl Tries {
    /// Builds no tokenizer, so it can run before the memory is planned.
    pub fn measure(files: &TokenizerFiles, vocab: usize) -> Result<Self> {
        let TokenTexts { mut texts, is_byte_level, may_be_unigram } = TokenTexts::read(files, vocab)?;
        let nodes = if is_byte_level {
            trie_nodes(&mut texts, |text| text.chars())
        } else {
            trie_nodes(&mut texts, |text| text.bytes())
        };
        Ok(Self { nodes, unigram_bytes: if may_be_unigram { nodes * UNIGRAM_NODE_BYTES } else { 0 } })
    }
}

/// Sorts the words, and counts their distinct prefixes.
pub fn trie_nodes<'a, W: Ord, L: Iterator<Item: PartialEq>>(words: &'a mut [W], letters: impl Fn(&'a W) -> L) -> usize {
    words.sort_unstable();
    let words = &*words;
    let unshared = |pair: &'a [W]| {
        let shared = letters(&pair[0]).zip(letters(&pair[1])).take_while(|(earlier, later)| earlier == later);
        letters(&pair[1]).count() - shared.count()
    };
    words.first().map_or(0, |first| letters(first).count()) + words.windows(2).map(unshared).sum::<usize>()
}
