//! Tokenises and detokenises text of any length, without running the model.

use std::ops::Range;
use std::sync::Weak;

use super::prompt::Tail;
use super::{Conversation, Result, ServedModel, ServiceError, Ticket};
use crate::params::{SpecialTokens, check_ids};
use crate::text::Unread;

/// A token's id, and its place in the text in characters. One that was added has an empty place at 0.
pub type TokenSpan = (u32, Range<usize>);

impl ServedModel {
    pub async fn tokenize(&self, ticket: Ticket, text: String, special_tokens: SpecialTokens) -> Result<Vec<u32>> {
        ticket.memory.set_parsed(text.capacity())?;
        // Mark the request as started. It never waits for the model, so the queue timeout does not apply.
        ticket.progress.mailbox.get_or_init(Weak::new);
        let ([before, after], mut ids, mut rest) = (self.frame(special_tokens), Vec::new(), Unread::new(&text));
        ticket.memory.extend(&mut ids, before)?;
        while !rest.is_empty() {
            let piece =
                self.encoder.next_ids(&mut rest).await.map_err(|error| ServiceError::invalid("prompt", error))?;
            ticket.memory.extend(&mut ids, &piece)?;
        }
        ticket.memory.extend(&mut ids, after)?;
        Ok(ids)
    }

    /// The tokens of a whole conversation, as its template writes it.
    pub async fn tokenize_chat(
        &self,
        ticket: Ticket,
        chat: Conversation,
        special_tokens: SpecialTokens,
    ) -> Result<Vec<u32>> {
        ticket.memory.set_parsed(chat.bytes())?;
        ticket.progress.mailbox.get_or_init(Weak::new);
        let ([before, after], mut tail) = (self.frame(special_tokens), Tail::new(usize::MAX));
        self.fit_chat(Conversation { drops_turns: false, ..chat }, [usize::MAX; 2], &mut tail, &ticket.memory).await?;
        let mut ids = Vec::new();
        for part in [before, &tail.ids, after] {
            ticket.memory.extend(&mut ids, part)?;
        }
        Ok(ids)
    }

    /// As `tokenize`, with each token's place.
    pub async fn token_spans(
        &self,
        ticket: &Ticket,
        text: &str,
        special_tokens: SpecialTokens,
    ) -> Result<Vec<TokenSpan>> {
        ticket.progress.mailbox.get_or_init(Weak::new);
        let [before, after] = self.frame(special_tokens).map(|ids| Vec::from_iter(ids.iter().map(|&id| (id, 0..0))));
        let (mut tokens, mut rest, mut start) = (before, Unread::new(text), 0);
        let refuse = |error| ServiceError::invalid("inputs", error);
        while !rest.is_empty() {
            let mut same = rest;
            let ids = self.encoder.next_ids(&mut same).await.map_err(refuse)?;
            let (characters, spans) = self.encoder.next_spans(&mut rest).await.map_err(refuse)?;
            let spans = spans.into_iter().map(|span| start + span.start..start + span.end);
            ticket.memory.extend(&mut tokens, &Vec::from_iter(ids.into_iter().zip(spans)))?;
            start += characters;
        }
        ticket.memory.extend(&mut tokens, &after)?;
        Ok(tokens)
    }

    pub fn detokenize(&self, ticket: &Ticket, ids: Vec<u32>) -> Result<String> {
        let vocabulary = &self.tokenizer.vocabulary;
        check_ids("tokens", ids.iter().copied(), vocabulary.tokenizer_len())?;
        ticket.memory.set_parsed(ids.capacity() * size_of::<u32>() + vocabulary.decoding_bytes(&ids))?;
        Ok(vocabulary.decode(&ids))
    }
}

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
    match tokenizing {
        Tokenizing::Text(text, special_tokens) => model.tokenize(ticket, text, special_tokens).await,
        Tokenizing::Chat(chat, special_tokens) => model.tokenize_chat(ticket, chat, special_tokens).await,
    }
}

pub async fn locate(model: &ServedModel, ticket: Ticket, Locating(text, special_tokens): Locating) -> Result<Located> {
    ticket.memory.set_parsed(text.capacity() + text.len() * size_of::<char>())?;
    let spans = model.token_spans(&ticket, &text, special_tokens).await?;
    let mut characters = Vec::with_capacity(text.len());
    characters.extend(text.chars());
    Ok(Located { characters, spans })
}

pub async fn detokenize(model: &ServedModel, ticket: Ticket, Detokenizing(ids): Detokenizing) -> Result<String> {
    model.detokenize(&ticket, ids)
}
