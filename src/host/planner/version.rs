//! One version of a model as the planner sees it: its names, and the pieces of memory that it needs.

use checkpoint::{Stamp, stamp};

use crate::host::name_bytes::USUAL_NAME_BYTES;
use crate::host::roster::Key;
use crate::memory::ModelNeeds;

#[derive(Debug, Clone)]
pub struct Version {
    /// Tells apart two loads of the same files.
    pub id: u64,
    pub key: Key,
    /// Its name, and then its aliases.
    pub names: Vec<String>,
    /// Covers every file and setting, so an equal stamp means that there is nothing to reload.
    pub stamp: Stamp,
    /// Covers all that decides the loaded weights. An adapter has its base's weights and needs.
    pub weights: Stamp,
    pub needs: ModelNeeds,
    pub adapter: Option<Adapter>,
    /// `None` until the tokenizer has been measured, unless it is already in memory.
    pub tokenizer: Option<Piece>,
    /// What a classifier's head and any unusually long settings take.
    pub own_bytes: usize,
    /// What merging or reading an adapter takes for a moment.
    pub loading_bytes: usize,
    /// What measuring its tokenizer or compiling its template takes for a moment. No plan holds room for this.
    pub probing_bytes: usize,
}

#[derive(Debug, Clone)]
pub struct Adapter {
    pub base: Key,
    /// Covers the adapter's own factors.
    pub stamp: Stamp,
    pub bytes: usize,
}

impl Version {
    pub fn pieces(&self) -> Vec<Piece> {
        let mut pieces = vec![
            Piece::name(&self.key),
            Piece::plain(stamp((&self.key, self.own_bytes)), self.own_bytes),
            Piece { id: stamp(("loading", self.loading_bytes)), cost: Cost::Loading(self.loading_bytes) },
            Piece { id: self.weights, cost: Cost::Weights(self.weights, self.needs) },
        ];
        if let Some(adapter) = &self.adapter {
            pieces.push(Piece { id: adapter.stamp, cost: Cost::Adapter(adapter.bytes) });
            pieces.push(Piece { id: Piece::slots_id(self.weights), cost: Cost::Slots(self.weights) });
        }
        pieces.extend(self.tokenizer);
        pieces
    }
}

/// Something that is in memory once, however many versions use it.
#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub id: Stamp,
    pub(super) cost: Cost,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cost {
    Weights(Stamp, ModelNeeds),
    /// The room on a GPU for the adapters of these weights.
    Slots(Stamp),
    Adapter(usize),
    /// Models load one at a time, so only the largest of these counts.
    Loading(usize),
    Plain(usize),
}

impl Piece {
    pub fn plain(id: Stamp, bytes: usize) -> Self {
        Self { id, cost: Cost::Plain(bytes) }
    }

    /// Room that is needed only for a moment.
    pub fn scratch(bytes: usize) -> Self {
        Self::plain(stamp("scratch"), bytes)
    }

    pub(super) fn name(key: &Key) -> Self {
        Self::plain(stamp(key), USUAL_NAME_BYTES)
    }

    /// The id of the adapters' slots on these weights.
    pub fn slots_id(weights: Stamp) -> Stamp {
        stamp(("slots", weights))
    }
}
