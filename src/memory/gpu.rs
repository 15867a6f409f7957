//! The plan for the GPU's memory, which has a limit of its own.

use std::fmt;

use backend::{BLOCK_TOKENS, GpuFootprint, KvLayout, LoraSlots};

use super::units::{MIB, Mebibytes, write_rows};

#[derive(Debug, Clone, Copy, Default)]
pub struct GpuPlan {
    /// With the adapters' slots.
    weight_bytes: usize,
    scratch_bytes: usize,
    pub(super) kv: KvLayout,
    pub(super) kv_blocks: usize,
    pub limit: Option<usize>,
}

/// What the models need of a GPU.
pub(super) struct GpuNeeds {
    pub footprints: Vec<GpuFootprint>,
    pub lora_slots: LoraSlots,
    /// How many of the models have adapters.
    pub adapted: usize,
    pub longest_context: usize,
}

impl GpuNeeds {
    /// The plan with one full context.
    pub fn smallest_plan(&self) -> GpuPlan {
        let weight_bytes = self.adapted * self.lora_slots.bytes();
        let empty =
            GpuPlan { weight_bytes, kv_blocks: self.longest_context.div_ceil(BLOCK_TOKENS), ..GpuPlan::default() };
        self.footprints.iter().fold(empty, |plan, model| GpuPlan {
            weight_bytes: plan.weight_bytes + model.weight_bytes,
            scratch_bytes: plan.scratch_bytes + model.scratch_bytes,
            kv: plan.kv.union(model.kv),
            ..plan
        })
    }

    /// Gives the pool as many of `contexts` as fit. `None` if even one is above the limit.
    pub fn plan(&self, limit: Option<usize>, contexts: usize) -> Result<Option<GpuPlan>, String> {
        let binding_bytes = self.footprints[0].binding_bytes;
        if let Some(buffer) = self.footprints.iter().find_map(|footprint| footprint.oversized) {
            return Err(format!(
                "this model's buffer `{buffer}` is larger than this adapter's kernels can reach. Use another --device."
            ));
        }
        if self.lora_slots.bytes() > binding_bytes {
            return Err(format!(
                "one step's LoRA adapters may take {}MiB, but this GPU's kernels can reach only {}MiB. Lower --max-batch.",
                self.lora_slots.bytes().div_ceil(MIB),
                binding_bytes / MIB
            ));
        }
        let smallest = self.smallest_plan();
        let reachable_blocks = binding_bytes / smallest.kv.page_bytes;
        if reachable_blocks < smallest.kv_blocks {
            return Err(format!(
                "this adapter's kernels can reach the keys and values of only {} tokens, but one context has {}. Use \
                 another --device.",
                reachable_blocks * BLOCK_TOKENS,
                self.longest_context
            ));
        }
        let Some(spare) = limit.unwrap_or(usize::MAX).checked_sub(smallest.total_bytes()) else { return Ok(None) };
        let affordable_blocks = smallest.kv_blocks + spare / smallest.kv.block_bytes();
        let kv_blocks = affordable_blocks.min(contexts * smallest.kv_blocks).min(reachable_blocks);
        Ok(Some(GpuPlan { kv_blocks, limit, ..smallest }))
    }
}

impl GpuPlan {
    /// Weights, KV pool and scratch.
    pub fn parts(&self) -> [usize; 3] {
        [self.weight_bytes, self.kv_blocks * self.kv.block_bytes(), self.scratch_bytes]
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
