//! Encodes text as token ids, in bounded memory.

use std::collections::BTreeSet;
use std::ops::Range;

use tokenizers::{ModelWrapper, NormalizedString, Normalizer};

use super::assemble::{END_OF_TEXT, assemble};
use super::vocabulary::{Spelling, Vocabulary};
use crate::checkpoint::{Checkpoint, CheckpointError, Definition, GPT2_END_TOKEN, TextFiles, token_text};

/// Embedding tables are often padded to a multiple of 64 or 128 rows.
const MAX_USUAL_PADDING: usize = 128;
/// BPE silently drops a character that has no token. Naming a nonexistent unknown token makes it fail instead.
const NO_SUCH_TOKEN: &str = "\0no such token\0";

/// `tokenizers` allocates a few hundred bytes per byte of text, so it is given pieces of about this size.
pub(super) const PIECE_BYTES: usize = 2048;
/// The longest run of text allowed without a word boundary.
const MAX_WORD_BYTES: usize = 16 * 1024;
/// How much text on each side of a cut is tokenised to confirm that the cut changes nothing.
const WITNESS_BYTES: usize = 48;
const MAX_CUTS_TRIED: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    #[error("the text has a stretch of more than {MAX_WORD_BYTES} bytes with no word boundary")]
    EndlessWord,
    #[error("this model's vocabulary has no token for the character {0:?}")]
    UnknownCharacter(char),
    #[error("the text cannot be tokenised: {0}")]
    Library(#[from] tokenizers::Error),
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    pub vocabulary: Vocabulary,
    /// The beginning-of-sequence (BOS) token.
    pub start_token: Option<u32>,
    pub end_tokens: Vec<u32>,
    /// Whether special tokens in a prompt are plain text, and the model ends a text by spelling out `END_OF_TEXT`.
    pub spelled_end: bool,
    /// The special tokens other than BOS and EOS, such as `("pad_token", "[PAD]")`.
    pub roles: Vec<(String, String)>,
}

impl Tokenizer {
    pub fn load(checkpoint: &Checkpoint) -> Result<Self, CheckpointError> {
        let (files, model_vocab) = (checkpoint.tokenizer_files()?, checkpoint.architecture.vocab);
        let fail = |problem: String| files.file.error(format!("{problem}; name the model's own with --tokenizer"));
        let mut inner = assemble(Definition::read(files, model_vocab)?, files)
            .map_err(|error| fail(format!("not a usable tokenizer: {error}")))?;
        let spelling = Spelling::of(&inner)
            .ok_or_else(|| fail("only byte-level BPE, WordPiece and character tokenizers are supported".to_owned()))?;
        let tokens = inner.get_vocab(true).into_values().max().map_or(0, |last| last as usize + 1);
        if !(1..=model_vocab).contains(&tokens) {
            return Err(fail(format!("the tokenizer has {tokens} tokens but the model has {model_vocab}")));
        }
        if model_vocab - tokens > MAX_USUAL_PADDING {
            tracing::warn!(
                "the tokenizer has only {tokens} of the model's {model_vocab} tokens; is it whole, and its own?"
            );
        }
        if files.settings["add_bos_token"] == true {
            tracing::warn!(
                "add_bos_token is set, but no token is added to a prompt; write it there if the model needs it"
            );
        }
        change_bpe(&mut inner, |bpe| {
            // The word cache is per thread and bounded in entries, not bytes.
            bpe.resize_cache(0);
            bpe.dropout = None;
            bpe.unk_token.get_or_insert_with(|| NO_SUCH_TOKEN.to_owned());
        });
        let spelled_end = checkpoint.text.spelled_end || files.settings["split_special_tokens"] == true;
        inner.set_encode_special_tokens(spelled_end);
        let vocabulary = Vocabulary::new(&inner, spelling, tokens);
        let role = |role: &str| {
            let (key, usual) = (format!("{role}_token"), format!("[{}]", role.to_uppercase()));
            let text = token_text(&files.settings[&key]).map_or(usual, str::to_owned);
            inner.token_to_id(&text).filter(|&id| vocabulary.is_special(id)).map(|_| (key, text))
        };
        let roles = ["unk", "pad", "sep", "cls", "mask"].into_iter().filter_map(role).collect();
        let mut tokenizer = Self { inner, vocabulary, start_token: None, end_tokens: Vec::new(), spelled_end, roles };
        tokenizer.find_bounds(&checkpoint.text, &files.settings);
        Ok(tokenizer)
    }

    /// Finds the BOS and EOS tokens. The tokenizer's config wins over the model's, whose ids are often stale.
    fn find_bounds(&mut self, text: &TextFiles, settings: &serde_json::Value) {
        let Self { inner, vocabulary, .. } = &*self;
        let is_meant = |&id: &u32| {
            let stale = id == GPT2_END_TOKEN && !vocabulary.is_special(id) && vocabulary.decode(&[id]) != END_OF_TEXT;
            (id as usize) < vocabulary.len() && !stale
        };
        let named = |role: &str| inner.token_to_id(token_text(&settings[role])?);
        let mut ends: Vec<u32> = text.end_tokens.iter().copied().filter(is_meant).collect();
        if let Some(id) = named("eos_token").filter(|id| !ends.contains(id)) {
            ends.insert(0, id);
        }
        let (usual_start, usual_end) = match vocabulary.spelling {
            Spelling::Bytes => (None, inner.token_to_id(END_OF_TEXT)),
            Spelling::WordPieces { .. } => (inner.token_to_id("[CLS]"), inner.token_to_id("[SEP]")),
            // nanoGPT starts a sample from a line break.
            Spelling::Characters => (inner.token_to_id("\n"), inner.token_to_id(END_OF_TEXT)),
        };
        if ends.is_empty() {
            ends.extend(usual_end);
        }
        let start = named("bos_token").or(text.start_token.filter(is_meant)).or(usual_start).or(ends.first().copied());
        (self.start_token, self.end_tokens) = (start, ends);
    }

    pub fn to_json(&self) -> tokenizers::Result<String> {
        let mut inner = self.inner.clone();
        change_bpe(&mut inner, |bpe| drop(bpe.unk_token.take_if(|token| token == NO_SUCH_TOKEN)));
        inner.to_string(false)
    }

    /// The text without the characters that the vocabulary lacks.
    pub fn known_part(&self, text: &str) -> String {
        let characters: BTreeSet<char> = text.chars().collect();
        let unknown: Vec<char> = characters.into_iter().filter(|&character| !self.knows(character)).collect();
        text.replace(&unknown[..], "")
    }

    fn knows(&self, character: char) -> bool {
        self.inner.encode_fast(character.to_string(), false).is_ok()
    }

    /// Each token's span in the piece, in characters.
    pub(super) fn piece_spans(&self, piece: &str) -> Result<Vec<Range<usize>>, EncodeError> {
        Ok(self.inner.encode_char_offsets(piece, false)?.get_offsets().iter().map(|&(start, end)| start..end).collect())
    }

    /// Encodes synchronously, for start-up and the commands. Requests go through an [`super::Encoder`].
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, EncodeError> {
        self.encode_until(text, usize::MAX)
    }

    /// As `encode`, but stops early once there are more than `enough`.
    pub fn encode_until(&self, mut text: &str, enough: usize) -> Result<Vec<u32>, EncodeError> {
        let mut ids = Vec::new();
        while !text.is_empty() && ids.len() <= enough {
            ids.extend(self.encode_piece(self.cut_piece(&mut text)?)?);
        }
        Ok(ids)
    }

    pub(super) fn cut_piece<'a>(&self, text: &mut &'a str) -> Result<&'a str, EncodeError> {
        let piece;
        (piece, *text) = text.split_at(self.next_cut(text)?);
        if self.normalised_bytes(piece)? > PIECE_BYTES + MAX_WORD_BYTES {
            return Err(EncodeError::EndlessWord);
        }
        Ok(piece)
    }

    /// A normaliser can make a text eleven times as long, so it is measured a little at a time.
    fn normalised_bytes(&self, mut text: &str) -> tokenizers::Result<usize> {
        let Some(normaliser) = self.inner.get_normalizer() else { return Ok(text.len()) };
        let mut bytes = 0;
        while !text.is_empty() {
            let (part, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
            let mut part = NormalizedString::from(part);
            normaliser.normalize(&mut part)?;
            (bytes, text) = (bytes + part.len(), rest);
        }
        Ok(bytes)
    }

    pub(super) fn encode_piece(&self, text: &str) -> Result<Vec<u32>, EncodeError> {
        let explain = |error| match text.chars().find(|&character| !self.knows(character)) {
            Some(character) => EncodeError::UnknownCharacter(character),
            None => EncodeError::Library(error),
        };
        Ok(self.inner.encode_fast(text, false).map_err(explain)?.get_ids().to_vec())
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

fn change_bpe(tokenizer: &mut tokenizers::Tokenizer, change: impl FnOnce(&mut tokenizers::models::bpe::BPE)) {
    if let ModelWrapper::BPE(bpe) = tokenizer.get_model() {
        let mut bpe = bpe.clone();
        change(&mut bpe);
        tokenizer.with_model(bpe);
    }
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

    #[test]
    fn a_word_is_measured_after_it_is_normalised() {
        let mut tokenizer = testing::tokenizer("plain");
        let _ = tokenizer.inner.with_normalizer(Some(tokenizers::normalizers::NFKC));
        // Unicode's longest decomposition makes these 3 bytes 33.
        assert!(tokenizer.encode(&"\u{fdfa}".repeat(500)).is_ok());
        assert!(matches!(tokenizer.encode(&"\u{fdfa}".repeat(5000)), Err(EncodeError::EndlessWord)));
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
