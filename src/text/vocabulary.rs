//! The bytes of every token, in one table.
//!
//! A byte-level token may be part of a character, and streaming and grammars need its raw bytes. `tokenizers` decodes
//! only to lossy text and keeps its byte alphabet private, so that alphabet is rebuilt here.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use tokenizers::decoders::wordpiece;
use tokenizers::{DecoderWrapper, ModelWrapper, PreTokenizerWrapper};

/// How a tokenizer's vocabulary entries map to text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Spelling {
    /// GPT-2's byte-level BPE.
    Bytes,
    /// A token follows a space unless it has the prefix. Case, accents and white space may be lost.
    WordPieces { prefix: String, tidy_punctuation: bool },
    /// Each token is its own text.
    Characters,
}

impl Spelling {
    pub(super) fn of(tokenizer: &tokenizers::Tokenizer) -> Option<Self> {
        let is_bytes = |split: &PreTokenizerWrapper| matches!(split, PreTokenizerWrapper::ByteLevel(_));
        let splits_bytes = tokenizer.get_pre_tokenizer().is_some_and(|split| match split {
            PreTokenizerWrapper::Sequence(splits) => splits.as_ref().iter().any(is_bytes),
            split => is_bytes(split),
        });
        match (tokenizer.get_model(), tokenizer.get_decoder()) {
            (ModelWrapper::WordPiece(model), decoder @ (None | Some(DecoderWrapper::WordPiece(_))))
                if !splits_bytes =>
            {
                let tidy_punctuation = matches!(decoder, Some(DecoderWrapper::WordPiece(decoder)) if decoder.cleanup);
                Some(Self::WordPieces { prefix: model.continuing_subword_prefix.clone(), tidy_punctuation })
            }
            (_, Some(DecoderWrapper::ByteLevel(_))) => Some(Self::Bytes),
            (_, None) if splits_bytes => Some(Self::Bytes),
            (_, Some(DecoderWrapper::Fuse(_))) => Some(Self::Characters),
            _ => None,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Bytes => "byte-level BPE",
            Self::WordPieces { .. } => "WordPiece",
            Self::Characters => "characters",
        }
    }
}

pub struct Vocabulary {
    pub spelling: Spelling,
    bytes: Vec<u8>,
    /// Token `id` is `bytes[bounds[id]..bounds[id + 1]]`.
    bounds: Vec<u32>,
    /// Sorted, for binary search.
    special: Vec<u32>,
    /// The sorted ids of tokens with the same bytes as an earlier token, such as WordPiece's `##.` after `.`.
    repeated: Vec<u32>,
}

/// Inverts GPT-2's `bytes_to_unicode`: a printable byte stands for itself, and the others count up from U+0100.
fn byte_of_character() -> HashMap<char, u8> {
    let visible = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff);
    let shifted = ('\u{100}'..).zip((0..=255).filter(|byte| !visible(byte)));
    (0..=255).filter(visible).map(|byte| (char::from(byte), byte)).chain(shifted).collect()
}

impl Vocabulary {
    pub(super) fn new(tokenizer: &tokenizers::Tokenizer, spelling: Spelling, tokens: usize) -> Self {
        let (byte_of, added) = (byte_of_character(), tokenizer.get_added_tokens_decoder());
        let spell = |id: u32| -> Option<Vec<u8>> {
            let entry = added.get(&id).map(|token| token.content.clone()).or_else(|| tokenizer.id_to_token(id))?;
            Some(match &spelling {
                // An added token is plain text, but one such as `é` shares the id of the byte that it spells.
                Spelling::Bytes if !added.contains_key(&id) || entry.chars().count() == 1 => {
                    let decoded: Option<_> = entry.chars().map(|character| byte_of.get(&character).copied()).collect();
                    decoded.unwrap_or(entry.into_bytes())
                }
                Spelling::WordPieces { prefix, tidy_punctuation } => {
                    let text = entry.strip_prefix(prefix).map_or_else(|| format!(" {entry}"), str::to_owned);
                    if *tidy_punctuation { wordpiece::cleanup(&text) } else { text }.into_bytes()
                }
                _ => entry.into_bytes(),
            })
        };
        let (mut bytes, mut bounds) = (Vec::new(), vec![0]);
        for id in 0..tokens as u32 {
            bytes.extend(spell(id).unwrap_or_default());
            bounds.push(bytes.len() as u32);
        }
        let mut special: Vec<u32> = added.iter().filter(|(_, token)| token.special).map(|(&id, _)| id).collect();
        special.sort_unstable();
        let vocabulary = Self { spelling, bytes, bounds, special, repeated: Vec::new() };
        let mut seen = HashSet::with_capacity(tokens);
        let repeated = (0..tokens as u32).filter(|&id| !seen.insert(vocabulary.bytes(id))).collect();
        Self { repeated, ..vocabulary }
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// A token's bytes, which are empty for an id in the embedding table's padding.
    pub fn bytes(&self, id: u32) -> &[u8] {
        match self.bounds.get(id as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start as usize..end as usize],
            _ => &[],
        }
    }

    /// The bytes of a text's token at `position`. WordPiece puts no space before the first.
    pub fn bytes_at(&self, position: usize, id: u32) -> &[u8] {
        let bytes = self.bytes(id);
        if position == 0 && !self.keeps_text() { bytes.strip_prefix(b" ").unwrap_or(bytes) } else { bytes }
    }

    /// Whether decoding a text's tokens gives that text back.
    pub fn keeps_text(&self) -> bool {
        !matches!(self.spelling, Spelling::WordPieces { .. })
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

    /// The peak memory of `decode`: the bytes, and a growing copy in which each invalid byte has become three.
    pub fn decoding_bytes(&self, ids: &[u32]) -> usize {
        5 * self.spelled_bytes(ids)
    }

    pub fn spelled_bytes(&self, ids: &[u32]) -> usize {
        ids.iter().map(|&id| self.bytes(id).len()).sum()
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        let mut bytes = Vec::with_capacity(self.spelled_bytes(ids));
        ids.iter().enumerate().for_each(|(at, &id)| bytes.extend_from_slice(self.bytes_at(at, id)));
        String::from_utf8_lossy(&bytes).into_owned()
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
