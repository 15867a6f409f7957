//! Tokenises and detokenises text of any length, without running the model.

use std::sync::Weak;

use super::{Result, ServedModel, Ticket};

impl ServedModel {
    pub async fn tokenize(&self, ticket: Ticket, text: String) -> Result<Vec<u32>> {
        ticket.memory.set_parsed(text.capacity())?;
        // Mark the request as started. It never waits for the model, so the queue timeout does not apply.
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
