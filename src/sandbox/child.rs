//! The sandbox child process, which answers one call at a time and dies if a call exceeds its limits.

use std::alloc::System;
use std::io::{self, Read, Write};

use bytemuck::Zeroable;
use cap::Cap;

use super::grammars::Grammars;
use super::limits::CPU_TIME_LIMIT;
use super::protocol::{CallHeader, Command, READY, ReplyHeader};
use crate::memory::{SANDBOX_FREE_BYTES, SANDBOX_STACK_BYTES};

/// How much is kept of each end of an error message.
const REFUSAL_END_BYTES: usize = 200;

/// Runs until the server closes the pipe. `heap` must be the process's allocator.
pub fn run(heap: &'static Cap<System>) -> io::Result<()> {
    platform::exit_quietly_on_abort()?;
    // The main thread's stack could grow to megabytes, outside any limit on data.
    let thread = std::thread::Builder::new().stack_size(SANDBOX_STACK_BYTES).spawn(move || serve(heap))?;
    thread.join().unwrap_or_else(|_| Err(io::Error::other("a call panicked")))
}

/// Two memory limits. The allocator's works on every system, but counts only requested bytes. The kernel's, on Linux
/// and Windows, also counts the allocator's headers and fragmentation.
struct Limits {
    heap: &'static Cap<System>,
    idle_heap_bytes: usize,
    idle_data_bytes: Option<usize>,
}

impl Limits {
    fn while_idle(heap: &'static Cap<System>) -> Self {
        platform::release_freed_memory();
        Self { heap, idle_heap_bytes: heap.allocated(), idle_data_bytes: platform::data_bytes() }
    }

    fn used(&self) -> usize {
        self.heap.allocated().saturating_sub(self.idle_heap_bytes)
    }

    fn set(&self, heap_bytes: usize, data_bytes: usize) -> io::Result<()> {
        let limit = self.idle_heap_bytes + SANDBOX_FREE_BYTES + heap_bytes;
        self.heap.set_limit(limit).map_err(|()| io::ErrorKind::OutOfMemory)?;
        self.idle_data_bytes.map_or(Ok(()), |idle| platform::limit_data(idle + SANDBOX_FREE_BYTES + data_bytes))
    }
}

fn serve(heap: &'static Cap<System>) -> io::Result<()> {
    io::stdout().write_all(&[READY])?;
    io::stdout().flush()?;
    let (mut limits, mut grammars) = (Limits::while_idle(heap), Grammars::default());
    // The latest mask call's allowance, which the server keeps reserved while any parser is cached.
    let mut grammar_bytes = 0;
    loop {
        let mut header = CallHeader::zeroed();
        io::stdin().read_exact(bytemuck::bytes_of_mut(&mut header))?;
        let cached_bytes = limits.used();
        limits.set(cached_bytes + header.length, grammar_bytes + header.length + header.allowance)?;
        platform::limit_cpu_time(CPU_TIME_LIMIT)?;
        let mut payload = vec![0; header.length];
        io::stdin().read_exact(&mut payload)?;
        match postcard::from_bytes(&payload).map_err(io::Error::other)? {
            Command::LoadVocabulary { id, words, special, end_token, is_exact } => {
                // The memory that is in use afterwards counts as idle, so it must hold no parser.
                grammars.forget_all();
                platform::release_freed_memory();
                limits.set(header.allowance, header.allowance)?;
                let loaded = grammars.add_vocabulary(id, words, &special, end_token, is_exact.then_some(tokenize));
                drop(payload);
                limits = Limits::while_idle(heap);
                reply(loaded.map(|()| []))?;
            }
            Command::Mask(call) => {
                grammar_bytes = header.allowance;
                limits.set(grammar_bytes, grammar_bytes)?;
                let mask = grammars.mask(call);
                grammars.evict(|| limits.used() as f64 / grammar_bytes as f64);
                reply(mask.as_ref().map(|mask| bytemuck::cast_slice(mask.as_slice())))?;
            }
            Command::Forget { grammar, sequence } => {
                if grammars.forget(grammar, sequence) {
                    grammar_bytes = 0;
                    platform::release_freed_memory();
                }
                reply(Ok::<_, String>([]))?;
            }
            Command::Render(rendering) => {
                let bytes = header.length + header.allowance;
                limits.set(cached_bytes + bytes, grammar_bytes + bytes)?;
                let text = rendering.render();
                drop(rendering);
                drop(payload);
                platform::release_freed_memory();
                reply(text)?;
            }
        }
    }
}

/// A long message quotes the input. Its reason is at one end, or on the line that the regex parser marks.
fn shorten(mut message: String) -> String {
    if message.len() > 2 * REFUSAL_END_BYTES
        && let Some(reason) = message.lines().rev().find_map(|line| line.strip_prefix("error: "))
    {
        message = format!("invalid regex: {reason}");
    }
    if let Some(end) = message.len().checked_sub(REFUSAL_END_BYTES).filter(|&end| end > REFUSAL_END_BYTES) {
        message.replace_range(message.floor_char_boundary(REFUSAL_END_BYTES)..message.ceil_char_boundary(end), "...");
    }
    message
}

fn reply(result: Result<impl AsRef<[u8]>, impl ToString>) -> io::Result<()> {
    match result {
        Ok(answer) => send(ReplyHeader::ANSWER, answer.as_ref()),
        Err(error) => send(ReplyHeader::REFUSAL, shorten(error.to_string()).trim_end().as_bytes()),
    }
}

fn send(kind: usize, payload: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytemuck::bytes_of(&ReplyHeader { length: payload.len(), kind }))?;
    out.write_all(payload)?;
    out.flush()
}

/// Calls back to the server's tokenizer, which is too large to load twice. No ids means it cannot spell the text.
fn tokenize(text: &str) -> io::Result<Vec<u32>> {
    send(ReplyHeader::TOKENIZE, text.as_bytes())?;
    let mut count = 0_usize;
    io::stdin().read_exact(bytemuck::bytes_of_mut(&mut count))?;
    let mut ids = vec![0; count];
    io::stdin().read_exact(bytemuck::cast_slice_mut(&mut ids))?;
    Ok(ids)
}
