//! The tokenizers, weights and adapters that are in memory. Equal ones are held once, until the planner frees them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use backend::{Lora, LoraSlots};
use checkpoint::{Checkpoint, Stamp};
use text::{Encoder, EncoderLock, Roles, Tokenizer};

use super::candidate::{Candidate, Records, about_draft};
use super::loading;
use super::parts::{Borrow, Chooser};
use super::planner::{Piece, Version};
use super::result::Result;
use crate::engine::Model;
use crate::service::Fingerprint;

pub struct HeldTokenizer {
    pub piece: Piece,
    pub encoder: Arc<Encoder>,
    /// Each set of files that gives this tokenizer, with the roles that those files name.
    files: HashMap<Stamp, Roles>,
}

pub struct Weights {
    pub model: Arc<Model>,
    pub first_rows: Fingerprint,
    /// A hash of all the weights.
    pub digest: u64,
    /// What is set aside for adapters. `None` while there are none.
    pub slots: Option<LoraSlots>,
}

#[derive(Default)]
pub struct Inventory {
    pub tokenizers: Vec<HeldTokenizer>,
    pub weights: HashMap<Stamp, Weights>,
    /// By the stamps of their files.
    loras: HashMap<Stamp, Arc<Lora>>,
    /// By the digests of their contents.
    equal_loras: HashMap<u64, Weak<Lora>>,
    lock: EncoderLock,
}

impl Inventory {
    pub fn tokenizer(&self, files: Stamp) -> Option<&HeldTokenizer> {
        self.tokenizers.iter().find(|held| held.files.contains_key(&files))
    }

    /// The candidate's version, with its tokenizer if that is in memory.
    pub fn version_of(&self, Candidate { record, .. }: &Candidate) -> Version {
        Version { tokenizer: self.tokenizer(record.tokenizer_files).map(|held| held.piece), ..record.version.clone() }
    }

    /// Builds the candidate's tokenizer unless an equal one is held, and chooses its parts. Returns the tokenizer. On
    /// an error, a new tokenizer is not kept.
    pub fn read_text(
        &mut self,
        candidate: &mut Candidate,
        served: &Records,
        chooser: &mut Chooser,
        borrow: Borrow,
    ) -> Result<Piece> {
        let new = self.match_tokenizer(candidate)?.map(|(tokenizer, roles)| HeldTokenizer {
            piece: Piece::plain(candidate.record.tokenizer_files, candidate.tokenizer_bytes),
            encoder: Arc::new(Encoder::new(tokenizer, Arc::clone(&self.lock))),
            files: HashMap::from([(candidate.record.tokenizer_files, roles)]),
        });
        let Candidate { record, checkpoint, draft, parts, .. } = candidate;
        let held = new.as_ref().or(self.tokenizer(record.tokenizer_files)).expect("it was matched or built");
        let (piece, tokenizer) = (held.piece, &*held.encoder.tokenizer);
        if let Some(draft) = draft {
            loading::check_draft(draft, tokenizer).map_err(about_draft)?;
            platform::release_freed_memory();
        }
        let adapter = record.version.adapter.as_ref();
        if let Some(base) = adapter.and_then(|adapter| self.tokenizer(served[&adapter.base].tokenizer_files)) {
            let [ours, theirs] = [tokenizer, &base.encoder.tokenizer].map(|tokenizer| tokenizer.vocabulary.len());
            if ours != theirs {
                return Err(format!("it has {ours} tokens and its base {theirs}; serve it merged, with --serve").into());
            }
        }
        let roles = &held.files[&record.tokenizer_files];
        *parts = Some(chooser.choose((checkpoint, &record.settings), (tokenizer, roles), adapter.is_some(), borrow)?);
        self.tokenizers.extend(new);
        Ok(piece)
    }

    /// Notes which held tokenizer the candidate's files give, or returns the one that they give if it equals none.
    pub fn match_tokenizer(&mut self, candidate: &Candidate) -> Result<Option<(Tokenizer, Roles)>> {
        let files = candidate.record.tokenizer_files;
        if self.tokenizer(files).is_some() {
            return Ok(None);
        }
        let mut tokenizer = Tokenizer::load(&candidate.checkpoint)?;
        let roles = std::mem::take(&mut tokenizer.roles);
        let new = match self.tokenizers.iter_mut().find(|held| held.encoder.tokenizer.is_equivalent(&tokenizer)) {
            Some(held) => {
                held.files.insert(files, roles);
                drop(tokenizer);
                None
            }
            None => Some((tokenizer, roles)),
        };
        // Parsing leaves more garbage than the tokenizer keeps, and the weights need that room.
        platform::release_freed_memory();
        Ok(new)
    }

    /// Whether a model's weights, or an adapter's own, are already in memory.
    pub fn has_weights_of(&self, version: &Version) -> bool {
        match &version.adapter {
            Some(adapter) => self.loras.contains_key(&adapter.stamp),
            None => self.weights.contains_key(&version.weights),
        }
    }

    /// Returns the adapter with this stamp, or any with the same content.
    pub fn read_lora(&mut self, checkpoint: &mut Checkpoint, stamp: Stamp) -> Result<Arc<Lora>> {
        if let Some(held) = self.loras.get(&stamp) {
            return Ok(Arc::clone(held));
        }
        let new = Lora::load(checkpoint)?;
        let equal =
            self.equal_loras.get(&new.digest).and_then(Weak::upgrade).filter(|held| held.bytes() == new.bytes());
        let lora = equal.unwrap_or_else(|| Arc::new(new));
        self.equal_loras.insert(lora.digest, Arc::downgrade(&lora));
        self.loras.insert(stamp, Arc::clone(&lora));
        Ok(lora)
    }

    /// Gives these slots to all weights that have adapters.
    pub fn reserve_loras(&mut self, slots: LoraSlots) -> Result<()> {
        for Weights { model, slots: reserved, .. } in self.weights.values_mut() {
            if let Some(reserved) = reserved.as_mut().filter(|reserved| **reserved != slots) {
                model.reserve_loras(slots)?;
                *reserved = slots;
            }
        }
        Ok(())
    }

    pub fn free(&mut self, piece: &Piece) {
        self.tokenizers.retain(|held| held.piece.id != piece.id);
        self.weights.remove(&piece.id);
        self.loras.remove(&piece.id);
        for (_, weights) in self.weights.iter_mut().filter(|(id, _)| Piece::slots_id(**id) == piece.id) {
            weights.slots = None;
            // Asking for no room allocates nothing, so it is never refused.
            _ = weights.model.reserve_loras(LoraSlots::default());
        }
    }

    /// Forgets the files that no served model comes from, except those that a tokenizer was built from. The plan
    /// counts the tokenizer under their stamp, so they must never build a second.
    pub fn forget_files(&mut self, served: &Records) {
        let in_use = HashSet::<_>::from_iter(served.values().map(|record| record.tokenizer_files));
        for HeldTokenizer { piece, files, .. } in &mut self.tokenizers {
            files.retain(|files, _| *files == piece.id || in_use.contains(files));
        }
        self.equal_loras.retain(|_, lora| lora.strong_count() > 0);
    }
}
