//! Decodes UTF-8 incrementally, with the same result as `String::from_utf8_lossy` on the whole.
//!
//! Token offsets need to know which character a byte belongs to, which `encoding_rs`'s decoder does not report.

#[derive(Default)]
pub struct Utf8Decoder {
    /// The bytes of an incomplete character, at most three.
    partial: Vec<u8>,
    characters: usize,
}

impl Utf8Decoder {
    /// Appends the characters that `bytes` completes. Returns the index, among all characters, of the one that holds
    /// the first of these bytes.
    pub fn push(&mut self, bytes: &[u8], out: &mut String) -> usize {
        let held = self.partial.len();
        self.partial.extend_from_slice(bytes);
        let (start, mut first, mut unfinished) = (out.len(), self.characters, 0);
        let mut chunks = self.partial.utf8_chunks().enumerate().peekable();
        while let Some((index, chunk)) = chunks.next() {
            out.push_str(chunk.valid());
            let invalid = chunk.invalid();
            let may_go_on = std::str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none());
            if may_go_on && chunks.peek().is_none() {
                unfinished = invalid.len();
            } else if !invalid.is_empty() {
                out.push(char::REPLACEMENT_CHARACTER);
                // The held bytes were invalid, so their U+FFFD comes before the new bytes' first character.
                first += usize::from(index == 0 && chunk.valid().is_empty() && invalid.len() == held);
            }
        }
        self.partial.drain(..self.partial.len() - unfinished);
        self.characters += out[start..].chars().count();
        first
    }

    /// Ends the text. A character left unfinished becomes U+FFFD.
    pub fn finish(&mut self, out: &mut String) {
        if !std::mem::take(&mut self.partial).is_empty() {
            out.push(char::REPLACEMENT_CHARACTER);
            self.characters += 1;
        }
    }

    /// The number of whole characters so far.
    pub fn characters(&self) -> usize {
        self.characters
    }

    /// The number of characters so far, counting an incomplete one.
    pub fn characters_begun(&self) -> usize {
        self.characters + usize::from(!self.partial.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn awkward_byte() -> impl Strategy<Value = u8> {
        prop::sample::select(b"a \x80\x9f\xa0\xbf\xc2\xc3\xe0\xe2\xed\xf0\xf4\xff".to_vec())
    }

    proptest! {
        #![proptest_config(testing::seeded(2000))]

        #[test]
        fn any_split_decodes_like_the_whole(pieces in prop::collection::vec(prop::collection::vec(awkward_byte(), 1..4), 0..8)) {
            let (mut decoder, mut text, mut so_far) = (Utf8Decoder::default(), String::new(), Vec::new());
            for piece in &pieces {
                // The character that holds a byte is the last one of the text that ends with that byte.
                let through_first_byte = [&so_far[..], &piece[..1]].concat();
                let expected = String::from_utf8_lossy(&through_first_byte).chars().count() - 1;
                prop_assert_eq!(decoder.push(piece, &mut text), expected);
                so_far.extend(piece);
            }
            decoder.finish(&mut text);
            prop_assert_eq!(text, String::from_utf8_lossy(&so_far));
        }
    }
}
