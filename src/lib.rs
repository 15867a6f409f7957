//! Runs any GPT-2 checkpoint in bounded memory: the engine of the `gpt2-server` program, for use in your own.
//!
//! Start from [`Model`]. `examples/embed.rs` is a whole program.
//!
//! ```no_run
//! use gpt2_server::{Model, Request};
//!
//! let model = Model::load("openai-community/gpt2", &[("precision", "int8")])?;
//! let text: String = model.generate(Request::new("The old lighthouse", 40).seed(7))?.collect::<Result<_, _>>()?;
//! # Ok::<(), gpt2_server::Error>(())
//! ```

// Each module imports only those that are declared after it. `tests/source` checks that, and
// `docs/architecture.md` explains the design.

mod cli;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzz;
mod library;

mod http;
mod jobs;

mod api;
mod comparison;
mod export;

mod host;

mod service;

mod sandbox;

mod memory;
mod settings;

mod params;

mod engine;

mod sampling;

#[cfg(test)]
mod testing;

pub use library::{Error, Model, NextToken, Pooling, Request, Stream, Vectors, Word};

/// The whole `gpt2-server` program, for its binary alone. `heap` must be the global allocator.
///
/// # Safety
/// The process must not have started another thread.
#[doc(hidden)]
#[allow(unsafe_code)]
pub unsafe fn main(heap: &'static cap::Cap<std::alloc::System>) -> std::process::ExitCode {
    // SAFETY: passed on to the caller.
    unsafe { platform::prepare_process() };
    if std::env::args_os().nth(1).is_some_and(|argument| argument == sandbox::ARGUMENT) {
        // It returns only when its pipes have closed or a call has panicked.
        let _ = sandbox::child::run(heap);
        return std::process::ExitCode::FAILURE;
    }
    platform::with_large_stack(cli::run).unwrap_or_else(|error| {
        eprintln!("error: cannot start a thread: {error}");
        std::process::ExitCode::FAILURE
    })
}
