//! The tokenizers, weights and adapters that are in memory. Equal ones are held once, and each is held until the last
//! request that uses it has ended, so that the plan can count it until it is freed.

use std::collections::HashSet;
use std::sync::Arc;

use super::Result;
use super::candidate::{Candidate, Kind, Record};
use super::name_bytes::USUAL_NAME_BYTES;
use crate::backend::{Lora, LoraSlots};
use crate::checkpoint::Stamp;
use crate::engine::Model;
use crate::memory::{ModelNeeds, PlanInputs};
use crate::platform;
use crate::service::{Fingerprint, ServedModel};
use crate::settings::HostSettings;
use crate::text::{Encoder, EncoderLock, Roles, Tokenizer};

struct HeldTokenizer {
    encoder: Arc<Encoder>,
    bytes: usize,
    /// Each set of files that gives this tokenizer, with the roles that those files name.
    files: Vec<(Stamp, Roles)>,
}

#[derive(Clone)]
pub struct Weights {
    pub model: Arc<Model>,
    pub stamp: Stamp,
    pub needs: ModelNeeds,
    pub first_rows: Fingerprint,
    /// A hash of all the weights.
    pub digest: u64,
}

struct HeldLora {
    lora: Arc<Lora>,
    /// Each version of a file that has this content.
    files: Vec<Stamp>,
}

#[derive(Default)]
pub struct Inventory {
    tokenizers: Vec<HeldTokenizer>,
    weights: Vec<Weights>,
    loras: Vec<HeldLora>,
    lock: EncoderLock,
}

/// What a plan is to make room for, beside what is held.
#[derive(Clone, Copy, Default)]
pub struct Incoming<'a> {
    pub candidates: &'a [Candidate],
    pub extra_bytes: usize,
}

/// The ids of the tokenizer, the weights and any adapter that a model uses.
pub fn ids_of(model: &ServedModel) -> impl Iterator<Item = u32> + use<> {
    [model.encoder.id, model.variant.model.id].into_iter().chain(model.variant.lora.as_ref().map(|lora| lora.id))
}

impl Inventory {
    pub fn tokenizer(&self, stamp: Stamp) -> Option<(Arc<Encoder>, Roles)> {
        self.tokenizers.iter().find_map(|held| {
            let (_, roles) = held.files.iter().find(|(files, _)| *files == stamp)?;
            Some((Arc::clone(&held.encoder), roles.clone()))
        })
    }

    /// Returns the candidate's tokenizer, which takes `bytes` if it equals none that is held.
    pub fn read_tokenizer(&mut self, candidate: &Candidate, bytes: usize) -> Result<(Arc<Encoder>, Roles)> {
        let stamp = candidate.record.tokenizer_stamp;
        if let Some((tokenizer, roles)) = self.match_tokenizer(candidate)? {
            let encoder = Arc::new(Encoder::new(tokenizer, Arc::clone(&self.lock)));
            self.tokenizers.push(HeldTokenizer { encoder, bytes, files: vec![(stamp, roles)] });
        }
        // Parsing leaves more garbage than the tokenizer keeps, and the weights need that room.
        platform::release_freed_memory();
        Ok(self.tokenizer(stamp).expect("it was matched or added"))
    }

    /// Notes which held tokenizer the candidate's files give, or returns the one that they give if it equals none.
    pub fn match_tokenizer(&mut self, candidate: &Candidate) -> Result<Option<(Tokenizer, Roles)>> {
        let stamp = candidate.record.tokenizer_stamp;
        if self.tokenizer(stamp).is_some() {
            return Ok(None);
        }
        let mut tokenizer = Tokenizer::load(&candidate.checkpoint)?;
        let roles = std::mem::take(&mut tokenizer.roles);
        let Some(held) = self.tokenizers.iter_mut().find(|held| held.encoder.tokenizer.is_equivalent(&tokenizer))
        else {
            return Ok(Some((tokenizer, roles)));
        };
        held.files.push((stamp, roles));
        Ok(None)
    }

    pub fn weights(&self, stamp: Stamp) -> Option<Weights> {
        self.weights.iter().find(|held| held.stamp == stamp).cloned()
    }

    /// Whether a model's weights, or an adapter's own, are already in memory.
    pub fn has_weights_of(&self, record: &Record) -> bool {
        match record.kind {
            Kind::Whole(_) => self.weights(record.weights_stamp).is_some(),
            Kind::Lora { stamp, .. } => self.lora(stamp).is_some(),
        }
    }

    pub fn add_weights(&mut self, weights: Weights) {
        self.weights.push(weights);
    }

    fn lora(&self, stamp: Stamp) -> Option<Arc<Lora>> {
        self.loras.iter().find(|held| held.files.contains(&stamp)).map(|held| Arc::clone(&held.lora))
    }

    /// Returns the adapter with this stamp, or any with the same content.
    pub fn read_lora(&mut self, candidate: &mut Candidate, stamp: Stamp) -> Result<Arc<Lora>> {
        if let Some(held) = self.lora(stamp) {
            return Ok(held);
        }
        let lora = Arc::new(Lora::load(&mut candidate.checkpoint)?);
        let is_equal = |held: &&mut HeldLora| held.lora.digest == lora.digest && held.lora.bytes() == lora.bytes();
        if let Some(held) = self.loras.iter_mut().find(is_equal) {
            held.files.push(stamp);
            return Ok(Arc::clone(&held.lora));
        }
        self.loras.push(HeldLora { lora: Arc::clone(&lora), files: vec![stamp] });
        Ok(lora)
    }

    /// Marks the weights that an adapter is about to be laid over.
    pub fn expect_adapters(&mut self, weights_stamp: Stamp) {
        let bases = self.weights.iter_mut().filter(|held| held.stamp == weights_stamp);
        bases.for_each(|held| held.needs.has_adapters = true);
    }

    pub fn reserve_loras(&self, slots: LoraSlots) -> Result<()> {
        let mut bases = self.weights.iter().filter(|held| held.needs.has_adapters);
        Ok(bases.try_for_each(|held| held.model.reserve_loras(slots))?)
    }

    pub fn holds_any_but(&self, ids: &HashSet<u32>) -> bool {
        let tokenizers = self.tokenizers.iter().map(|held| held.encoder.id);
        let (weights, loras) =
            (self.weights.iter().map(|held| held.model.id), self.loras.iter().map(|held| held.lora.id));
        tokenizers.chain(weights).chain(loras).any(|id| !ids.contains(&id))
    }

    /// Frees what nothing else refers to. Says whether that included a tokenizer.
    pub fn sweep(&mut self) -> bool {
        let tokenizers = self.tokenizers.len();
        let is_read = |encoder: &Arc<Encoder>| Arc::strong_count(encoder) + Arc::strong_count(&encoder.tokenizer) > 2;
        self.tokenizers.retain(|held| is_read(&held.encoder));
        self.weights.retain(|held| Arc::strong_count(&held.model) > 1);
        self.loras.retain(|held| Arc::strong_count(&held.lora) > 1);
        self.tokenizers.len() < tokenizers
    }

    /// Forgets the files that no served model comes from.
    pub fn forget_files(&mut self, served: &[Record]) {
        let is_lora = |record: &Record, files| matches!(record.kind, Kind::Lora { stamp, .. } if stamp == files);
        for held in &mut self.tokenizers {
            held.files.retain(|(files, _)| served.iter().any(|record| record.tokenizer_stamp == *files));
        }
        for held in &mut self.loras {
            held.files.retain(|&files| served.iter().any(|record| is_lora(record, files)));
        }
    }

    /// What a plan must hold: the `served` names, the pieces whose ids pass `is_kept`, and what is `incoming`.
    pub fn plan_inputs(
        &self,
        settings: &HostSettings,
        served: &[Record],
        is_kept: impl Fn(u32) -> bool,
        incoming: Incoming,
    ) -> PlanInputs {
        let weights = self.weights.iter().filter(|held| is_kept(held.model.id));
        let mut models = Vec::from_iter(weights.map(|held| (held.stamp, held.needs)));
        let loras = Vec::from_iter(self.loras.iter().filter(|held| is_kept(held.lora.id)));
        let mut adapters = Vec::from_iter(loras.iter().map(|held| held.lora.bytes().len()));
        let mut known = HashSet::<Stamp>::from_iter(loras.iter().flat_map(|held| &held.files).copied());
        for candidate @ Candidate { record, .. } in incoming.candidates {
            let base = models.iter_mut().find(|(stamp, _)| *stamp == record.weights_stamp);
            match (&record.kind, base) {
                (&Kind::Lora { stamp, bytes, .. }, base) => {
                    base.into_iter().for_each(|(_, needs)| needs.has_adapters = true);
                    adapters.extend(known.insert(stamp).then_some(bytes));
                }
                (Kind::Whole(_), None) => models.extend(candidate.needs().map(|needs| (record.weights_stamp, needs))),
                (Kind::Whole(_), Some(_)) => {}
            }
        }
        let new = incoming.candidates.iter().map(|candidate| &candidate.record);
        let records = served.iter().filter(|old| new.clone().all(|new| new.key != old.key)).chain(new.clone());
        let tokenizers = self.tokenizers.iter().filter(|held| is_kept(held.encoder.id));
        // The overhead of the process covers one name.
        let extra_bytes = records.clone().skip(1).count() * USUAL_NAME_BYTES
            + records.clone().map(|record| record.classifier_bytes + record.settings_bytes).sum::<usize>()
            + records.map(|record| record.loading_bytes).max().unwrap_or(0)
            + tokenizers.map(|held| held.bytes).sum::<usize>()
            + incoming.extra_bytes;
        let &HostSettings { threads, max_batch, max_queue, .. } = settings;
        let models = models.into_iter().map(|(_, needs)| needs).collect();
        PlanInputs { models, adapters, extra_bytes, sampler_sets: None, threads, max_batch, max_queue }
    }
}
