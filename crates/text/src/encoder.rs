//! Tokenises requests' texts one piece at a time, under a shared lock. So only one piece's working memory is in use, a
//! long text delays other requests by one piece, and dropping a request's future cancels its work.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard};

use super::lexicon::Lexicon;
use super::piece_cache::PieceCache;
use super::pieces::PIECE_BYTES;
use super::{EncodeError, Tokenizer, Unread};
use crate::cache_scope::CacheScope;

/// The lock and the cache that all of a host's encoders share.
pub type EncoderLock = Arc<Mutex<PieceCache>>;

pub struct Encoder {
    pub id: u32,
    pub tokenizer: Arc<Tokenizer>,
    pub lexicon: Lexicon,
    turn: EncoderLock,
}

impl Encoder {
    pub fn new(tokenizer: Tokenizer, turn: EncoderLock) -> Self {
        let lexicon = Lexicon::new(&tokenizer.vocabulary);
        Self { id: platform::next_id(), tokenizer: Arc::new(tokenizer), lexicon, turn }
    }

    async fn take_turn(&self, rest: &Unread<'_>) -> MutexGuard<'_, PieceCache> {
        if rest.text.len() > PIECE_BYTES {
            tokio::task::yield_now().await;
        }
        self.turn.lock().await
    }

    /// Cuts the first piece off `rest`, and returns its ids. The model may lack some of them.
    pub async fn next_ids(&self, rest: &mut Unread<'_>) -> Result<Vec<u32>, EncodeError> {
        let (_turn, pieces) = (self.take_turn(rest).await, &self.tokenizer.pieces);
        pieces.ids(pieces.cut(rest)?)
    }

    /// As `next_ids`, for a text that is likely to come again.
    pub async fn next_ids_cached(&self, rest: &mut Unread<'_>, scope: CacheScope) -> Result<Vec<u32>, EncodeError> {
        let (mut cache, pieces, whole) = (self.take_turn(rest).await, &self.tokenizer.pieces, *rest);
        if let Some(ids) = cache.take_piece((self.id, scope), rest) {
            return Ok(ids);
        }
        let piece = pieces.cut(rest)?;
        pieces.ids(piece).inspect(|ids| cache.remember((self.id, scope), whole, piece.text.len(), ids))
    }

    /// Cuts the first piece off `rest`. Returns its length and each token's span, both in characters.
    pub async fn next_spans(&self, rest: &mut Unread<'_>) -> Result<(usize, Vec<Range<usize>>), EncodeError> {
        let (_turn, pieces) = (self.take_turn(rest).await, &self.tokenizer.pieces);
        let piece = pieces.cut(rest)?;
        Ok((piece.text.chars().count(), pieces.ids_and_spans(piece)?.1))
    }
}
