//! The log, on standard error.

use std::io::Write;

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::writer::MakeWriterExt;

use super::owner;
use crate::settings::LogFormat;

/// The most lines buffered for a slow reader. Further ones are dropped, so that logging never stalls a request.
const MAX_WAITING_LINES: usize = 2048;

/// The log writer. Dropping it flushes the buffered lines, giving up after a second.
pub struct Log {
    writer: NonBlocking,
    _guard: WorkerGuard,
}

impl Log {
    /// Writes a last message. Unlike `eprint`, this comes after the buffered lines and cannot block the exit.
    pub fn end_with(mut self, text: &str) {
        // A lossy writer reports no errors.
        let _ = self.writer.write_all(text.as_bytes());
    }
}

/// Starts logging. `brief` leaves out timestamps and the memory plan, which would bury a short result.
pub fn start(format: LogFormat, brief: bool) -> Log {
    let quieter = if brief { ",gpt2_server::host::startup=warn,gpt2_server::host::parts=warn" } else { "" };
    let default = format!("warn,gpt2_server=info{quieter}");
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    // At its most verbose levels, `tokenizers` logs the text that it is given.
    let filter = filter.add_directive("tokenizers=warn".parse().expect("the directive is valid"));
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING_LINES).finish(std::io::stderr());
    // A waiting owner is reading, and must have every warning before its answer, so its lines skip the buffer.
    let output = std::io::stderr.with_filter(|_| owner::is_waiting()).or_else(writer.clone());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(output);
    match format {
        LogFormat::Text if brief => log.without_time().with_ansi(console::colors_enabled_stderr()).init(),
        LogFormat::Text => log.with_ansi(console::colors_enabled_stderr()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    Log { writer, _guard: guard }
}
