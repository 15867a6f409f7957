//! Text to token ids, in bounded memory.

use tokenizers::DecoderWrapper;

use super::Vocabulary;
use crate::checkpoint::{CheckpointError, TextFiles};

/// The library needs a few hundred bytes for each byte of text, so it is given pieces of about this size.
const PIECE_BYTES: usize = 2048;
/// The longest stretch that may have no word boundary in it.
const MAX_WORD_BYTES: usize = 16 * 1024;
/// How much text on each side of a cut is tokenised to confirm that the cut changes nothing.
const WITNESS_BYTES: usize = 48;
const MAX_CUTS_TRIED: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    #[error("the text has a stretch of more than {MAX_WORD_BYTES} bytes with no word boundary")]
    EndlessWord,
    #[error("the text cannot be tokenised: {0}")]
    Library(#[from] tokenizers::Error),
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    pub vocabulary: Vocabulary,
    /// What a document begins with.
    pub start_token: Option<u32>,
    pub end_tokens: Vec<u32>,
}

impl Tokenizer {
    pub fn load(files: &TextFiles, model_vocab: usize) -> Result<Self, CheckpointError> {
        let fail = |problem: String| CheckpointError::new(&files.tokenizer, problem);
        let inner = read(&files.tokenizer).map_err(|error| fail(format!("not a usable tokenizer: {error}")))?;
        if !matches!(inner.get_decoder(), Some(DecoderWrapper::ByteLevel(_))) {
            return Err(fail("only byte-level BPE tokenizers, like GPT-2's own, are supported".to_owned()));
        }
        let vocabulary = Vocabulary::new(&inner);
        let tokens = vocabulary.len();
        if !(1..=model_vocab).contains(&tokens) {
            return Err(fail(format!(
                "it has {tokens} tokens but the model has {model_vocab}; use the model's own tokenizer"
            )));
        }
        // A config often keeps GPT-2's 50256 beside a smaller vocabulary of its own.
        let exists = |id: &u32| (*id as usize) < tokens;
        let named = |text: &Option<String>| inner.token_to_id(text.as_ref()?);
        let mut end_tokens: Vec<u32> = files.end_tokens.iter().copied().filter(exists).collect();
        if let Some(id) = named(&files.end_token_text).filter(|id| !end_tokens.contains(id)) {
            end_tokens.insert(0, id);
        }
        if end_tokens.is_empty() {
            end_tokens.extend(inner.token_to_id("<|endoftext|>"));
        }
        let start_token =
            named(&files.start_token_text).or(files.start_token.filter(exists)).or(end_tokens.first().copied());
        Ok(Self { inner, vocabulary, start_token, end_tokens })
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>, EncodeError> {
        let mut ids = Vec::new();
        self.encode_until(text, usize::MAX, &mut ids)?;
        Ok(ids)
    }

    /// Appends the text's ids, and may stop once there are more than `enough`.
    pub fn encode_until(&self, mut text: &str, enough: usize, ids: &mut Vec<u32>) -> Result<(), EncodeError> {
        while !text.is_empty() && ids.len() <= enough {
            let (piece, rest) = text.split_at(self.next_cut(text)?);
            ids.extend(self.encode_piece(piece)?);
            text = rest;
        }
        Ok(())
    }

    fn encode_piece(&self, text: &str) -> tokenizers::Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, false)?.get_ids().to_vec())
    }

    /// The end of the first piece: a word boundary at which cutting does not change the tokens.
    fn next_cut(&self, text: &str) -> Result<usize, EncodeError> {
        let start = text.floor_char_boundary(PIECE_BYTES);
        let stretch = &text[start..text.floor_char_boundary(start + MAX_WORD_BYTES)];
        let pairs = stretch.chars().zip(stretch.char_indices().skip(1));
        let boundaries = pairs.filter(|&(before, (_, after))| {
            (before.is_alphanumeric() && !after.is_alphanumeric())
                || (before.is_alphabetic() && after.is_ascii_digit())
                || (!before.is_whitespace() && after.is_whitespace())
        });
        for (_, (offset, _)) in boundaries.take(MAX_CUTS_TRIED) {
            let cut = start + offset;
            let (from, to) =
                (text.floor_char_boundary(cut - WITNESS_BYTES), text.ceil_char_boundary(cut + WITNESS_BYTES));
            let apart = [self.encode_piece(&text[from..cut])?, self.encode_piece(&text[cut..to])?].concat();
            if apart == self.encode_piece(&text[from..to])? {
                return Ok(cut);
            }
        }
        if start + stretch.len() == text.len() { Ok(text.len()) } else { Err(EncodeError::EndlessWord) }
    }
}

fn read(path: &std::path::Path) -> tokenizers::Result<tokenizers::Tokenizer> {
    let json = std::fs::read(path)?;
    let mut tokenizer = tokenizers::Tokenizer::from_bytes(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json))?;
    // Training runs leave these in the file, and they would silently change a prompt.
    tokenizer.with_truncation(None)?.with_padding(None);
    // The word cache is per thread and bounded in entries, not bytes.
    let mut model = tokenizer.get_model().clone();
    model.resize_cache(0);
    tokenizer.with_model(model);
    Ok(tokenizer)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    #[test]
    fn ids_are_transformers() {
        for name in testing::FIXTURES {
            let (tokenizer, expected) = (testing::tokenizer(name), testing::expected(name));
            assert_eq!(tokenizer.encode(&expected.text).unwrap(), expected.ids);
            assert_eq!(tokenizer.vocabulary.decode(&expected.ids), expected.text);
        }
    }

    #[test]
    fn every_token_has_a_label_of_its_own() {
        let vocabulary = testing::tokenizer("plain").vocabulary;
        let labels: std::collections::HashSet<_> =
            (0..vocabulary.len() as u32).map(|id| vocabulary.label(id)).collect();
        assert_eq!(labels.len(), vocabulary.len());
        assert!(labels.contains("bytes:\\xe2"));
    }

    #[test]
    fn an_endless_word_is_refused() {
        let tokenizer = testing::tokenizer("plain");
        assert!(tokenizer.encode(&"a".repeat(MAX_WORD_BYTES)).is_ok());
        assert!(matches!(tokenizer.encode(&"a".repeat(2 * MAX_WORD_BYTES)), Err(EncodeError::EndlessWord)));
    }

    proptest! {
        #![proptest_config(testing::seeded(24))]

        #[test]
        fn long_text_gets_the_ids_it_would_whole(
            parts in prop::collection::vec(
                prop::sample::select(vec![" the", "in", " ", "  ", "\n", "\n\n", "'s", "'", "!", "42", "é", "e\u{301}", "日本", "<|endoftext|>"]),
                3000..4000,
            ),
        ) {
            let (tokenizer, text) = (testing::tokenizer("plain"), parts.concat());
            prop_assert_eq!(tokenizer.encode(&text).unwrap(), tokenizer.encode_piece(&text).unwrap());
        }
    }
}
