//! The models that the worker runs. Each sequence holds its own, so a model lives until its last request ends.

use std::sync::Arc;

use backend::{Backend, BackendError, Lora, LoraSlots};
use parking_lot::{FairMutex, FairMutexGuard};
use text::CacheScope;

use super::blocks::PrefixId;
use super::samplers::SamplerSets;
use super::stats::VariantStats;
use super::{Counter, DraftModel, ModelConfig};

pub(super) struct Runner {
    pub backend: Box<dyn Backend>,
    pub draft_model: Option<DraftModel>,
    pub samplers: SamplerSets,
}

/// One set of weights. A step runs one model.
pub struct Model {
    pub id: u32,
    pub config: ModelConfig,
    /// The worker holds this lock during a step. It is fair, so that a reload gets its turn.
    runner: FairMutex<Runner>,
    /// The time at which its last step ended, in microseconds of the scheduler's virtual clock.
    pub(super) finished_at: Counter,
}

impl Model {
    pub fn new(config: ModelConfig, backend: Box<dyn Backend>, draft_model: Option<DraftModel>) -> Self {
        let runner = FairMutex::new(Runner { backend, draft_model, samplers: SamplerSets::new(&config) });
        Self { id: platform::next_id(), config, runner, finished_at: Counter::default() }
    }

    pub(super) fn runner(&self) -> FairMutexGuard<'_, Runner> {
        self.runner.lock()
    }

    pub fn reserve_loras(&self, slots: LoraSlots) -> Result<(), BackendError> {
        self.runner().backend.reserve_loras(slots)
    }
}

/// What one name serves: a model, alone or with an adapter. Variants share the batch and the KV pool fairly.
#[derive(Clone)]
pub struct Variant {
    pub model: Arc<Model>,
    pub lora: Option<Arc<Lora>>,
    /// A name keeps its counters when its weights are replaced.
    pub stats: Arc<VariantStats>,
}

impl Variant {
    /// Adapters with the same content are one [`Lora`], so they share cached prefixes, and no others do.
    pub(super) fn prefix_root(&self, scope: CacheScope) -> PrefixId {
        PrefixId::root(self.model.id, self.lora.as_ref().map_or(0, |lora| lora.id), scope)
    }
}
