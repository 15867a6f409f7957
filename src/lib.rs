//! Serves any GPT-2 checkpoint over an OpenAI-compatible API. `docs/architecture.md` explains the design.
//!
//! Each module imports only those that are declared after it.

mod cli;

mod http;

mod api;

mod service;

mod config;
mod export;
mod memory;

mod engine;

mod sampling;

mod backend;
mod text;

mod checkpoint;

mod platform;
mod text_file;

#[cfg(test)]
mod testing;

/// The whole `gpt2-server` program, for its binary alone.
///
/// # Safety
/// The process must not have started another thread.
#[doc(hidden)]
#[allow(unsafe_code)]
pub unsafe fn main() -> std::process::ExitCode {
    // SAFETY: passed on to the caller.
    unsafe { platform::prepare_process() };
    cli::run()
}
