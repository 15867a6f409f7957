//! Start-up is a reload from nothing. It differs in that all the models are opened and planned for first, so that a
//! limit that is too small is refused at once, and in that any failure ends it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use backend::{BackendChoice, BackendError, Device, Runtime};

use super::candidate::{Candidate, Records};
use super::inventory::Inventory;
use super::live::{LiveExecutor, Wrap};
use super::loader::Loader;
use super::loading;
use super::parts::Chooser;
use super::planner::{Executor, Ledger, Piece, Reload, Running};
use super::result::Result;
use super::room::Room;
use super::roster::Roster;
use super::state::Host;
use super::supervision::WorkerThread;
use crate::engine::{Engine, EngineConfig};
use crate::memory::{Limit, MIB, Mebibytes, PROCESS_BYTES, Plan, PlanInputs};
use crate::settings::HostSettings;

/// Until a model is loaded, its weights' file and its tokenizer's are open.
const OPEN_FILES_PER_MODEL: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Program,
    /// Another program's binary cannot be run as the sandbox. The library has no chat or grammars, so it needs none.
    Library,
}

/// A GPU has refused even the smallest plan that may be tried.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct DoesNotFit(String);

fn show(plan: &Plan) {
    plan.to_string().lines().for_each(|line| tracing::info!("{line}"));
}

/// A card does not say how much it holds, so the default pool is halved until it fits. A limit that was chosen is kept.
fn after_refusal(refusal: &str, inputs: &PlanInputs, plan: &Plan, is_chosen: bool) -> Result<Plan, DoesNotFit> {
    let least = inputs.least_gpu_bytes();
    let (total, pool) = plan.gpu.map_or((least, 0), |gpu| (gpu.total_bytes(), gpu.parts()[1]));
    if is_chosen || total == least {
        let problem = format!(
            "{refusal}. This plan needs {}MiB of GPU memory, and the smallest, with one context, \
             --gpu-memory-limit {}MiB. To need less, use a lower --precision or a smaller model.",
            total.div_ceil(MIB),
            least.div_ceil(MIB)
        );
        return Err(DoesNotFit(problem));
    }
    tracing::warn!("{refusal}; trying with half the KV pool");
    inputs.plan(plan.limit, Some(least.max(total - pool / 2))).map_err(|error| DoesNotFit(error.to_string()))
}

/// A graphics driver's memory can only be estimated, so the estimate is checked once the driver has done its work.
fn check_driver(plan: &Plan, callers_bytes: usize) -> Result<()> {
    platform::release_freed_memory();
    let (Some(limit), Some(resident)) = (plan.limit_bytes(), platform::resident_bytes()) else { return Ok(()) };
    let needed = resident.saturating_sub(callers_bytes) + plan.request_bytes;
    if needed <= limit {
        return Ok(());
    }
    let problem = format!(
        "the graphics driver takes more memory than was planned, so this needs {}, above the limit of {}; raise \
         --memory-limit, and keep the KV pool from growing into it with --gpu-memory-limit",
        Mebibytes(needed),
        Mebibytes(limit)
    );
    Err(problem.into())
}

fn open_all(roster: &Roster, device: BackendChoice, threads: usize) -> Result<(Vec<Candidate>, Records)> {
    if roster.listed.len() > 1 {
        platform::allow_open_files(platform::USUAL_OPEN_FILES + roster.listed.len() * OPEN_FILES_PER_MODEL);
    }
    let (mut candidates, mut records, mut tokenizers) = (Vec::new(), Records::new(), HashSet::new());
    for listed in &roster.listed {
        let _span = listed.log_span();
        let mut candidate = Candidate::open(listed, roster, device, &records).map_err(|error| listed.blame(error))?;
        let Candidate { record, checkpoint, tokenizer_bytes, .. } = &mut candidate;
        if listed.whole().is_some() {
            let (name, backend) = (&checkpoint.name, record.version.needs.backend);
            let parameters = checkpoint.architecture.parameters() as f64 / 1e6;
            tracing::info!("loading {name} ({parameters:.0}M parameters) as {backend}, {threads} threads");
        }
        if tokenizers.insert(record.tokenizer_files) {
            *tokenizer_bytes = loading::likely_tokenizer_bytes(checkpoint);
        }
        records.insert(listed.key.clone(), Arc::clone(record));
        candidates.push(candidate);
    }
    Ok((candidates, records))
}

impl Host {
    /// As [`Loader::start`], for a host that is never reloaded.
    pub fn start(settings: &HostSettings, caller: Caller) -> Result<(Arc<Self>, WorkerThread)> {
        Loader::start(settings, caller, None).map(|(loader, worker)| (loader.host, worker))
    }
}

impl Loader {
    /// Blocks while it downloads and loads. Also returns the worker's thread, which ends early only if it fails.
    pub fn start(settings: &HostSettings, caller: Caller, wrap: Option<Wrap>) -> Result<(Self, WorkerThread)> {
        // A program that embeds the library has memory of its own.
        let callers_bytes = platform::resident_bytes().unwrap_or(0).saturating_sub(PROCESS_BYTES);
        let device = settings.choose_device()?;
        let started = Self::start_on(device, settings, caller, callers_bytes, wrap);
        if let Err(error) = &started
            && error.is::<DoesNotFit>()
            && settings.device == Device::Gpu(None)
            && let Some(next) = device.through_next_api()
        {
            tracing::warn!("{} cannot hold the model; trying {}", device.arithmetic(), next.arithmetic());
            return Self::start_on(next, settings, caller, callers_bytes, None);
        }
        started
    }

    fn start_on(
        device: BackendChoice,
        settings: &HostSettings,
        caller: Caller,
        callers_bytes: usize,
        wrap: Option<Wrap>,
    ) -> Result<(Self, WorkerThread)> {
        let &HostSettings { threads, max_batch, max_queue, speculation, gpu_memory_limit, only_reads, .. } = settings;
        let roster = Roster::new(settings)?;
        let limit = Limit::find(settings.memory_limit);
        let (mut candidates, records) = open_all(&roster, device, threads)?;
        let mut ledger = Ledger::new(PlanInputs { threads, max_batch, max_queue, only_reads, ..PlanInputs::default() });
        let mut reserved = Vec::from_iter(candidates.iter().flat_map(|candidate| candidate.record.version.pieces()));
        ledger.hold(&reserved);

        // The tokenizers are built before the plan is final, because only then is it known which are equal. They have
        // the weights' room meanwhile.
        let mut inventory = Inventory::default();
        let mut chooser = Chooser { lacks_sandbox: caller == Caller::Library, ..Chooser::default() };
        let mut unread_bytes = candidates.iter().map(|candidate| candidate.tokenizer_bytes).sum();
        for (listed, candidate) in roster.listed.iter().zip(&mut candidates) {
            if candidate.tokenizer_bytes > 0 {
                let plan_with = |bytes| ledger.inputs(&[], &[Piece::scratch(bytes)]).plan(limit, gpu_memory_limit);
                // Only the first is certain to equal no other. A refusal counts all, so that the limit it names works.
                let certain_bytes = if inventory.tokenizers.is_empty() { candidate.tokenizer_bytes } else { 0 };
                plan_with(certain_bytes).or_else(|_| plan_with(unread_bytes))?;
                unread_bytes -= candidate.tokenizer_bytes;
            }
            let _span = listed.log_span();
            let tokenizer = inventory.read_text(candidate, &records, &mut chooser, &mut |_| Ok(Vec::new()));
            reserved.push(tokenizer.map_err(|error| listed.blame(error))?);
            ledger.hold(&reserved[reserved.len() - 1..]);
        }
        let inputs = ledger.inputs(&[], &[]);
        let plan = inputs.plan(limit, gpu_memory_limit)?;
        show(&plan);
        if device == BackendChoice::Candle {
            tracing::warn!("the candle backend allocates as it runs, so it may not keep to this plan");
        }

        let runtime = Runtime::new(device, threads)?;
        let config = EngineConfig { context: inputs.longest_context(), max_batch, max_queue, speculation };
        let (engine, worker) = Engine::start(config).map_err(BackendError::from)?;
        let host = Arc::new(Host::new(plan, engine, runtime.gpu_gauge()));
        let executor = LiveExecutor {
            settings: settings.clone(),
            room: Room::new(Arc::clone(&host), runtime),
            chooser: Chooser::default(),
            prepared: roster.listed.iter().map(|listed| listed.key.clone()).zip(candidates).collect(),
            loaded: HashMap::new(),
            candidate: None,
            device,
            inventory,
            records,
            wrap,
        };
        let mut this = Self { host, running: Running::nothing(ledger, plan), executor, next_settling: Instant::now() };
        this.load_all(&roster, &inputs)?;
        this.running.ledger.release(&reserved);
        if plan.gpu.is_some() {
            check_driver(&this.running.plan, callers_bytes)?;
        }
        let adapters = roster.listed.len() - roster.whole_models().count();
        if adapters > 0 {
            tracing::info!("adapters that share their base's weights: {adapters}");
        }
        Ok((this, worker))
    }

    /// Tries again with a smaller KV pool each time that a GPU refuses.
    fn load_all(&mut self, roster: &Roster, inputs: &PlanInputs) -> Result<()> {
        let Self { running, executor, .. } = self;
        while let Err((listed, error)) = Reload::new(running, roster, executor).run() {
            let Some(BackendError::GpuRefused(refusal)) = error.downcast_ref() else {
                return Err(listed.blame(error).into());
            };
            let is_chosen = executor.settings.gpu_memory_limit.is_some();
            running.plan = after_refusal(refusal, inputs, &running.plan, is_chosen)
                .map_err(|error| DoesNotFit(listed.blame(error)))?;
            show(&running.plan);
            executor.prepared.extend(executor.candidate.take().map(|candidate| (listed.key.clone(), candidate)));
        }
        executor.prepared.shrink_to_fit();
        // The scheduler learns here whether there are several models.
        executor.arrange(&running.plan)
    }
}
