//! The bytes of every token, in one table.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Write;

pub struct Vocabulary {
    bytes: Vec<u8>,
    /// Token `id` is `bytes[bounds[id]..bounds[id + 1]]`.
    bounds: Vec<u32>,
    /// Sorted.
    special: Vec<u32>,
}

/// Byte-level BPE spells a byte as itself if that is a visible character, and otherwise as the next one from U+0100.
fn byte_of_character() -> HashMap<char, u8> {
    let visible = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff);
    let shifted = ('\u{100}'..).zip((0..=255).filter(|byte| !visible(byte)));
    (0..=255).filter(visible).map(|byte| (char::from(byte), byte)).chain(shifted).collect()
}

impl Vocabulary {
    pub(super) fn new(tokenizer: &tokenizers::Tokenizer) -> Self {
        let (byte_of, added) = (byte_of_character(), tokenizer.get_added_tokens_decoder());
        let (mut bytes, mut bounds) = (Vec::new(), vec![0]);
        for id in 0..tokenizer.get_vocab_size(true) as u32 {
            let spelling = tokenizer.id_to_token(id).unwrap_or_default();
            let decoded: Option<Vec<u8>> = spelling.chars().map(|character| byte_of.get(&character).copied()).collect();
            // An added token is saved as its own text.
            bytes.extend(decoded.filter(|_| !added.contains_key(&id)).unwrap_or(spelling.into_bytes()));
            bounds.push(bytes.len() as u32);
        }
        let mut special: Vec<u32> = added.iter().filter(|(_, token)| token.special).map(|(&id, _)| id).collect();
        special.sort_unstable();
        Self { bytes, bounds, special }
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Empty for an id in the model's padding.
    pub fn bytes(&self, id: u32) -> &[u8] {
        match self.bounds.get(id as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start as usize..end as usize],
            _ => &[],
        }
    }

    pub fn special(&self) -> &[u32] {
        &self.special
    }

    pub fn is_special(&self, id: u32) -> bool {
        self.special.binary_search(&id).is_ok()
    }

    /// Whether the token begins a new word.
    pub fn starts_word(&self, id: u32) -> bool {
        self.bytes(id).starts_with(b" ")
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.bytes(id)).copied().collect();
        String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }

    /// A name that no other token has: its text, or `bytes:\xNN...` if it is not UTF-8 alone.
    pub fn label(&self, id: u32) -> Cow<'_, str> {
        match std::str::from_utf8(self.bytes(id)) {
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
