//! The bytes of every token, in one table.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Write;

use tokenizers::{ModelWrapper, Result};

use super::spelling::{Speller, Spelling};

/// Byte strings by id, stored end to end.
#[derive(Default, PartialEq)]
struct Table {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Table {
    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.ends.push(self.bytes.len() as u32);
    }

    fn get(&self, id: u32) -> &[u8] {
        let Some(&end) = self.ends.get(id as usize) else { return &[] };
        &self.bytes[id.checked_sub(1).map_or(0, |before| self.ends[before as usize]) as usize..end as usize]
    }
}

#[derive(Default)]
pub struct Vocabulary {
    /// The kind of tokenizer, in words.
    pub kind: &'static str,
    pub is_byte_level: bool,
    /// Whether decoding ends with transformers' `clean_up_tokenization_spaces`.
    pub tidies_spaces: bool,
    /// Whether the space after a word is part of its last token, and is dropped at the end of a text.
    pub(super) drops_last_space: bool,
    /// How many tokens the model has a row for. A tokenizer may have a few more.
    usable: usize,
    middles: Table,
    /// Each token's bytes at the start of a text, if any differ.
    openings: Option<Table>,
    /// These lists of ids are sorted, for binary search.
    special: Vec<u32>,
    fallback_bytes: Vec<u32>,
    /// The tokens with the same bytes as an earlier token, such as WordPiece's `##.` after `.`.
    repeated: Vec<u32>,
}

impl Vocabulary {
    pub(super) fn new(tokenizer: &tokenizers::Tokenizer, tokens: usize, model_rows: usize) -> Result<Self> {
        let (speller, added) = (Speller::new(tokenizer.get_decoder())?, tokenizer.get_added_tokens_decoder());
        let mut vocabulary =
            Self { is_byte_level: speller.is_byte_level(), usable: tokens.min(model_rows), ..Self::default() };
        let mut openings = Table::default();
        for id in 0..tokens as u32 {
            let entry = added.get(&id).map(|token| token.content.clone()).or_else(|| tokenizer.id_to_token(id));
            let spelling = entry.map(|entry| speller.spell(entry, added.contains_key(&id))).transpose()?;
            let spelling = spelling.unwrap_or(Spelling::fixed(Vec::new()));
            vocabulary.middles.push(&spelling.middle);
            openings.push(&spelling.opening);
            vocabulary.fallback_bytes.extend(spelling.is_byte.then_some(id));
            vocabulary.drops_last_space |= spelling.loses_last_space;
        }
        vocabulary.openings = (openings != vocabulary.middles).then_some(openings);
        vocabulary.special = added.iter().filter(|(_, token)| token.special).map(|(&id, _)| id).collect();
        vocabulary.special.sort_unstable();
        vocabulary.kind = match tokenizer.get_model() {
            ModelWrapper::BPE(_) if vocabulary.is_byte_level => "byte-level BPE",
            ModelWrapper::BPE(_) if tokenizer.get_pre_tokenizer().is_none() && vocabulary.keeps_text() => "characters",
            ModelWrapper::BPE(_) => "BPE",
            ModelWrapper::WordPiece(_) => "WordPiece",
            ModelWrapper::WordLevel(_) => "WordLevel",
            ModelWrapper::Unigram(_) => "Unigram",
        };
        let mut seen = HashSet::with_capacity(tokens);
        let repeated = (0..tokens as u32).filter(|&id| !seen.insert(vocabulary.bytes(id))).collect();
        Ok(Self { repeated, ..vocabulary })
    }

    /// The number of tokens that the model can read and write.
    #[allow(clippy::len_without_is_empty, reason = "a tokenizer with no tokens is refused")]
    pub fn len(&self) -> usize {
        self.usable
    }

    /// The number of tokens, with those that the model has no row for.
    pub fn tokenizer_len(&self) -> usize {
        self.middles.ends.len()
    }

    /// A token's bytes inside a text, which are empty for an id in the embedding table's padding.
    pub fn bytes(&self, id: u32) -> &[u8] {
        self.middles.get(id)
    }

    /// A token's bytes at the start of a text, where most tokenizers but GPT-2's put no space.
    pub(super) fn opening_bytes(&self, id: u32) -> &[u8] {
        self.openings.as_ref().unwrap_or(&self.middles).get(id)
    }

    /// Whether a token's space is only the mark of a word's start, so that a text's first token loses it.
    pub fn marks_words(&self) -> bool {
        self.openings.is_some()
    }

    /// Whether the token ends with a space that is written only if another token follows.
    pub fn owes_space(&self, id: u32) -> bool {
        self.drops_last_space && self.bytes(id).ends_with(b" ")
    }

    /// Whether decoding only joins the tokens' bytes.
    pub fn keeps_text(&self) -> bool {
        !self.marks_words() && !self.drops_last_space && !self.tidies_spaces && !self.has_fallback_bytes()
    }

    pub(crate) fn has_fallback_bytes(&self) -> bool {
        !self.fallback_bytes.is_empty()
    }

    pub(super) fn is_fallback_byte(&self, id: u32) -> bool {
        self.fallback_bytes.binary_search(&id).is_ok()
    }

    pub fn special(&self) -> &[u32] {
        &self.special
    }

    pub fn is_special(&self, id: u32) -> bool {
        self.special.binary_search(&id).is_ok()
    }

    pub fn starts_word(&self, id: u32) -> bool {
        self.bytes(id).starts_with(b" ")
    }

    pub fn spelled_bytes(&self, ids: &[u32]) -> usize {
        ids.iter().map(|&id| self.bytes(id).len()).sum()
    }

    /// A unique name for a token in log-probabilities: its text, or `bytes:\xNN...` if that is not valid UTF-8.
    pub fn label(&self, id: u32) -> Cow<'_, str> {
        match std::str::from_utf8(self.bytes(id)) {
            _ if self.repeated.binary_search(&id).is_ok() => Self::id_label(id).into(),
            Ok("") => Self::id_label(id).into(),
            Ok(text) => text.into(),
            Err(_) => Cow::Owned(self.bytes(id).iter().fold("bytes:".to_owned(), |mut label, byte| {
                let _ = write!(label, "\\x{byte:02x}");
                label
            })),
        }
    }

    pub fn id_label(id: u32) -> String {
        format!("token_id:{id}")
    }
}
