//! A context, as the text after it sees it.

use text::Vocabulary;

use super::joining::Ending;

/// The most white space at a context's end that is tokenised again with each text.
const MAX_GAP_BYTES: usize = 64;

/// A context, cut before the white space that it ends with. How that is tokenised depends on what follows it.
#[derive(Clone, Default)]
pub struct Context<'a> {
    pub head: &'a str,
    pub gap: &'a str,
    /// Its last space, if that stands for the default separator. In GPT-2's tokens it belongs to the word after it.
    pub space: &'a str,
    pub ending: Ending,
}

impl<'a> Context<'a> {
    pub fn new(whole: &'a str, separator: Option<&str>, vocabulary: &Vocabulary) -> Self {
        let (text, space) = whole.split_at(whole.len() - usize::from(separator.is_none() && whole.ends_with(' ')));
        // Other tokenizers may have only the unknown token for a line break, which could not be told from a word.
        let head = if vocabulary.is_byte_level { text.trim_ascii_end() } else { text.trim_end_matches(' ') };
        let (head, gap) = text.split_at(if text.len() - head.len() > MAX_GAP_BYTES { text.len() } else { head.len() });
        Self { head, gap, space, ending: Ending::of(whole) }
    }

    /// How many of the first tokens spell nothing but the gap.
    pub fn gap_tokens(&self, ids: &[u32], vocabulary: &Vocabulary) -> usize {
        let mut left = self.gap.len();
        let is_within = |bytes: &&[u8]| {
            let rest = left.checked_sub(bytes.len().max(1)).filter(|_| bytes.trim_ascii().is_empty());
            rest.inspect(|&rest| left = rest).is_some()
        };
        ids.iter().map(|&id| vocabulary.bytes(id)).take_while(is_within).count()
    }
}
