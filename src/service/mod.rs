//! A request's life: admission, tokenising, fan-out into sequences, and text on the way back.

mod budget;
mod comparison;
mod constraint;
mod embedding;
mod error;
mod fingerprint;
mod generation;
mod prompt;
mod reply;
mod schema_size;
mod startup;
mod supervision;
mod surprisal;
mod tokens;
mod words;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

pub use self::budget::{Reservation, request_memory};
pub use self::comparison::Comparison;
pub use self::constraint::{Constraint, MAX_GRAMMAR_BYTES};
pub use self::error::{Result, ServiceError};
pub use self::fingerprint::{Fingerprint, digest};
pub use self::generation::{Generation, Input, MAX_SEQUENCES};
pub use self::prompt::Prompt;
pub use self::reply::{Delta, FinishReason, Reply, ScoredToken, Usage};
pub use self::startup::OpenModel;
pub use self::surprisal::{Scoring, Surprisals, TextScore, bits};
pub use self::words::Piece;
pub use crate::engine::Pooling;

use self::budget::Budget;
use self::constraint::Grammars;
use crate::backend::{GpuGauge, Kind};
use crate::engine::{Count, Engine, Failure, Finish, QueuePlace, Reader, Request, Stats};
use crate::memory::{Plan, TEXT_THREADS};
use crate::text::{ChatTemplate, Tokenizer};

/// The most threads that the service blocks at once: for text, for grammars, and one that waits for the worker.
const BLOCKING_THREADS: usize = TEXT_THREADS + constraint::GRAMMAR_THREADS + 1;

/// Work on less than this is quicker done on the spot, where it also never waits behind a long text.
const INLINE_BYTES: usize = 8 * 1024;

/// A runtime for the service to be called on.
pub fn runtime(io_threads: usize) -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(io_threads)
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
    pub template: ChatTemplate,
    pub plan: Plan,
    kind: Kind,
    weights: Fingerprint,
    pub gpu_gauge: Option<GpuGauge>,
    engine: Engine,
    budget: Arc<Budget>,
    grammars: Arc<Grammars>,
    text_threads: Arc<Semaphore>,
    /// A 1 for each token that begins a word.
    word_starts: Arc<[f32]>,
}

/// A request's tokens so far, for the log.
#[derive(Default)]
pub struct TokenCount {
    pub prompt: Count,
    pub completion: Count,
}

/// A request's leave to proceed, taken before any work is done on it.
pub struct Ticket {
    place: QueuePlace,
    pub memory: Arc<Reservation>,
    tokens: Arc<TokenCount>,
}

impl Service {
    /// Refuses early if the queue is full, but takes no place in it: a sender that stalls must not hold one.
    pub fn reserve(&self) -> Result<Reservation> {
        if self.engine.queue_is_full() { Err(ServiceError::QueueFull) } else { Ok(Reservation::new(&self.budget)) }
    }

    pub fn admit(&self, memory: Reservation, tokens: Arc<TokenCount>) -> Result<Ticket> {
        let place = self.engine.join_queue().ok_or(ServiceError::QueueFull)?;
        Ok(Ticket { place, memory: Arc::new(memory), tokens })
    }

    /// Both steps, for a request whose `bytes` of text are at hand.
    pub fn admit_text(&self, bytes: usize) -> Result<Ticket> {
        let memory = self.reserve()?;
        memory.grow(request_memory(bytes))?;
        self.admit(memory, Arc::default())
    }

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

    /// Runs work on about `bytes` of text without holding up other requests' I/O.
    pub async fn compute<T: Send + 'static>(
        self: &Arc<Self>,
        bytes: usize,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if bytes <= INLINE_BYTES {
            return work(self);
        }
        let service = Arc::clone(self);
        run_blocking(&self.text_threads, move || work(&service)).await
    }

    fn submit(&self, request: Request, ticket: Ticket) -> Result<Reader> {
        ticket.memory.grow(request.bytes(self.engine.config()))?;
        let prompts = request.tasks.iter().filter(|task| task.choice == 0);
        ticket.tokens.prompt.add(prompts.map(|task| task.prompt.len()).sum());
        Ok(self.engine.submit(request, ticket.place, ticket.memory))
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

/// The work keeps its place among `threads` even if the caller goes away.
async fn run_blocking<T: Send + 'static>(
    threads: &Arc<Semaphore>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let permit = Arc::clone(threads).acquire_owned().await;
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work()
    });
    task.await.map_err(|error| ServiceError::Internal(error.to_string()))?
}
