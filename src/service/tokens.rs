//! Tokenises and detokenises text of any length, without running the model.

use std::ops::Range;

use text::Unread;

use super::chat::fit_chat;
use super::framing::frame;
use super::tail::Tail;
use super::{Conversation, Result, ServedModel, ServiceError, Ticket};
use crate::memory::{HeapSize, Metered};
use crate::params::{SpecialTokens, check_ids};

/// A token's id, and its place in the text in characters. One that was added has an empty place at 0.
pub type TokenSpan = (u32, Range<usize>);

pub enum Tokenizing {
    Text(String, SpecialTokens),
    /// A whole conversation, as its template writes it.
    Chat(Conversation, SpecialTokens),
}

pub struct Locating(pub String, pub SpecialTokens);

pub struct Located {
    pub characters: Vec<char>,
    pub spans: Vec<TokenSpan>,
}

pub struct Detokenizing(pub Vec<u32>);

pub async fn tokenize(model: &ServedModel, ticket: Ticket, tokenizing: Tokenizing) -> Result<Vec<u32>> {
    ticket.progress.skip_queue();
    let (Tokenizing::Text(_, special_tokens) | Tokenizing::Chat(_, special_tokens)) = tokenizing;
    let ([before, after], memory) = (frame(&model.tokenizer, special_tokens), &ticket.memory);
    let mut ids = Metered::<Vec<_>>::new(memory);
    ids.extend_from_slice(before)?;
    match tokenizing {
        Tokenizing::Text(text, _) => {
            memory.set_parsed(text.heap_size())?;
            let mut rest = Unread::new(&text);
            while !rest.is_empty() {
                let piece = model.encoder.next_ids(&mut rest).await;
                ids.extend_from_slice(&piece.map_err(|error| ServiceError::invalid("prompt", error))?)?;
            }
        }
        Tokenizing::Chat(chat, _) => {
            memory.set_parsed(chat.messages.heap_size())?;
            let mut tail = Tail::new(model, chat.field, usize::MAX, memory);
            fit_chat(model, Conversation { drops_turns: false, ..chat }, [usize::MAX; 2], &mut tail, memory).await?;
            ids.extend_from_slice(&tail.ids)?;
        }
    }
    ids.extend_from_slice(after)?;
    Ok(ids.into_inner())
}

pub async fn locate(model: &ServedModel, ticket: Ticket, Locating(text, special_tokens): Locating) -> Result<Located> {
    ticket.progress.skip_queue();
    ticket.memory.set_parsed(text.heap_size())?;
    let [before, after] = frame(&model.tokenizer, special_tokens).map(|ids| ids.iter().map(|&id| (id, 0..0)));
    let (mut tokens, mut rest, mut start) = (Metered::<Vec<_>>::new(&ticket.memory), Unread::new(&text), 0);
    let refuse = |error| ServiceError::invalid("inputs", error);
    tokens.extend(before)?;
    while !rest.is_empty() {
        let mut same = rest;
        let ids = model.encoder.next_ids(&mut same).await.map_err(refuse)?;
        let (characters, spans) = model.encoder.next_spans(&mut rest).await.map_err(refuse)?;
        tokens.extend(ids.into_iter().zip(spans.into_iter().map(|span| start + span.start..start + span.end)))?;
        start += characters;
    }
    tokens.extend(after)?;
    let mut characters = Metered::with_capacity(text.chars().count(), &ticket.memory)?.into_inner();
    characters.extend(text.chars());
    Ok(Located { characters, spans: tokens.into_inner() })
}

pub async fn detokenize(model: &ServedModel, ticket: Ticket, Detokenizing(ids): Detokenizing) -> Result<String> {
    let vocabulary = &model.tokenizer.vocabulary;
    check_ids("tokens", ids.iter().copied(), vocabulary.tokenizer_len())?;
    ticket.memory.set_parsed(ids.heap_size() + vocabulary.decoding_bytes(&ids))?;
    Ok(vocabulary.decode(&ids))
}
