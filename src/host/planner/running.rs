//! What is running, as plain data that lasts from one reload to the next.

use std::collections::BTreeMap;

use super::ledger::Ledger;
use super::version::{Piece, Version};
use crate::host::roster::Key;
use crate::memory::{Plan, PlanInputs};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Serving,
    /// New requests wait while the open ones finish. The version is still whole, so it can serve again.
    Withdrawn,
    /// The version has made room for the next one, and requests wait for that.
    Freed,
    /// The next version failed to load after this one was freed.
    Lost,
}

#[derive(Debug, Clone)]
pub struct Served {
    /// The version that was loaded last.
    pub version: Version,
    /// The names that it answers to now. They include any alias that another model has yet to take over.
    pub names: Vec<String>,
    pub status: Status,
}

pub struct Running {
    pub served: BTreeMap<Key, Served>,
    /// The order of the catalogue, which starts with the default model. It is complete at the end of a reload.
    pub order: Vec<Key>,
    /// Versions that take no new requests, and stay in memory until their last request ends.
    pub retired: Vec<Version>,
    pub ledger: Ledger,
    pub plan: Plan,
    pub traffic: Traffic,
}

/// What requests were using when the planner was last asked.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// The most KV blocks that one sequence has needed.
    pub largest_sequence: usize,
    pub request_bytes: usize,
}

impl Running {
    /// No model, but the first plan.
    pub fn nothing(mut ledger: Ledger, plan: Plan) -> Self {
        ledger.fixed.sampler_sets = Some(plan.sampler_sets);
        Self {
            served: BTreeMap::new(),
            order: Vec::new(),
            retired: Vec::new(),
            ledger,
            plan,
            traffic: Traffic::default(),
        }
    }

    /// The version that takes this model's new requests.
    pub fn serving(&self, key: &Key) -> Option<&Version> {
        self.served.get(key).filter(|served| served.status == Status::Serving).map(|served| &served.version)
    }

    pub fn retired_pieces(&self) -> Vec<Piece> {
        self.retired.iter().flat_map(Version::pieces).collect()
    }

    /// A plan for this change that takes room only from the KV pool, and so refuses no request that is accepted now.
    pub fn plan_beside(&self, released: &[Piece], added: &[Piece]) -> Option<Plan> {
        self.inputs(released, added)?.plan_beside(&self.plan, self.traffic.largest_sequence)
    }

    /// As `plan_beside`, but it also leaves `scratch_bytes` of the limit unplanned.
    pub fn plan_leaving(&self, released: &[Piece], added: &[Piece], scratch_bytes: usize) -> Option<Plan> {
        let mut plan = self.plan_beside(released, &[added, &[Piece::scratch(scratch_bytes)]].concat())?;
        plan.overhead_bytes -= scratch_bytes;
        Some(plan)
    }

    /// What a moment's work can have without waiting: the room outside the plan, and the unused request budget.
    pub fn idle_bytes(&self) -> usize {
        self.plan.spare_bytes() + self.plan.request_bytes.saturating_sub(self.traffic.request_bytes)
    }

    /// The plan that a fresh start would have after this change.
    pub fn plan_afresh(&self, released: &[Piece], added: &[Piece]) -> Result<Plan, String> {
        let (limit, gpu_limit) = (self.plan.limit, self.plan.gpu_limit_bytes());
        self.inputs(released, added).map_or(Ok(self.plan), |inputs| inputs.plan(limit, gpu_limit))
    }

    /// `None` if there would be no weights to shape the KV pool by.
    fn inputs(&self, released: &[Piece], added: &[Piece]) -> Option<PlanInputs> {
        Some(self.ledger.inputs(released, added)).filter(|inputs| !inputs.models.is_empty())
    }
}
