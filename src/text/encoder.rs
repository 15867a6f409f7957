//! Tokenises requests' texts one piece at a time, under a shared lock. So only one piece's working memory is in use, a
//! long text delays other requests by one piece, and dropping a request's future cancels its work.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard};

use super::tokenizer::PIECE_BYTES;
use super::{EncodeError, Tokenizer};

pub struct Encoder {
    pub tokenizer: Arc<Tokenizer>,
    turn: Mutex<()>,
}

impl Encoder {
    pub fn new(tokenizer: Arc<Tokenizer>) -> Self {
        Self { tokenizer, turn: Mutex::new(()) }
    }

    async fn take_turn(&self, text: &str) -> MutexGuard<'_, ()> {
        if text.len() > PIECE_BYTES {
            tokio::task::yield_now().await;
        }
        self.turn.lock().await
    }

    /// Cuts the first piece off `text`, and returns its ids.
    pub async fn next_ids(&self, text: &mut &str) -> Result<Vec<u32>, EncodeError> {
        let _turn = self.take_turn(text).await;
        self.tokenizer.encode_piece(self.tokenizer.cut_piece(text)?)
    }

    /// Cuts the first piece off `text`. Returns its length and each token's span, both in characters.
    pub async fn next_spans(&self, text: &mut &str) -> Result<(usize, Vec<Range<usize>>), EncodeError> {
        let _turn = self.take_turn(text).await;
        let piece = self.tokenizer.cut_piece(text)?;
        Ok((piece.chars().count(), self.tokenizer.piece_spans(piece)?))
    }
}
