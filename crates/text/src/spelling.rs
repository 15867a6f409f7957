//! Finds the text that a tokenizer's decoder gives each token.
//!
//! `tokenizers` decodes only whole lists, to lossy text. Streams and grammars need each token's raw bytes, so the
//! decoder is asked about every token between two others.

use std::collections::HashMap;

use tokenizers::{Decoder, DecoderWrapper, Result};

/// A token that every decoder leaves as it is.
const ANCHOR: &str = "a";

pub struct Speller<'a> {
    decoder: Option<&'a DecoderWrapper>,
    /// The byte that each character stands for, if the tokenizer is byte-level.
    alphabet: Option<HashMap<char, u8>>,
    /// Whether `<0x41>` stands for a byte.
    has_byte_tokens: bool,
    /// The anchor's text after another token.
    later_anchor: String,
}

pub struct Spelling {
    /// Between other tokens.
    pub middle: Vec<u8>,
    /// As a text's first token.
    pub opening: Vec<u8>,
    /// Whether it is a byte-fallback token.
    pub is_byte: bool,
    /// Whether it loses its final space as a text's last token.
    pub loses_last_space: bool,
}

impl Spelling {
    pub fn fixed(bytes: Vec<u8>) -> Self {
        Self { opening: bytes.clone(), middle: bytes, is_byte: false, loses_last_space: false }
    }
}

/// Inverts GPT-2's `bytes_to_unicode`: a printable byte stands for itself, and the others count up from U+0100.
fn byte_of_character() -> HashMap<char, u8> {
    let visible = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff);
    let shifted = ('\u{100}'..).zip((0..=255).filter(|byte| !visible(byte)));
    (0..=255).filter(visible).map(|byte| (char::from(byte), byte)).chain(shifted).collect()
}

fn unstreamable() -> tokenizers::Error {
    "its decoder makes a token's text depend on its neighbours, so a reply could not be streamed".into()
}

impl<'a> Speller<'a> {
    pub fn new(decoder: Option<&'a DecoderWrapper>) -> Result<Self> {
        let mut speller = Self { decoder, alphabet: None, has_byte_tokens: false, later_anchor: String::new() };
        let pair = speller.decode(&[ANCHOR, ANCHOR])?;
        pair.strip_prefix(ANCHOR)
            .filter(|rest| !rest.is_empty())
            .ok_or_else(unstreamable)?
            .clone_into(&mut speller.later_anchor);
        speller.has_byte_tokens = speller.decode(&["<0x41>"])? == "A";
        // These two stand for the bytes of `é` in GPT-2's alphabet.
        speller.alphabet = (speller.decode(&["Ã", "©"])? == "é").then(byte_of_character);
        Ok(speller)
    }

    pub fn is_byte_level(&self) -> bool {
        self.alphabet.is_some()
    }

    fn decode(&self, tokens: &[&str]) -> Result<String> {
        let owned = || tokens.iter().map(|&token| token.to_owned()).collect();
        self.decoder.map_or_else(|| Ok(tokens.join(" ")), |decoder| decoder.decode(owned()))
    }

    pub fn spell(&self, entry: String, is_added: bool) -> Result<Spelling> {
        if let Some(alphabet) = &self.alphabet {
            // An added token is plain text, but one such as `é` shares the id of the byte that it spells.
            let decoded: Option<_> = entry.chars().map(|character| alphabet.get(&character).copied()).collect();
            let decoded = decoded.filter(|_| !is_added || entry.chars().count() == 1);
            return Ok(Spelling::fixed(decoded.unwrap_or(entry.into_bytes())));
        }
        let digits = entry.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
        let digits = digits.filter(|digits| self.has_byte_tokens && digits.len() == 2);
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        if let Some(byte @ 0x80..) = byte {
            return Ok(Spelling { is_byte: true, ..Spelling::fixed(vec![byte]) });
        }
        let [between, first, last] =
            [&[ANCHOR, &entry, ANCHOR][..], &[&entry, ANCHOR], &[ANCHOR, &entry]].map(|tokens| self.decode(tokens));
        let (between, first, last) = (between?, first?, last?);
        let through_middle = between.strip_suffix(&self.later_anchor).ok_or_else(unstreamable)?;
        Ok(Spelling {
            middle: through_middle.strip_prefix(ANCHOR).ok_or_else(unstreamable)?.into(),
            opening: first.strip_suffix(&self.later_anchor).ok_or_else(unstreamable)?.into(),
            is_byte: byte.is_some(),
            loses_last_space: through_middle.strip_suffix(' ') == Some(&last),
        })
    }
}
