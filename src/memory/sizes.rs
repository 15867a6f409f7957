//! What the parts of the process take, apart from the models' weights and the KV pool.

use text::Tries;

use super::units::MIB;

/// Connections allowed beyond those that the queue and the batch can hold: idle ones, and those being refused.
pub(super) const SPARE_CONNECTIONS: usize = 224;
/// hyper's read buffer, which is also the most that a request's head may take. It allows no less.
pub const CONNECTION_BUFFER_BYTES: usize = 8192;
pub(super) const CONNECTION_BYTES: usize = 3 * CONNECTION_BUFFER_BYTES;
/// Connections that have been accepted and wait for a slot, and those that have yet to send a request.
pub const MAX_WAITING_CONNECTIONS: usize = 2048;
pub const MAX_SILENT_CONNECTIONS: usize = 1024;
pub(super) const ACCEPTOR_BYTES: usize = MAX_WAITING_CONNECTIONS * 64 + MAX_SILENT_CONNECTIONS * 1024;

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
pub(super) const KERNEL_THREAD_BYTES: usize = 128 * 1024;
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
