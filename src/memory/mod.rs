//! The memory plan: how one limit is divided, before anything large is allocated.

mod budget;
mod gpu;
mod limit;
mod metered;
mod planning;

use std::fmt;

pub use self::budget::{
    Budget, BudgetError, Loan, REQUEST_BYTES, Reservation, heap_bytes, parsing_bytes, quoting_bytes,
};
pub use self::gpu::GpuPlan;
pub use self::limit::Limit;
#[allow(unused_imports)]
pub use self::metered::*;
pub use self::planning::{ModelNeeds, PlanInputs};
use crate::backend::{BLOCK_TOKENS, KvLayout, SharedMemory};
use crate::text::Tries;

pub const MIB: usize = 1 << 20;

/// Connections allowed beyond those that the queue and the batch can hold: idle ones, and those being refused.
const SPARE_CONNECTIONS: usize = 224;
/// hyper's read buffer, which is also the most that a request's head may take. It allows no less.
pub const CONNECTION_BUFFER_BYTES: usize = 8192;
const CONNECTION_BYTES: usize = 3 * CONNECTION_BUFFER_BYTES;
/// Connections that have been accepted and wait for a slot, and those that have yet to send a request.
pub const MAX_WAITING_CONNECTIONS: usize = 2048;
pub const MAX_SILENT_CONNECTIONS: usize = 1024;
const ACCEPTOR_BYTES: usize = MAX_WAITING_CONNECTIONS * 64 + MAX_SILENT_CONNECTIONS * 1024;

/// What the tokenizer needs for the largest piece of text. Only one piece is tokenised at a time.
pub const TOKENIZER_SCRATCH_BYTES: usize = 13 * MIB / 4;

/// What any call in the sandbox may use beyond the memory that was reserved for it.
pub const SANDBOX_FREE_BYTES: usize = MIB;
pub const SANDBOX_STACK_BYTES: usize = MIB;
/// The sandbox's trie, for each entry of the vocabulary. Measured, with a margin.
const SANDBOX_BYTES_PER_TOKEN: usize = 200;
/// That figure covers this many of the trie's nodes for each token, which is about what GPT-2's vocabulary has.
const USUAL_NODES_PER_TOKEN: usize = 2;
/// llguidance keeps four copies of the trie and builds each from a larger form, all in lists that double.
const SANDBOX_BYTES_PER_NODE: usize = 128;
/// Beside those, the pages of the program that the sandbox runs. Measured, with a margin.
pub const SANDBOX_BYTES: usize = 2 * MIB + SANDBOX_FREE_BYTES + SANDBOX_STACK_BYTES;

/// The binary's own pages, the runtime, the tokenizer's cache and the allocator's slack. Measured, with a margin.
pub const PROCESS_BYTES: usize = 21 * MIB;
const KERNEL_THREAD_BYTES: usize = 128 * 1024;
/// The tokenizer's maps, for each entry of the vocabulary. Measured, with a margin.
const TOKENIZER_BYTES_PER_TOKEN: usize = 240;

/// What the sandbox needs for the trie of a vocabulary.
pub fn sandbox_trie_bytes(tokens: usize, trie_nodes: usize) -> usize {
    tokens * SANDBOX_BYTES_PER_TOKEN
        + trie_nodes.saturating_sub(USUAL_NODES_PER_TOKEN * tokens) * SANDBOX_BYTES_PER_NODE
}

/// What one tokenizer takes, in the server and in the sandbox.
pub fn tokenizer_bytes(tokens: usize, tries: Tries) -> usize {
    tokens * TOKENIZER_BYTES_PER_TOKEN + tries.unigram_bytes + sandbox_trie_bytes(tokens, tries.nodes)
}

/// What reading only the tokens' texts takes for a moment. Measured, with a margin.
pub fn tokenizer_measuring_bytes(tokens: usize, file_bytes: usize) -> usize {
    tokens * 100 + 2 * file_bytes
}

/// What building a tokenizer takes for a moment, beyond what it keeps. Measured, with a margin.
pub fn tokenizer_parsing_bytes(tokens: usize, file_bytes: usize) -> usize {
    tokens * 800 + 2 * file_bytes
}

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub weight_bytes: usize,
    /// The adapters that are not merged.
    pub adapter_bytes: usize,
    /// The draft model's weights, scratch and one context of KV cache.
    pub draft_bytes: usize,
    pub kv_blocks: usize,
    kv: KvLayout,
    pub scratch_bytes: usize,
    /// The part of the scratch that models take turns to use.
    shared_bytes: usize,
    /// How many threads can sample at once. Their buffers are part of the scratch.
    pub sampler_sets: usize,
    /// Bodies, tokens, output buffers and replies of all requests in flight.
    pub request_bytes: usize,
    pub overhead_bytes: usize,
    limit: Limit,
    pub gpu: Option<GpuPlan>,
}

impl Plan {
    pub fn kv_bytes(&self) -> usize {
        self.kv_blocks * self.kv.block_bytes()
    }

    pub fn shared_memory(&self) -> SharedMemory {
        let kv = self.gpu.map_or(self.kv, |gpu| gpu.kv);
        SharedMemory { kv, kv_blocks: self.kv_blocks, scratch_bytes: self.shared_bytes }
    }

    pub fn limit_bytes(&self) -> Option<usize> {
        match self.limit {
            Limit::None | Limit::Machine(_) => None,
            Limit::Chosen(bytes) | Limit::Cgroup(bytes) => Some(bytes),
        }
    }

    pub fn total_bytes(&self) -> usize {
        self.weight_bytes
            + self.adapter_bytes
            + self.draft_bytes
            + self.kv_bytes()
            + self.scratch_bytes
            + self.request_bytes
            + self.overhead_bytes
    }
}

pub struct Mebibytes(pub usize);

impl fmt::Display for Mebibytes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("{:.1} MiB", self.0 as f64 / MIB as f64))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let limit = match self.limit {
            Limit::None | Limit::Machine(_) => "no limit".to_owned(),
            Limit::Chosen(bytes) => format!("limit {}", Mebibytes(bytes)),
            Limit::Cgroup(bytes) => format!("container's limit {}", Mebibytes(bytes)),
        };
        write!(formatter, "memory plan")?;
        write_rows(formatter, &[("weights", self.weight_bytes, "")])?;
        if self.adapter_bytes > 0 {
            write_rows(formatter, &[("adapters", self.adapter_bytes, "")])?;
        }
        if self.draft_bytes > 0 {
            write_rows(formatter, &[("draft", self.draft_bytes, "the draft model, with its scratch and one context")])?;
        }
        write_rows(
            formatter,
            &[
                ("KV pool", self.kv_bytes(), &format!("{} tokens", self.kv_blocks * BLOCK_TOKENS)),
                ("scratch", self.scratch_bytes, if self.gpu.is_some() { "with the graphics driver" } else { "" }),
                ("requests", self.request_bytes, "budget for all in flight"),
                ("overhead", self.overhead_bytes, "program, tokenizer, sandbox, connections"),
                ("total", self.total_bytes(), &limit),
            ],
        )?;
        self.gpu.map_or(Ok(()), |gpu| write!(formatter, "\n{gpu}"))
    }
}

fn write_rows(formatter: &mut fmt::Formatter, rows: &[(&str, usize, &str)]) -> fmt::Result {
    let row = |&(name, bytes, note): &(&str, usize, &str)| format!("\n  {name:<9}{:>12}  {note}", Mebibytes(bytes));
    rows.iter().try_for_each(|parts| formatter.write_str(row(parts).trim_end()))
}
