//! The plan for the GPU's memory, which has a limit of its own.

use std::fmt;

use super::{DEFAULT_CONTEXTS, Mebibytes, PlanInputs, write_rows};
use crate::backend::{BLOCK_TOKENS, GpuFootprint};

#[derive(Debug, Clone, Copy)]
pub struct GpuPlan {
    footprint: GpuFootprint,
    pub(super) kv_blocks: usize,
    pub limit: Option<usize>,
}

impl PlanInputs {
    fn smallest_gpu_plan(&self) -> Option<GpuPlan> {
        let footprint = self.backend.gpu_footprint(&self.model, self.capacity())?;
        Some(GpuPlan { footprint, kv_blocks: self.context_blocks(), limit: None })
    }

    /// The smallest `--gpu-memory-limit` that works.
    pub fn least_gpu_bytes(&self) -> usize {
        self.smallest_gpu_plan().map_or(0, |plan| plan.total_bytes())
    }

    /// `None` for a backend that has no GPU.
    pub(super) fn gpu_plan(&self, limit: Option<usize>) -> Result<Option<GpuPlan>, String> {
        let Some(smallest) = self.smallest_gpu_plan() else { return Ok(None) };
        let GpuFootprint { kv_block_bytes, most_kv_blocks, oversized, .. } = smallest.footprint;
        if let Some(buffer) = oversized {
            return Err(format!(
                "this model's buffer `{buffer}` is larger than this adapter's kernels can reach. Use another --device."
            ));
        }
        if most_kv_blocks < smallest.kv_blocks {
            return Err(format!(
                "this adapter's kernels can reach the keys and values of only {} tokens, but one context has {}. Use \
                 another --device.",
                most_kv_blocks * BLOCK_TOKENS,
                self.model.context
            ));
        }
        let bytes = limit.unwrap_or(usize::MAX);
        let spare = bytes
            .checked_sub(smallest.total_bytes())
            .ok_or_else(|| self.too_small("a GPU memory limit", bytes, Self::least_gpu_bytes))?;
        let contexts = if limit.is_some() { self.max_batch } else { self.max_batch.min(DEFAULT_CONTEXTS) };
        let kv_blocks =
            (smallest.kv_blocks + spare / kv_block_bytes).min(contexts * smallest.kv_blocks).min(most_kv_blocks);
        Ok(Some(GpuPlan { kv_blocks, limit, ..smallest }))
    }
}

impl GpuPlan {
    /// Weights, KV pool and scratch.
    pub fn parts(&self) -> [usize; 3] {
        [self.footprint.weight_bytes, self.kv_blocks * self.footprint.kv_block_bytes, self.footprint.scratch_bytes]
    }

    pub fn total_bytes(&self) -> usize {
        self.parts().iter().sum()
    }
}

impl fmt::Display for GpuPlan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [weights, kv, scratch] = self.parts();
        let limit = self.limit.map_or("no limit".to_owned(), |bytes| format!("limit {}", Mebibytes(bytes)));
        write!(formatter, "GPU memory plan")?;
        write_rows(
            formatter,
            &[
                ("weights", weights, ""),
                ("KV pool", kv, &format!("{} tokens", self.kv_blocks * BLOCK_TOKENS)),
                ("scratch", scratch, "with the allocator's slack"),
                ("total", self.total_bytes(), &limit),
            ],
        )
    }
}
