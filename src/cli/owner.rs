//! The server's side of `--for-owner`, with which the Python package starts a private server.
//!
//! The owner writes a key as the first line of standard input, where no other user can read it, and keeps that pipe
//! open. The system closes the pipe when the owner ends, however that happens. The server answers with one line of
//! JSON on standard output: `{"url": ...}` once it is ready, or `{"error": ...}` if it cannot start.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;

use super::status::Error;
use crate::http::Access;

/// It must be the first argument. It is no setting, so neither a variable nor the config file can turn it on.
const FLAG: &str = "--for-owner";
const MAX_LINE_BYTES: u64 = 1024;

static IS_WAITING: AtomicBool = AtomicBool::new(false);

/// Notes whether the process has an owner, and returns the other arguments. A mistake in those is the owner's to hear.
pub fn take_flag() -> Vec<OsString> {
    let mut arguments = Vec::from_iter(std::env::args_os());
    if arguments.get(1).is_some_and(|first| first == FLAG) {
        arguments.remove(1);
        IS_WAITING.store(true, Relaxed);
    }
    arguments
}

/// Whether the process has an owner that has had no answer yet.
pub fn is_waiting() -> bool {
    IS_WAITING.load(Relaxed)
}

/// Reads the key, and from then on ends the process as soon as the owner is gone.
pub fn attach() -> Result<Access, Error> {
    let mut key = String::new();
    io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut key)?;
    let access = Access::private(key)?;
    std::thread::Builder::new().name("owner".to_owned()).spawn(|| {
        // An error, like the end of the input, means that the pipe is broken. No client is left to drain for.
        let _ = io::copy(&mut io::stdin().lock(), &mut io::sink());
        std::process::exit(0);
    })?;
    Ok(access)
}

/// Gives a waiting owner the server's URL, or the reason why the server cannot start.
pub fn answer(outcome: Result<&str, &str>) {
    if is_waiting() {
        let message = outcome.map_or_else(|problem| json!({"error": problem}), |url| json!({"url": url}));
        // The log may share the pipe, so it waits until the line is whole.
        let _log = io::stderr().lock();
        // If the owner is gone, the process is about to end.
        let _ = writeln!(io::stdout(), "{message}");
        IS_WAITING.store(false, Relaxed);
    }
}
