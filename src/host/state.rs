//! What the process holds while it serves.

use std::sync::Arc;

use backend::GpuGauge;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::catalogue::Catalogue;
use crate::engine::Engine;
use crate::memory::{Budget, Plan};
use crate::service::{ServedModel, Shared};

pub struct Host {
    pub(super) plan: Mutex<Plan>,
    pub budget: Arc<Budget>,
    pub(super) catalogue: watch::Sender<Arc<Catalogue>>,
    /// Turns away the requests that wait for a replacement, if they hold memory that it needs.
    pub(super) eviction: Notify,
    pub gpu_gauge: Option<GpuGauge>,
    pub(super) shared: Arc<Shared>,
}

impl Host {
    /// A host that serves nothing yet.
    pub(super) fn new(plan: Plan, engine: Engine, gpu_gauge: Option<GpuGauge>) -> Self {
        let (budget, (catalogue, eviction)) = (Budget::new(plan.request_bytes), Default::default());
        let shared = Arc::new(Shared::new(engine, Arc::clone(&budget)));
        Self { plan: Mutex::new(plan), budget, catalogue, eviction, gpu_gauge, shared }
    }

    pub fn plan(&self) -> Plan {
        *self.plan.lock()
    }

    /// A catalogue keeps its models in memory, so do not hold one while waiting.
    pub fn catalogue(&self) -> Arc<Catalogue> {
        Arc::clone(&self.catalogue.borrow())
    }

    /// The model that answers a request which names none, in a host that is never reloaded.
    pub fn default_model(&self) -> Arc<ServedModel> {
        Arc::clone(self.catalogue().0[0].model().expect("only a reload takes a model away"))
    }
}
