//! Tokenises a text of any length into a bounded buffer.

use std::sync::Arc;

use text::{CacheScope, Encoder, Unread};

use super::{Result, ServedModel, ServiceError};
use crate::memory::{Metered, Reservation};

/// The last `max_length` tokens of a text. Keeping only one context's worth bounds the memory of a long prompt.
pub struct Tail<'a> {
    encoder: &'a Encoder,
    /// The name of the request field that holds the text, for errors.
    pub field: &'static str,
    pub ids: Metered<Vec<u32>>,
    /// The number of tokens in the whole text, including those dropped.
    pub count: usize,
    max_length: usize,
    /// Keep the first tokens instead.
    pub keeps_start: bool,
    /// Set if the text is a growing document, whose pieces are worth caching.
    pub window: Option<CacheScope>,
}

impl<'a> Tail<'a> {
    pub fn new(model: &'a ServedModel, field: &'static str, max_length: usize, memory: &Arc<Reservation>) -> Self {
        let (encoder, ids) = (&*model.encoder, Metered::new(memory));
        Self { encoder, field, ids, count: 0, max_length, keeps_start: false, window: None }
    }

    pub fn clear(&mut self) {
        self.ids.remove(..);
        self.count = 0;
    }

    pub fn extend(&mut self, ids: &[u32]) -> Result<()> {
        self.count += ids.len();
        if self.keeps_start {
            let room = self.max_length - self.ids.len();
            return Ok(self.ids.extend_from_slice(&ids[..ids.len().min(room)])?);
        }
        let kept = &ids[ids.len().saturating_sub(self.max_length)..];
        self.ids.remove(..(self.ids.len() + kept.len()).saturating_sub(self.max_length));
        Ok(self.ids.extend_from_slice(kept)?)
    }

    /// Appends the text's tokens.
    pub async fn encode(&mut self, text: Unread<'_>) -> Result<()> {
        self.encode_until(text, usize::MAX).await
    }

    /// As `encode`, but stops early once it has counted more than `enough` tokens.
    pub async fn encode_until(&mut self, mut text: Unread<'_>, enough: usize) -> Result<()> {
        while !text.is_empty() && self.count <= enough {
            let ids = match self.window {
                Some(scope) => self.encoder.next_ids_cached(&mut text, scope).await,
                None => self.encoder.next_ids(&mut text).await,
            };
            let ids = ids.and_then(|ids| self.encoder.tokenizer.check_embedded(&ids).map(|()| ids));
            self.extend(&ids.map_err(|error| ServiceError::invalid(self.field, error))?)?;
        }
        Ok(())
    }

    /// Replaces the tokens with the text's, and says whether the model can write the text at all.
    pub async fn try_encode(&mut self, text: Unread<'_>) -> Result<bool> {
        self.clear();
        match self.encode(text).await {
            Err(ServiceError::Invalid { .. }) => Ok(false),
            encoded => encoded.map(|()| self.count > 0),
        }
    }
}
