//! Tokenising for its own sake, for text of any length.

use std::sync::Arc;

use super::{Result, Service, Ticket};

impl Service {
    pub async fn tokenize(self: &Arc<Self>, ticket: Ticket, text: String) -> Result<Vec<u32>> {
        self.compute(text.len(), move |service| {
            let _ticket = ticket;
            service.encode("prompt", &text)
        })
        .await
    }

    pub fn detokenize(&self, ticket: &Ticket, ids: &[u32]) -> Result<String> {
        self.check_ids("tokens", ids.iter().copied())?;
        let vocabulary = &self.tokenizer.vocabulary;
        // The bytes, and a copy in which each stray one has become three.
        ticket.memory.grow(4 * ids.iter().map(|&id| vocabulary.bytes(id).len()).sum::<usize>())?;
        Ok(vocabulary.decode(ids))
    }
}
