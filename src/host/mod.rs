//! The process: one memory plan, one request budget, one worker, and the catalogue of served models.

#[cfg(test)]
mod tests;

mod admission;
mod startup;
mod supervision;

mod loader;

mod live;

mod identify;
mod inventory;
mod room;
mod state;

mod candidate;
mod catalogue;

mod base;
mod loading;
mod parts;
mod planner;

mod name_bytes;
mod result;
mod roster;

use std::time::Duration;

pub use self::admission::Admitted;
pub use self::catalogue::{Catalogue, Entry, State};
pub use self::loader::Loader;
pub use self::loading::{OpenCheckpoint, extra_bytes};
pub use self::planner::Changes;
pub use self::startup::Caller;
pub use self::state::Host;
#[cfg(test)]
pub use self::supervision::WorkerThread;

/// One thread loads models, one rereads the keys meanwhile, and one waits for the worker. On Windows, the others wait
/// for the sandbox's pipes.
const BLOCKING_THREADS: usize = 5;
/// Starting a GPU takes about a third of this.
const STACK_BYTES: usize = 2 << 20;

/// A runtime for requests to run on.
pub fn runtime(threads: usize) -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        // Each new thread brings a stack and caches of its own, so there are few and they stay.
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_stack_size(STACK_BYTES)
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .enable_all()
        .build()
}
