//! From settings to a running service: find the model, plan the memory, load, start the worker.

use std::sync::Arc;

use super::constraint::Grammars;
use super::supervision::WorkerThread;
use super::{Service, fingerprint};
use crate::backend::{Backend, BackendError, Capacity, Kind};
use crate::checkpoint::{Checkpoint, CheckpointError, Freshness};
use crate::config::{EngineSettings, ModelSettings};
use crate::engine::{Engine, EngineConfig};
use crate::memory::{Budget, Demand, Limit, LimitTooSmall, MIB, Mebibytes, PROCESS_BYTES, Plan, Reservation};
use crate::sandbox::{Sandbox, SandboxError};
use crate::text::{ChatTemplate, Encoder, SAMPLE_TEXT, Tokenizer};
use crate::{platform, text_file};

const MIN_SAMPLE_TOKENS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error(transparent)]
    Memory(#[from] LimitTooSmall),
    #[error(transparent)]
    Backend(#[from] BackendError),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Program,
    /// Another program's binary cannot be run as the sandbox. The library has no chat or grammars, so it needs none.
    Library,
}

/// A checkpoint and its tokenizer, before any weights are read.
pub struct OpenModel {
    pub checkpoint: Checkpoint,
    pub tokenizer: Tokenizer,
}

impl OpenModel {
    pub fn new(checkpoint: Checkpoint) -> Result<Self, StartError> {
        let tokenizer = Tokenizer::load(&checkpoint)?;
        // Parsing leaves more garbage than the tokenizer keeps, and the weights need that room.
        platform::release_freed_memory();
        Ok(Self { checkpoint, tokenizer })
    }

    pub fn load(&mut self, kind: Kind, capacity: Capacity, kv_blocks: usize) -> Result<Box<dyn Backend>, StartError> {
        let mut sample = self.tokenizer.encode(&self.tokenizer.known_part(SAMPLE_TEXT)).unwrap_or_default();
        // A model of another script, or of no language at all, is shown its own tokens instead.
        if sample.len() < MIN_SAMPLE_TOKENS {
            sample = (0..self.tokenizer.vocabulary.len() as u32).cycle().take(MIN_SAMPLE_TOKENS).collect();
        }
        Ok(kind.load(&mut self.checkpoint, capacity, kv_blocks, &sample)?)
    }

    fn chat_template(
        &self,
        settings: &EngineSettings,
        caller: Caller,
        budget: &Arc<Budget>,
    ) -> Result<ChatTemplate, StartError> {
        let (origin, source) = match &settings.chat_template {
            Some(path) => (path.display().to_string(), text_file::read(path).map(Some)),
            None => (
                "the model's chat template (--chat-template replaces it)".to_owned(),
                Ok(self.checkpoint.tokenizer_files()?.chat_template.clone()),
            ),
        };
        let refuse = |problem: String| StartError::Settings(format!("{origin}: {problem}"));
        let template = ChatTemplate::new(source.map_err(refuse)?, &self.tokenizer);
        if caller == Caller::Program && !template.is_built_in() {
            check_template(&template, budget).map_err(|error| refuse(error.to_string()))?;
        }
        Ok(template)
    }
}

/// Compiles the template in a sandbox of its own, so that a mistake in it is found before the weights are read.
fn check_template(template: &ChatTemplate, budget: &Arc<Budget>) -> Result<(), SandboxError> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let sandbox = Sandbox::default();
        let result = sandbox.render(template.rendering(None), &Arc::new(Reservation::new(budget))).await;
        sandbox.stop().await;
        result.map(drop)
    })
}

fn memory_limit(chosen: Option<usize>, cgroup: Option<usize>, machine: Option<usize>) -> Limit {
    match (chosen, cgroup) {
        (Some(chosen), Some(cgroup)) if cgroup < chosen => {
            tracing::warn!(
                "--memory-limit is above the container's limit of {}, which is used instead",
                Mebibytes(cgroup)
            );
            Limit::Chosen(cgroup)
        }
        (Some(chosen), _) => Limit::Chosen(chosen),
        (None, cgroup) => match (cgroup, machine) {
            (Some(cgroup), machine) if machine.is_none_or(|machine| cgroup <= machine) => Limit::Cgroup(cgroup),
            (_, machine) => machine.map_or(Limit::None, Limit::Machine),
        },
    }
}

fn show(plan: &Plan) {
    plan.to_string().lines().for_each(|line| tracing::info!("{line}"));
}

/// A card does not say how much it holds, so the default pool is halved until it fits. A limit that was chosen is kept.
fn after_refusal(refusal: &str, demand: &Demand, plan: &Plan, limit: Limit, chosen: bool) -> Result<Plan, StartError> {
    let least = demand.least_gpu_bytes();
    let (total, pool) = plan.gpu.map_or((least, 0), |gpu| (gpu.total_bytes(), gpu.parts()[1]));
    if chosen || total == least {
        return Err(StartError::Settings(format!(
            "{refusal}. This plan needs {}MiB of GPU memory, and the smallest, with one context, \
             --gpu-memory-limit {}MiB. To need less, use a lower --precision or a smaller model.",
            total.div_ceil(MIB),
            least.div_ceil(MIB),
        )));
    }
    tracing::warn!("{refusal}; trying with half the KV pool");
    Ok(demand.plan(limit, Some(least.max(total - pool / 2)))?)
}

/// A graphics driver's memory can only be estimated, so the estimate is checked once the driver has done its work.
fn check_driver(plan: &Plan, callers_bytes: usize) -> Result<(), StartError> {
    platform::release_freed_memory();
    let (Some(limit), Some(resident)) = (plan.limit_bytes(), platform::resident_bytes()) else { return Ok(()) };
    let needed = resident.saturating_sub(callers_bytes) + plan.request_bytes;
    if needed <= limit {
        return Ok(());
    }
    Err(StartError::Settings(format!(
        "the graphics driver takes more memory than was planned, so this needs {}, above the limit of {}; raise \
         --memory-limit, and keep the KV pool from growing into it with --gpu-memory-limit",
        Mebibytes(needed),
        Mebibytes(limit),
    )))
}

impl Service {
    /// Blocks while it downloads and loads. Also returns the worker's thread, which ends early only if it fails.
    pub fn start(
        model: &ModelSettings,
        settings: &EngineSettings,
        caller: Caller,
    ) -> Result<(Self, WorkerThread), StartError> {
        Self::start_with(model, settings, caller, |backend| backend)
    }

    /// With something around the backend.
    pub fn start_with(
        model: &ModelSettings,
        settings: &EngineSettings,
        caller: Caller,
        wrap: impl FnOnce(Box<dyn Backend>) -> Box<dyn Backend>,
    ) -> Result<(Self, WorkerThread), StartError> {
        // A program that embeds the library has memory of its own.
        let callers_bytes = platform::resident_bytes().unwrap_or(0).saturating_sub(PROCESS_BYTES);
        let kind = settings.kind(model.device).map_err(StartError::Settings)?;
        let checkpoint = model.source.open(Freshness::Cached)?;
        let (name, shape) = (checkpoint.name.clone(), checkpoint.architecture);
        let EngineSettings { max_batch, max_queue, .. } = *settings;
        let demand = Demand { model: shape, backend: kind, threads: model.threads(), max_batch, max_queue };
        let limit =
            memory_limit(settings.memory_limit, platform::cgroup_memory_limit(), platform::machine_memory_bytes());
        let mut plan = demand.plan(limit, settings.gpu_memory_limit)?;
        let parameters = shape.parameters() as f64 / 1e6;
        tracing::info!("loading {name} ({parameters:.0}M parameters) as {kind}, {} threads", demand.threads);
        show(&plan);
        if kind == Kind::Candle {
            tracing::warn!("the candle backend allocates as it runs, so it may not keep to this plan");
        }

        let mut open = OpenModel::new(checkpoint)?;
        let template = open.chat_template(settings, caller, &Budget::new(plan.request_bytes))?;
        let backend = loop {
            match open.load(kind, demand.capacity(), plan.kv_blocks) {
                Err(StartError::Backend(BackendError::GpuRefused(refusal))) => {
                    plan = after_refusal(&refusal, &demand, &plan, limit, settings.gpu_memory_limit.is_some())?;
                    show(&plan);
                }
                backend => break wrap(backend?),
            }
        };
        if plan.gpu.is_some() {
            check_driver(&plan, callers_bytes)?;
        }
        let (gpu_gauge, tokenizer) = (backend.gpu_gauge(), Arc::new(open.tokenizer));
        let vocabulary = &tokenizer.vocabulary;
        let config = EngineConfig {
            context: shape.context,
            width: shape.width,
            vocab: shape.vocab,
            tokens: vocabulary.len(),
            kv_blocks: plan.kv_blocks,
            max_batch,
            max_queue,
            prefix_cache: !settings.no_prefix_cache,
            draft: !settings.no_draft,
        };
        let (engine, worker) = Engine::start(config, backend).map_err(BackendError::from)?;
        let service = Self {
            name,
            template,
            plan,
            engine,
            gpu_gauge,
            kind,
            weights: fingerprint::of_weights(&mut open.checkpoint)?,
            budget: Budget::new(plan.request_bytes),
            sandbox: Arc::default(),
            grammars: Grammars::default(),
            encoder: Arc::new(Encoder::new(Arc::clone(&tokenizer))),
            word_starts: (0..vocabulary.len() as u32).map(|id| f32::from(vocabulary.starts_word(id))).collect(),
            tokenizer,
        };
        Ok((service, worker))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plan_fits_the_tightest_of_the_flag_the_container_and_the_machine() {
        assert_eq!(memory_limit(Some(5), Some(9), Some(7)), Limit::Chosen(5));
        assert_eq!(memory_limit(Some(5), Some(3), Some(7)), Limit::Chosen(3));
        assert_eq!(memory_limit(None, Some(3), Some(7)), Limit::Cgroup(3));
        assert_eq!(memory_limit(None, Some(9), Some(7)), Limit::Machine(7));
        assert_eq!(memory_limit(None, None, Some(7)), Limit::Machine(7));
        assert_eq!(memory_limit(None, None, None), Limit::None);
    }
}
