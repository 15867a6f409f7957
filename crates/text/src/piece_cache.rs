//! Remembers the pieces of documents that are sent again at every key, so that only their last piece is tokenised.

use std::collections::VecDeque;

use super::Unread;
use crate::cache_scope::CacheScope;

/// The cache's limit, which holds about 100 kB of English. The plan counts it among the process's own memory.
const PIECE_CACHE_BYTES: usize = 256 * 1024;

/// The id of the encoder that made a piece, and the scope of the request that sent it.
type Owner = (u32, CacheScope);

struct Entry {
    owner: Owner,
    lead: String,
    /// All the text that decided the piece: itself, and the witness of its cut.
    source: String,
    piece_bytes: usize,
    ids: Box<[u32]>,
}

impl Entry {
    fn bytes(&self) -> usize {
        3 * size_of::<Self>() + self.lead.len() + self.source.len() + size_of_val(&*self.ids)
    }
}

/// The least recently used piece is first.
#[derive(Default)]
pub struct PieceCache {
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl PieceCache {
    /// Cuts the first piece off `rest` and returns its ids, if they are known.
    pub(crate) fn take_piece(&mut self, owner: Owner, rest: &mut Unread) -> Option<Vec<u32>> {
        let is_next =
            |entry: &Entry| entry.owner == owner && entry.lead == rest.lead && rest.text.starts_with(&entry.source);
        let entry = self.entries.remove(self.entries.iter().position(is_next)?)?;
        let ((piece, later), ids) = (rest.text.split_at(entry.piece_bytes), entry.ids.to_vec());
        *rest = Unread::after(piece, later);
        self.entries.push_back(entry);
        Some(ids)
    }

    /// `ids` are those of the first `piece_bytes` of `whole`. A piece that more text could change is not kept.
    pub(crate) fn remember(&mut self, owner: Owner, whole: Unread, piece_bytes: usize, ids: &[u32]) {
        let Some(source) = whole.deciding(piece_bytes) else { return };
        let entry =
            Entry { owner, lead: whole.lead.to_owned(), source: source.to_owned(), piece_bytes, ids: ids.into() };
        self.bytes += entry.bytes();
        self.entries.push_back(entry);
        while self.bytes > PIECE_CACHE_BYTES
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes -= oldest.bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Encoder;

    proptest! {
        #![proptest_config(testing::seeded(8))]

        #[test]
        fn an_edited_document_gets_the_ids_that_it_would_afresh(
            parts in prop::collection::vec(prop::sample::select(vec![" the", "in", " ", "\n", "'s", "!", "é"]), 3000),
            edits in prop::collection::vec((1..3usize, 0..80usize, "[ a\n]"), 8),
        ) {
            let encoder = Encoder::new(crate::tokenizer::fixture("plain"), Default::default());
            let (mut text, runtime) = (parts.concat(), tokio::runtime::Builder::new_current_thread().build().unwrap());
            for (piece, offset, key) in edits {
                text.insert_str(text.floor_char_boundary(piece * 2040 + offset), &key);
                let (mut rest, mut ids) = (Unread::new(&text), Vec::new());
                while !rest.is_empty() {
                    ids.extend(runtime.block_on(encoder.next_ids_cached(&mut rest, CacheScope::default())).unwrap());
                }
                prop_assert_eq!(ids, encoder.tokenizer.encode(&text).unwrap());
            }
        }
    }

    #[test]
    fn it_keeps_the_latest_pieces_within_its_limit_and_apart_by_owner() {
        let (mut cache, texts) = (PieceCache::default(), Vec::from_iter((0..200).map(|at| format!("{at:<2200}"))));
        let (scope, other) = (CacheScope::default(), CacheScope::default().narrowed("key"));
        texts.iter().for_each(|text| cache.remember((1, scope), Unread::new(text), 2100, &[7; 500]));
        let mut find = |owner, at: usize| cache.take_piece(owner, &mut Unread::new(&texts[at])).is_some();
        assert_eq!([199, 150, 100].map(|at| find((1, scope), at)), [true, true, false]);
        assert!(!find((2, scope), 199) && !find((1, other), 199));
    }
}
