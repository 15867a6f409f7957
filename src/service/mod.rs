//! A request's life: admission, tokenising, fan-out into sequences, and text on the way back.

mod chat;
mod comparison;
mod constraint;
mod embedding;
mod error;
mod fingerprint;
mod generation;
mod prompt;
mod reply;
mod startup;
mod supervision;
mod surprisal;
mod ticket;
mod tokens;
mod words;

use std::sync::Arc;
use std::time::Duration;

pub use self::comparison::Comparison;
pub use self::constraint::{Constraint, MAX_GRAMMAR_BYTES};
pub use self::error::{Result, ServiceError};
pub use self::fingerprint::{Fingerprint, digest};
pub use self::generation::{Generation, Input, MAX_SEQUENCES};
pub use self::prompt::Prompt;
pub use self::reply::{Delta, FinishReason, Reply, ScoredToken, Usage};
pub use self::startup::{Caller, OpenModel};
#[cfg(test)]
pub use self::supervision::WorkerThread;
pub use self::surprisal::{Scoring, Surprisals, TextScore, bits};
pub use self::ticket::{Progress, Ticket};
pub use self::words::Piece;
pub use crate::engine::Pooling;

use self::constraint::Grammars;
use crate::backend::{GpuGauge, Kind};
use crate::engine::{Engine, Failure, Finish, Reader, Request, Stats};
use crate::memory::{Budget, Plan};
use crate::sandbox::Sandbox;
use crate::text::{ChatTemplate, Encoder, Tokenizer};

/// One loads the model and then waits for the worker. On Windows, the others wait for the sandbox's pipes.
const BLOCKING_THREADS: usize = 4;

/// A runtime for the service to be called on.
pub fn runtime(threads: usize) -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        // Each new thread brings a stack and caches of its own, so there are few and they stay.
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .enable_all()
        .build()
}

pub struct Service {
    /// What the API calls the model.
    pub name: String,
    pub tokenizer: Arc<Tokenizer>,
    encoder: Arc<Encoder>,
    pub template: ChatTemplate,
    pub plan: Plan,
    kind: Kind,
    weights: Fingerprint,
    pub gpu_gauge: Option<GpuGauge>,
    engine: Engine,
    pub budget: Arc<Budget>,
    sandbox: Arc<Sandbox>,
    grammars: Grammars,
    /// A 1 for each token that begins a word.
    word_starts: Arc<[f32]>,
}

impl Service {
    /// Waits until no request holds memory. The worker lets go of a cancelled one at its next step.
    pub async fn until_idle(&self) {
        while self.request_bytes() > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    pub fn max_queue(&self) -> usize {
        self.engine.config().max_queue
    }

    pub fn stats(&self) -> &Stats {
        &self.engine.stats
    }

    /// What all requests in flight hold.
    pub fn request_bytes(&self) -> usize {
        self.budget.used()
    }

    pub fn context(&self) -> usize {
        self.engine.config().context
    }

    pub fn width(&self) -> usize {
        self.engine.config().width
    }

    fn submit(&self, request: Request, ticket: Ticket) -> Result<Reader> {
        ticket.memory.grow(request.bytes(self.engine.config()))?;
        let prompts = request.tasks.iter().filter(|task| task.choice == 0);
        ticket.progress.prompt_tokens.add(prompts.map(|task| task.prompt.len()).sum());
        let reader = self.engine.submit(request, ticket.slot, ticket.memory);
        ticket.progress.mailbox.get_or_init(|| Arc::downgrade(&reader.share()));
        Ok(reader)
    }

    /// Runs a request that generates nothing, to its end.
    async fn run_whole(&self, request: Request, ticket: Ticket) -> Result<Reader> {
        let reader = self.submit(request, ticket)?;
        for output in &reader.outputs {
            loop {
                let changed = reader.changed();
                match output.finish() {
                    None => changed.await,
                    Some(Finish::Failed(failure)) => return Err(failure.into()),
                    Some(Finish::Cancelled) => return Err(Failure::WorkerGone.into()),
                    Some(Finish::Length | Finish::StopToken) => break,
                }
            }
        }
        Ok(reader)
    }
}
