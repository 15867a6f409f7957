//! Tokenises a text, and finds the tokens that each of its vectors averages.

use std::ops::Range;
use std::sync::Arc;

use text::{Detokenizer, Unread, Vocabulary};

use super::question::{Embedding, Pooling};
use crate::memory::{HeapSize, Metered, Reservation};
use crate::params::{SpecialTokens, check_ids};
use crate::service::framing::{Framing, frame, start_token};
use crate::service::prompt::PromptReader;
use crate::service::scoring::{Placing, word_ranges};
use crate::service::tail::Tail;
use crate::service::{Prompt, Result, ServedModel, ServiceError};

/// What placing a text's tokens takes for a moment, for each token and for each byte of the text.
const PLACING_TOKEN_BYTES: usize = size_of::<Range<usize>>();
const PLACING_TEXT_BYTES: usize = 6;

/// What one vector stands for: a token, a word, a range or a whole text.
pub struct Part {
    /// Indices among the text's characters. It is empty for a whole text, and for a token that the tokenizer adds.
    pub characters: Range<usize>,
    /// Those characters, for a token or a word.
    pub text: String,
    /// The index of its range among those that the call pools within, or else 0.
    pub range: usize,
    /// Its first token.
    pub id: u32,
    /// Indices among the tokens that the model reads.
    pub(super) tokens: Range<usize>,
}

impl HeapSize for Part {
    fn heap_size(&self) -> usize {
        self.text.heap_size()
    }
}

/// One text as the model reads it.
pub struct Divided {
    pub ids: Metered<Vec<u32>>,
    /// Only those of the page.
    pub parts: Metered<Vec<Part>>,
    /// How many parts the whole text has.
    pub total: usize,
}

/// Divides the texts of one call.
pub struct Divider<'a> {
    model: &'a ServedModel,
    embedding: &'a Embedding,
    framing: Framing,
    start: Option<u32>,
    memory: &'a Arc<Reservation>,
}

impl<'a> Divider<'a> {
    pub fn new(model: &'a ServedModel, embedding: &'a Embedding, memory: &'a Arc<Reservation>) -> Result<Self> {
        let texts = &embedding.texts;
        let start = embedding.start_token.then(|| start_token(&model.tokenizer, "add_bos")).transpose()?;
        let fitting = model.context() - usize::from(start.is_some());
        let framing = Framing {
            keeps_start: texts.keeps_start,
            ..Framing::new(texts.special_tokens, texts.truncation, fitting)?
        };
        Ok(Self { model, embedding, framing, start, memory })
    }

    /// `index` is the text's among the call's.
    pub async fn divide(&self, index: usize, prompt: Prompt) -> Result<Divided> {
        let (ids, parts) = (Metered::new(self.memory), Metered::new(self.memory));
        let mut divided = Divided { ids, parts, total: 0 };
        match self.embedding.pooling {
            Pooling::Mean | Pooling::Last if self.embedding.within.is_none() => {
                self.read_whole(prompt, &mut divided).await?
            }
            _ => self.read_parts(index, prompt, &mut divided).await?,
        }
        Ok(divided)
    }

    /// The start token, unless the tokenizer has put a token of its own there.
    fn start_before(&self, added: usize) -> &[u32] {
        if added == 0 { self.start.as_slice() } else { &[] }
    }

    async fn read_whole(&self, prompt: Prompt, divided: &mut Divided) -> Result<()> {
        let (field, context) = (self.embedding.texts.field, self.model.context());
        let framed = PromptReader::new(self.model, field, self.framing, self.memory).read(prompt).await?;
        if framed.ids.is_empty() {
            return Err(ServiceError::invalid(field, "an empty text has no hidden states to pool"));
        }
        let start = self.start_before(framed.text.start);
        let end = start.len() + framed.ids.len();
        if end > context {
            let problem = format!(
                "this model's maximum context length is {context} tokens, but `{field}` has {end} tokens with `add_bos`"
            );
            return Err(ServiceError::ContextExceeded { field, problem });
        }
        divided.ids.extend(start.iter().chain(&*framed.ids).copied())?;
        let first = if self.embedding.pooling == Pooling::Last { end - 1 } else { start.len() };
        self.add_part(divided, 0, first..end, 0..0, "")
    }

    async fn read_parts(&self, index: usize, prompt: Prompt, divided: &mut Divided) -> Result<()> {
        let (tokenizer, field) = (&self.model.tokenizer, self.embedding.texts.field);
        let (mut tail, vocabulary) = (Tail::new(self.model, field, usize::MAX, self.memory), &tokenizer.vocabulary);
        let (special_tokens, placing) = match prompt {
            Prompt::Text(text) => {
                tail.encode(Unread::new(&text)).await?;
                let placing =
                    Placing::new(&self.model.encoder, Unread::new(&text), &text, 0, &tail.ids, self.memory).await?;
                (self.framing.special_tokens, Some(placing))
            }
            Prompt::Ids(ids) => {
                check_ids(field, ids.iter().copied(), vocabulary.len())?;
                tail.extend(&ids).map(|()| (SpecialTokens::None, None))?
            }
        };
        let ids = &*tail.ids;
        let text_bytes = placing
            .as_ref()
            .map_or_else(|| vocabulary.spelled_bytes(ids), |placing| placing.text_bytes(vocabulary, ids));
        let _loan = self.memory.borrow(ids.len() * PLACING_TOKEN_BYTES + text_bytes * PLACING_TEXT_BYTES)?;
        let (text, places) =
            placing.map_or_else(|| place_decoded(vocabulary, ids), |placing| placing.place(vocabulary, ids));

        let [before, after] = frame(tokenizer, special_tokens);
        for added in [before, after] {
            tokenizer.check_embedded(added).map_err(|error| ServiceError::invalid("add_special_tokens", error))?;
        }
        let count = self.framing.kept(tail.count, before.len() + after.len(), self.model.context());
        let kept = if self.framing.keeps_start { 0..count } else { tail.count - count..tail.count };
        let start = self.start_before(before.len());
        divided.ids = Metered::with_capacity(start.len() + before.len() + count + after.len(), self.memory)?;
        for ids in [start, before, &tail.ids[kept.clone()], after] {
            divided.ids.extend_from_slice(ids)?;
        }

        let mut characters = Characters { text: &text, character: 0, byte: 0 };
        let mut places = Places { own: &places[kept], first: start.len() + before.len(), latest: 0..0 };
        match &self.embedding.within {
            Some(within) => (0..)
                .zip(&within[index])
                .try_for_each(|(number, range)| self.add_range(divided, number, range, &mut characters, &mut places)),
            None if self.embedding.pooling == Pooling::Tokens => {
                self.add_tokens(divided, 0, start.len()..divided.ids.len(), &mut characters, &places)
            }
            None => self.add_range(divided, 0, &(0..usize::MAX), &mut characters, &mut places),
        }
    }

    fn add_range(
        &self,
        divided: &mut Divided,
        number: usize,
        range: &Range<usize>,
        characters: &mut Characters,
        places: &mut Places,
    ) -> Result<()> {
        if self.embedding.pooling == Pooling::Words {
            for word in word_ranges(characters.slice(range)) {
                let word = range.start + word.start..range.start + word.end;
                // Truncation, or a tokenizer that drops some characters, can leave a word with no token.
                if let Some(tokens) = Some(places.overlapping(&word)).filter(|tokens| !tokens.is_empty()) {
                    self.add_part(divided, number, tokens, word.clone(), characters.slice(&word))?;
                }
            }
            return Ok(());
        }
        let (taken, tokens) = (places.first + places.latest.end, places.overlapping(range));
        let first = match self.embedding.pooling {
            // A token that overlaps two ranges is listed once.
            Pooling::Tokens => {
                return self.add_tokens(divided, number, tokens.start.max(taken)..tokens.end, characters, places);
            }
            Pooling::Last => tokens.start.max(tokens.end.saturating_sub(1)),
            _ => tokens.start,
        };
        self.add_part(divided, number, first..tokens.end, range.clone(), "")
    }

    fn add_tokens(
        &self,
        divided: &mut Divided,
        range: usize,
        mut tokens: Range<usize>,
        characters: &mut Characters,
        places: &Places,
    ) -> Result<()> {
        tokens.try_for_each(|token| {
            let place = places.of(token);
            self.add_part(divided, range, token..token + 1, place.clone(), characters.slice(&place))
        })
    }

    /// Counts a part, and keeps it if it is in the page.
    fn add_part(
        &self,
        divided: &mut Divided,
        range: usize,
        tokens: Range<usize>,
        characters: Range<usize>,
        text: &str,
    ) -> Result<()> {
        if self.embedding.page.contains(&divided.total) {
            let id = divided.ids.get(tokens.start).copied().unwrap_or_default();
            divided.parts.push(Part { characters, text: text.to_owned(), range, id, tokens })?;
        }
        divided.total += 1;
        Ok(())
    }
}

/// The text that some ids spell, and each one's characters in it.
fn place_decoded(vocabulary: &Vocabulary, ids: &[u32]) -> (String, Vec<Range<usize>>) {
    let (mut decoder, mut text) = (Detokenizer::new(vocabulary), String::new());
    let places = ids.iter().map(|&id| decoder.push(vocabulary, id, &mut text)..decoder.characters_begun()).collect();
    decoder.finish(&mut text);
    (text, places)
}

/// Slices a text by characters. Each slice takes time in proportion to its distance from the one before.
struct Characters<'a> {
    text: &'a str,
    /// The latest place, counted in both ways.
    character: usize,
    byte: usize,
}

impl<'a> Characters<'a> {
    fn slice(&mut self, characters: &Range<usize>) -> &'a str {
        if characters.is_empty() { "" } else { &self.text[self.seek(characters.start)..self.seek(characters.end)] }
    }

    /// The byte at which a character starts, or the text's end.
    fn seek(&mut self, target: usize) -> usize {
        for passed in self.text[..self.byte].chars().rev().take(self.character.saturating_sub(target)) {
            (self.character, self.byte) = (self.character - 1, self.byte - passed.len_utf8());
        }
        for passed in self.text[self.byte..].chars().take(target - self.character) {
            (self.character, self.byte) = (self.character + 1, self.byte + passed.len_utf8());
        }
        self.byte
    }
}

/// Where the tokens that the model reads lie in the text.
struct Places<'a> {
    /// The characters of the text's own tokens, which follow `first` added ones.
    own: &'a [Range<usize>],
    first: usize,
    /// Those of `own` that overlapped the latest range.
    latest: Range<usize>,
}

impl Places<'_> {
    fn of(&self, token: usize) -> Range<usize> {
        token.checked_sub(self.first).and_then(|index| self.own.get(index)).cloned().unwrap_or_default()
    }

    /// The tokens that overlap the next of some ascending ranges. Neither end goes back, unless the range is empty.
    fn overlapping(&mut self, characters: &Range<usize>) -> Range<usize> {
        if characters.is_empty() {
            return 0..0;
        }
        let Self { own, first, latest: Range { start, end } } = self;
        *start += own[*start..].iter().take_while(|place| place.end <= characters.start).count();
        *end = (*end).max(*start);
        *end += own[*end..].iter().take_while(|place| place.start < characters.end).count();
        *first + *start..*first + *end
    }
}
