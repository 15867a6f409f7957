//! Tokenising for its own sake, for text of any length.

use std::sync::Weak;

use super::{Result, ServedModel, Ticket};

impl ServedModel {
    pub async fn tokenize(&self, ticket: Ticket, text: String) -> Result<Vec<u32>> {
        ticket.memory.set_parsed(text.capacity())?;
        // It does not wait for the model, so it has started.
        ticket.progress.mailbox.get_or_init(Weak::new);
        self.encode("prompt", &text, &ticket.memory).await
    }

    pub fn detokenize(&self, ticket: &Ticket, ids: Vec<u32>) -> Result<String> {
        self.check_ids("tokens", ids.iter().copied())?;
        let vocabulary = &self.tokenizer.vocabulary;
        ticket.memory.set_parsed(ids.capacity() * size_of::<u32>() + vocabulary.decoding_bytes(&ids))?;
        Ok(vocabulary.decode(&ids))
    }
}
