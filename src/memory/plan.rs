//! One division of the memory limit.

use std::fmt;

use backend::{BLOCK_TOKENS, KvLayout, LoraSlots, SharedMemory};

use super::gpu::GpuPlan;
use super::limit::Limit;
use super::units::{Mebibytes, write_rows};

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub weight_bytes: usize,
    /// The adapters that are not merged.
    pub adapter_bytes: usize,
    /// What each model that has adapters sets aside for them on a GPU.
    pub lora_slots: LoraSlots,
    /// The draft model's weights, scratch and one context of KV cache.
    pub draft_bytes: usize,
    pub kv_blocks: usize,
    pub(super) kv: KvLayout,
    pub scratch_bytes: usize,
    /// The part of the scratch that models take turns to use.
    pub(super) shared_bytes: usize,
    /// How many threads can sample at once. Their buffers are part of the scratch.
    pub sampler_sets: usize,
    /// Bodies, tokens, output buffers and replies of all requests in flight.
    pub request_bytes: usize,
    pub overhead_bytes: usize,
    pub limit: Limit,
    pub gpu: Option<GpuPlan>,
}

impl Plan {
    pub fn kv_bytes(&self) -> usize {
        self.kv_blocks * self.kv.block_bytes()
    }

    pub fn shared_memory(&self) -> SharedMemory {
        let kv = self.gpu.map_or(self.kv, |gpu| gpu.kv);
        SharedMemory { kv, kv_blocks: self.kv_blocks, scratch_bytes: self.shared_bytes }
    }

    pub fn limit_bytes(&self) -> Option<usize> {
        match self.limit {
            Limit::None | Limit::Machine(_) => None,
            Limit::Chosen(bytes) | Limit::Cgroup(bytes) => Some(bytes),
        }
    }

    pub fn gpu_limit_bytes(&self) -> Option<usize> {
        self.gpu?.limit
    }

    /// What the limit leaves unplanned.
    pub fn spare_bytes(&self) -> usize {
        self.limit.bytes().saturating_sub(self.total_bytes())
    }

    pub fn total_bytes(&self) -> usize {
        self.weight_bytes
            + self.adapter_bytes
            + self.draft_bytes
            + self.kv_bytes()
            + self.scratch_bytes
            + self.request_bytes
            + self.overhead_bytes
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let limit = match self.limit {
            Limit::None | Limit::Machine(_) => "no limit".to_owned(),
            Limit::Chosen(bytes) => format!("limit {}", Mebibytes(bytes)),
            Limit::Cgroup(bytes) => format!("container's limit {}", Mebibytes(bytes)),
        };
        write!(formatter, "memory plan")?;
        write_rows(formatter, &[("weights", self.weight_bytes, "")])?;
        if self.adapter_bytes > 0 {
            write_rows(formatter, &[("adapters", self.adapter_bytes, "")])?;
        }
        if self.draft_bytes > 0 {
            write_rows(formatter, &[("draft", self.draft_bytes, "the draft model, with its scratch and one context")])?;
        }
        write_rows(
            formatter,
            &[
                ("KV pool", self.kv_bytes(), &format!("{} tokens", self.kv_blocks * BLOCK_TOKENS)),
                ("scratch", self.scratch_bytes, if self.gpu.is_some() { "with the graphics driver" } else { "" }),
                ("requests", self.request_bytes, "budget for all in flight"),
                ("overhead", self.overhead_bytes, "program, tokenizer, sandbox, connections"),
                ("total", self.total_bytes(), &limit),
            ],
        )?;
        self.gpu.map_or(Ok(()), |gpu| write!(formatter, "\n{gpu}"))
    }
}
