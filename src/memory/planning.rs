//! Divides a limit among the models' weights, the KV pool and the requests.

use backend::{BLOCK_TOKENS, BackendChoice, Capacity, KvLayout, LoraSlots, Precision, draft_footprint};
use checkpoint::Architecture;

use super::budget::UNTRIMMED_SLACK_BYTES;
use super::gpu::{GpuNeeds, GpuPlan};
use super::limit::Limit;
use super::plan::Plan;
use super::sizes::{
    ACCEPTOR_BYTES, CONNECTION_BYTES, KERNEL_THREAD_BYTES, PROCESS_BYTES, SANDBOX_BYTES, SPARE_CONNECTIONS,
    TOKENIZER_SCRATCH_BYTES,
};
use super::units::{MIB, Mebibytes};
use crate::engine::{self, DraftModel, SamplerSets};
use crate::settings::{DEFAULT_MAX_BATCH, DEFAULT_MAX_QUEUE};

/// Full contexts that the KV pool holds when no limit is given.
const DEFAULT_CONTEXTS: usize = 8;

const MIN_REQUEST_BYTES: usize = 16 * MIB;
const MAX_REQUEST_BYTES: usize = 128 * MIB;
/// Requests get this fraction of what a limit leaves beyond the minimum.
const REQUEST_SHARE: usize = 8;
/// Samplers for more threads than one get at most this fraction of it.
const SAMPLER_SHARE: usize = 4;
/// The system needs memory too, and a container is charged for its sockets, so this fraction of a limit that was not
/// chosen is left unplanned if it can be.
const SYSTEM_SHARE: usize = 8;

/// One set of weights.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ModelNeeds {
    pub architecture: Architecture,
    pub backend: BackendChoice,
    pub draft: Option<Architecture>,
    pub has_adapters: bool,
}

/// All the adapters that are not merged.
#[derive(Debug, Clone, Copy, Default)]
pub struct AdapterNeeds {
    pub count: usize,
    pub total_bytes: usize,
    pub largest_bytes: usize,
}

/// Everything that a plan depends on, apart from the limit.
#[derive(Debug, Clone, Default)]
pub struct PlanInputs {
    /// There is at least one, and all are on one device.
    pub models: Vec<ModelNeeds>,
    pub adapters: AdapterNeeds,
    /// What the models need beyond what their shapes imply: tokenizers, classifiers' heads, and room to load in.
    pub extra_bytes: usize,
    /// It is chosen by the first plan, and then stays.
    pub sampler_sets: Option<usize>,
    pub threads: usize,
    pub max_batch: usize,
    pub max_queue: usize,
    /// Whether the pool holds only one context, unless a limit is chosen.
    pub only_reads: bool,
}

impl PlanInputs {
    /// For one model. The other settings take their defaults.
    pub fn new(architecture: Architecture, backend: BackendChoice, extra_bytes: usize, threads: usize) -> Self {
        Self {
            models: vec![ModelNeeds { architecture, backend, draft: None, has_adapters: false }],
            extra_bytes,
            threads,
            max_batch: DEFAULT_MAX_BATCH,
            max_queue: DEFAULT_MAX_QUEUE,
            ..Self::default()
        }
    }

    pub fn capacity(&self) -> Capacity {
        engine::capacity(self.max_batch, self.threads)
    }

    pub fn max_connections(max_queue: usize, max_batch: usize) -> usize {
        max_queue + max_batch + SPARE_CONNECTIONS
    }

    pub fn longest_context(&self) -> usize {
        self.models.iter().map(|model| model.architecture.context).max().unwrap_or(0)
    }

    pub fn context_blocks(&self) -> usize {
        self.longest_context().div_ceil(BLOCK_TOKENS)
    }

    fn lora_slots(&self) -> LoraSlots {
        LoraSlots { count: self.adapters.count.min(self.max_batch), bytes_each: self.adapters.largest_bytes }
    }

    fn draft_bytes(&self, draft: Architecture) -> usize {
        let footprint = draft_footprint(&draft, DraftModel::capacity(self.threads));
        footprint.weight_bytes
            + footprint.scratch_bytes
            + footprint.shared_bytes
            + draft.context.div_ceil(BLOCK_TOKENS) * footprint.kv.block_bytes()
    }

    /// One more set of samplers for every model.
    fn sampler_set_bytes(&self) -> usize {
        self.models.iter().map(|model| SamplerSets::bytes_each(model.architecture.vocab)).sum()
    }

    /// The plan with one full context and the smallest request budget.
    pub fn smallest_plan(&self) -> Plan {
        let sampler_sets = self.sampler_sets.unwrap_or(1);
        let mut plan = Plan {
            weight_bytes: 0,
            adapter_bytes: self.adapters.total_bytes,
            lora_slots: self.lora_slots(),
            draft_bytes: self.models.iter().filter_map(|model| model.draft).map(|draft| self.draft_bytes(draft)).sum(),
            sampler_sets,
            kv_blocks: self.context_blocks(),
            kv: KvLayout::default(),
            scratch_bytes: engine::scratch_bytes(self.longest_context(), self.max_batch, self.max_queue)
                + sampler_sets * self.sampler_set_bytes(),
            shared_bytes: 0,
            request_bytes: MIN_REQUEST_BYTES,
            overhead_bytes: PROCESS_BYTES
                + self.extra_bytes
                + SANDBOX_BYTES
                + self.threads * KERNEL_THREAD_BYTES
                + TOKENIZER_SCRATCH_BYTES
                + UNTRIMMED_SLACK_BYTES
                + ACCEPTOR_BYTES
                + Self::max_connections(self.max_queue, self.max_batch) * CONNECTION_BYTES,
            limit: Limit::None,
            gpu: None,
        };
        for model in &self.models {
            let footprint = model.backend.footprint(&model.architecture, self.capacity());
            plan.weight_bytes += footprint.weight_bytes;
            plan.scratch_bytes += footprint.scratch_bytes;
            plan.shared_bytes = plan.shared_bytes.max(footprint.shared_bytes);
            plan.kv = plan.kv.union(footprint.kv);
            if model.has_adapters && model.backend.is_gpu_in_host_memory() {
                plan.adapter_bytes += plan.lora_slots.bytes();
            }
        }
        plan.scratch_bytes += plan.shared_bytes;
        plan
    }

    fn wanted_contexts(&self, is_limit_chosen: bool) -> usize {
        let by_default = if self.only_reads { 1 } else { DEFAULT_CONTEXTS };
        if is_limit_chosen { self.max_batch } else { self.max_batch.min(by_default) }
    }

    fn gpu_needs(&self) -> GpuNeeds {
        let footprint = |model: &ModelNeeds| model.backend.gpu_footprint(&model.architecture, self.capacity());
        GpuNeeds {
            footprints: self.models.iter().filter_map(footprint).collect(),
            lora_slots: self.lora_slots(),
            adapted: self.models.iter().filter(|model| model.has_adapters).count(),
            longest_context: self.longest_context(),
        }
    }

    /// The smallest `--gpu-memory-limit` that works.
    pub fn least_gpu_bytes(&self) -> usize {
        self.gpu_needs().smallest_plan().total_bytes()
    }

    /// `None` for a backend that has no GPU.
    fn gpu_plan(&self, limit: Option<usize>) -> Result<Option<GpuPlan>, String> {
        let needs = self.gpu_needs();
        if needs.footprints.is_empty() {
            return Ok(None);
        }
        let too_small = || self.too_small("a GPU memory limit", limit.unwrap_or_default(), Self::least_gpu_bytes);
        needs.plan(limit, self.wanted_contexts(limit.is_some()))?.ok_or_else(too_small).map(Some)
    }

    /// The smallest plan under these limits, and the bytes that it leaves to spend.
    fn start_plan(&self, limit: Limit, gpu_limit: Option<usize>) -> Result<(Plan, usize), String> {
        let plan = Plan { limit, gpu: self.gpu_plan(gpu_limit)?, ..self.smallest_plan() };
        let source = match limit {
            Limit::None | Limit::Chosen(_) => "a memory limit",
            Limit::Cgroup(_) => "this container's memory limit",
            Limit::Machine(_) => "this machine's memory",
        };
        let bytes = limit.bytes();
        let too_small = || self.too_small(source, bytes, |inputs| inputs.smallest_plan().total_bytes());
        let spare = bytes.checked_sub(plan.total_bytes()).ok_or_else(too_small)?;
        Ok((plan, if matches!(limit, Limit::Chosen(_)) { spare } else { spare.saturating_sub(bytes / SYSTEM_SHARE) }))
    }

    /// Grows the pool toward `wanted` blocks, and returns the bytes that this took of `spare`.
    fn grow_pool(plan: &mut Plan, wanted: usize, spare: usize) -> usize {
        // On a card with memory of its own, blocks take none of ours.
        let affordable = spare.checked_div(plan.kv.block_bytes()).unwrap_or(usize::MAX);
        let more_blocks = affordable.min(wanted.saturating_sub(plan.kv_blocks));
        plan.kv_blocks += more_blocks;
        plan.gpu.iter_mut().for_each(|gpu| gpu.kv_blocks = plan.kv_blocks);
        more_blocks * plan.kv.block_bytes()
    }

    pub fn plan(&self, limit: Limit, gpu_limit: Option<usize>) -> Result<Plan, String> {
        let (mut plan, mut spare) = self.start_plan(limit, gpu_limit)?;
        let set_bytes = self.sampler_set_bytes();
        if self.sampler_sets.is_none() && matches!(self.models[0].backend, BackendChoice::Native(_)) {
            let more_sets = (spare / SAMPLER_SHARE / set_bytes).min(self.threads - 1);
            plan.sampler_sets += more_sets;
            plan.scratch_bytes += more_sets * set_bytes;
            spare -= more_sets * set_bytes;
        }
        let contexts = self.wanted_contexts(matches!(limit, Limit::Chosen(_)));
        let wanted_blocks = plan.gpu.map_or(contexts * self.context_blocks(), |gpu| gpu.kv_blocks);
        let most_for_requests = MAX_REQUEST_BYTES - MIN_REQUEST_BYTES;
        spare -= Self::grow_pool(&mut plan, wanted_blocks, spare - (spare / REQUEST_SHARE).min(most_for_requests));
        plan.request_bytes += spare.min(most_for_requests);
        Ok(plan)
    }

    /// A plan for the middle of a reload, which refuses no request that `current` takes: it keeps the request budget,
    /// and at least `least_blocks` of the pool.
    pub fn plan_beside(&self, current: &Plan, least_blocks: usize) -> Option<Plan> {
        let (mut plan, spare) = self.start_plan(current.limit, current.gpu_limit_bytes()).ok()?;
        let spare = spare.checked_sub(current.request_bytes - plan.request_bytes)?;
        plan.request_bytes = current.request_bytes;
        let wanted_blocks = plan.gpu.map_or(usize::MAX, |gpu| gpu.kv_blocks).min(current.kv_blocks);
        Self::grow_pool(&mut plan, wanted_blocks, spare);
        (plan.kv_blocks >= least_blocks.min(current.kv_blocks)).then_some(plan)
    }

    fn too_small(&self, source: &str, bytes: usize, least_bytes: impl Fn(&Self) -> usize) -> String {
        let needed = |inputs: &Self| least_bytes(inputs).div_ceil(MIB);
        let with = |change: &dyn Fn(ModelNeeds) -> ModelNeeds| {
            needed(&Self { models: self.models.iter().copied().map(change).collect(), ..self.clone() })
        };
        let mut ways = Vec::new();
        // On a GPU, int12 means f16.
        for precision in
            [Precision::Int12, Precision::Int8].map(|smaller| self.models[0].backend.at(smaller).precision())
        {
            let smaller = with(&|model| ModelNeeds { backend: model.backend.at(precision), ..model });
            if smaller < needed(self) {
                let native = if self.models[0].backend == BackendChoice::Candle { "--backend native " } else { "" };
                ways.push(format!("{native}--precision {precision} ({smaller}MiB)"));
            }
        }
        let leaner = needed(&Self { max_batch: 1, threads: 1, ..self.clone() });
        if leaner < needed(self) {
            let threads = if needed(&Self { max_batch: 1, ..self.clone() }) > leaner { " --threads 1" } else { "" };
            ways.push(format!("--max-batch 1{threads} ({leaner}MiB)"));
        }
        if self.models.iter().any(|model| model.draft.is_some()) {
            ways.push(format!("no --draft-model ({}MiB)", with(&|model| ModelNeeds { draft: None, ..model })));
        }
        let is_alone = self.models.len() + self.adapters.count == 1;
        ways.push(if is_alone { "a smaller model" } else { "fewer or smaller models" }.to_owned());
        format!(
            "{source} of {} cannot hold {} and one context of {} tokens. The smallest that works is {}MiB. \
             To need less, use {}.",
            Mebibytes(bytes),
            if is_alone { "this model" } else { "these models" },
            self.longest_context(),
            needed(self),
            ways.join(", or "),
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::memory::tokenizer_bytes;
    use crate::testing;

    fn inputs(precision: Precision, (layers, width, heads): (usize, usize, usize)) -> PlanInputs {
        let shape = testing::checkpoint("plain").architecture;
        let model = Architecture { vocab: 50257, context: 1024, width, mlp_width: 4 * width, layers, heads, ..shape };
        let tokenizer_bytes = tokenizer_bytes(model.vocab, Default::default());
        PlanInputs::new(model, BackendChoice::Native(precision), tokenizer_bytes, 2)
    }

    const SMALL: (usize, usize, usize) = (12, 768, 12);

    #[test]
    fn the_promised_limits_hold_their_models() {
        assert!(inputs(Precision::F16, SMALL).plan(Limit::Chosen(448 * MIB), None).is_ok());
        assert!(inputs(Precision::Int12, SMALL).plan(Limit::Chosen(320 * MIB), None).is_ok());
        assert!(inputs(Precision::Int12, (48, 1600, 25)).plan(Limit::Chosen(2816 * MIB), None).is_ok());
        assert!(inputs(Precision::Int8, SMALL).plan(Limit::Chosen(256 * MIB), None).is_ok());
        assert!(inputs(Precision::Int8, (48, 1600, 25)).plan(Limit::Chosen(2048 * MIB), None).is_ok());
    }

    #[test]
    fn the_pool_grows_only_for_a_chosen_limit() {
        let contexts = |limit| inputs(Precision::F16, SMALL).plan(limit, None).unwrap().kv_blocks / 64;
        assert_eq!(contexts(Limit::None), 8);
        assert_eq!(contexts(Limit::Cgroup(8192 * MIB)), 8);
        assert_eq!(contexts(Limit::Cgroup(512 * MIB)), 2);
        assert_eq!(contexts(Limit::Machine(512 * MIB)), 2);
        assert_eq!(contexts(Limit::Chosen(8192 * MIB)), 32);
        let reading = PlanInputs { only_reads: true, ..inputs(Precision::F16, SMALL) };
        assert_eq!(reading.plan(Limit::None, None).unwrap().kv_blocks, 64);
    }

    #[test]
    fn a_refusal_names_the_smallest_limit_that_works() {
        let inputs = inputs(Precision::F32, SMALL);
        let message = inputs.plan(Limit::Chosen(100 * MIB), None).unwrap_err();
        let smallest: usize = message.split("works is ").nth(1).unwrap().split("MiB").next().unwrap().parse().unwrap();
        assert!(inputs.plan(Limit::Chosen(smallest * MIB), None).is_ok());
        assert!(inputs.plan(Limit::Chosen((smallest - 1) * MIB), None).is_err());
        assert!(message.contains("--precision int12") && message.contains("--precision int8"), "{message}");
    }

    proptest! {
        #![proptest_config(testing::seeded(64))]

        #[test]
        fn a_plan_never_passes_its_limit(bytes in 380 * MIB..4096 * MIB) {
            let plan = inputs(Precision::F16, SMALL).plan(Limit::Chosen(bytes), None).unwrap();
            prop_assert!(plan.total_bytes() <= bytes && plan.kv_blocks >= 64);
        }
    }
}
