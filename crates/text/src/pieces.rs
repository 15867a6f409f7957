//! Encodes a text of any length in bounded memory, by cutting it into pieces at places where that changes no token.

use std::ops::Range;

use tokenizers::{NormalizedString, Normalizer};

/// BPE silently drops a character that has no token. Naming a nonexistent unknown token makes it fail instead.
pub const NO_SUCH_TOKEN: &str = "\0no such token\0";

/// `tokenizers` allocates a few hundred bytes per byte of text, so it is given pieces of about this size.
pub const PIECE_BYTES: usize = 2048;
/// The longest run of text allowed without a word boundary.
pub const MAX_WORD_BYTES: usize = 16 * 1024;
/// How much text on each side of a cut is tokenised to confirm that the cut changes nothing.
const WITNESS_BYTES: usize = 48;
const MAX_CUTS_TRIED: usize = 64;
/// Stand-ins for the text before a piece, for when the real text would share a token with it.
const STAND_INS: [&str; 2] = ["0", "|"];

#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    #[error("the text has a stretch of more than {MAX_WORD_BYTES} bytes with no word boundary")]
    EndlessWord,
    #[error("this model's vocabulary has no token for the character {0:?}")]
    UnknownCharacter(char),
    #[error("the tokenizer has the token {0:?}, but the model has no embedding for it")]
    NoEmbedding(String),
    #[error("the text cannot be tokenised: {0}")]
    Library(#[from] tokenizers::Error),
}

type Result<T> = std::result::Result<T, EncodeError>;

/// The part of a text that has yet to be tokenised.
#[derive(Clone, Copy)]
pub struct Unread<'a> {
    pub text: &'a str,
    /// The end of what comes before it. Many tokenizers treat the start of a text as the start of a word.
    pub(super) lead: &'a str,
}

impl<'a> Unread<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, lead: "" }
    }

    /// A text that continues another, with which it shares no token.
    pub fn after(before: &'a str, text: &'a str) -> Self {
        Self { text, lead: &before[before.floor_char_boundary(before.len().saturating_sub(WITNESS_BYTES))..] }
    }

    /// A text that continues one which must not affect it.
    pub fn continuing(text: &'a str) -> Self {
        Self { text, lead: STAND_INS[0] }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// The start of the text that decides a first cut at `cut`, unless the text ends too soon after it.
    pub(super) fn deciding(&self, cut: usize) -> Option<&'a str> {
        (cut + WITNESS_BYTES <= self.text.len())
            .then(|| &self.text[..self.text.ceil_char_boundary(cut + WITNESS_BYTES)])
    }
}

pub struct PieceEncoder {
    pub inner: tokenizers::Tokenizer,
    /// Whether a text's first word has other tokens than it would later in a text.
    pub marks_start: bool,
}

impl PieceEncoder {
    pub fn knows(&self, character: char) -> bool {
        self.inner.encode_fast(character.to_string(), false).is_ok()
    }

    /// Cuts the first piece off `rest`.
    pub fn cut<'a>(&self, rest: &mut Unread<'a>) -> Result<Unread<'a>> {
        let (text, later) = rest.text.split_at(self.next_cut(rest.text)?);
        if self.normalised_bytes(text)? > PIECE_BYTES + MAX_WORD_BYTES {
            return Err(EncodeError::EndlessWord);
        }
        Ok(Unread { text, ..std::mem::replace(rest, Unread::after(text, later)) })
    }

    pub fn ids(&self, piece: Unread) -> Result<Vec<u32>> {
        if self.marks_start && !piece.lead.is_empty() {
            return Ok(self.ids_and_spans(piece)?.0);
        }
        let encoding = self.inner.encode_fast(piece.text, false).map_err(|error| self.explain(piece.text, error))?;
        Ok(encoding.get_ids().to_vec())
    }

    /// Each token's id, and its span in the piece in characters.
    pub fn ids_and_spans(&self, piece: Unread) -> Result<(Vec<u32>, Vec<Range<usize>>)> {
        let leads = [piece.lead].into_iter().chain(STAND_INS).filter(|_| self.marks_start && !piece.lead.is_empty());
        for lead in leads.chain([""]) {
            let Ok(before) = self.inner.encode_fast(lead, false) else { continue };
            let whole = self.inner.encode_char_offsets([lead, piece.text].concat(), false);
            let whole = whole.map_err(|error| self.explain(piece.text, error))?;
            let (skipped, characters) = (before.len(), lead.chars().count());
            if whole.get_ids().starts_with(before.get_ids())
                && whole.get_offsets()[..skipped].iter().all(|&(_, end)| end <= characters)
            {
                let span =
                    |&(start, end): &(usize, usize)| start.saturating_sub(characters)..end.saturating_sub(characters);
                return Ok((
                    whole.get_ids()[skipped..].to_vec(),
                    whole.get_offsets()[skipped..].iter().map(span).collect(),
                ));
            }
        }
        unreachable!("the empty lead has no tokens to share")
    }

    fn explain(&self, text: &str, error: tokenizers::Error) -> EncodeError {
        let unknown = text.chars().find(|&character| !self.knows(character));
        // A vocabulary of whole words knows few single characters, and says itself what is wrong.
        let is_by_character = !matches!(self.inner.get_model(), tokenizers::ModelWrapper::WordLevel(_));
        match unknown {
            Some(character) if is_by_character => EncodeError::UnknownCharacter(character),
            Some(_) => {
                EncodeError::Library("a word is not in this model's vocabulary, which has no unknown token".into())
            }
            None => EncodeError::Library(error),
        }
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

    /// The end of the first piece: a word boundary at which cutting does not change the tokens.
    fn next_cut(&self, text: &str) -> Result<usize> {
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
            let right = Unread::after(&text[..cut], &text[cut..text.ceil_char_boundary(cut + WITNESS_BYTES)]);
            let whole = Unread::new(&text[cut - right.lead.len()..cut + right.text.len()]);
            // A witness may start or end inside a word, which a vocabulary of whole words cannot encode.
            let [left, right, whole] = [Unread::new(right.lead), right, whole].map(|witness| self.ids(witness));
            let is_clean = match (left, right, whole) {
                (Ok(left), Ok(right), Ok(whole)) => [left, right].concat() == whole,
                _ => text[cut..].starts_with(char::is_whitespace),
            };
            if is_clean {
                return Ok(cut);
            }
        }
        if start + stretch.len() == text.len() { Ok(text.len()) } else { Err(EncodeError::EndlessWord) }
    }
}
