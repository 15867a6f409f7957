//! The messages between the server and the sandbox. Each is a header followed by a payload.

use std::io;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use text::Rendering;

/// The sandbox's only argument.
pub const ARGUMENT: &str = "--run-as-sandbox";
/// The sandbox writes this byte when it is ready. Anything before it is ignored.
pub const READY: u8 = 0;
/// Text that a grammar forces is sent to the server's tokenizer up to this length, and tokenised greedily above it.
pub const MAX_FORCED_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CallHeader {
    pub length: usize,
    /// The memory reserved for this call. A mask call's allowance also covers the parsers cached between calls.
    pub allowance: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Command<'a> {
    /// Sends each token's bytes, once, before the first mask call for that vocabulary.
    LoadVocabulary {
        id: u32,
        #[serde(borrow)]
        words: Vec<&'a [u8]>,
        /// The tokens that no grammar's text can match.
        special: Vec<u32>,
        end_token: u32,
        /// Whether the tokenizer spells any text exactly, so that it can be asked for the tokens of forced text.
        is_exact: bool,
    },
    /// Asks for the allowed tokens, as one bit for each.
    Mask(#[serde(borrow)] MaskCall<'a>),
    /// Drops one sequence's parser, or all of a grammar's.
    Forget { grammar: u64, sequence: Option<usize> },
    /// Asks for a chat template's rendered text.
    Render(#[serde(borrow)] Rendering<'a>),
}

impl Command<'_> {
    pub fn length(&self) -> io::Result<usize> {
        postcard::serialize_with_flavor(self, postcard::ser_flavors::Size::default()).map_err(io::Error::other)
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        postcard::to_extend(self, Vec::with_capacity(self.length()?)).map_err(io::Error::other)
    }
}

/// Everything that a mask depends on, so that a restarted sandbox gives the same answer.
#[derive(Serialize, Deserialize)]
pub struct MaskCall<'a> {
    pub vocabulary: u32,
    pub grammar: u64,
    #[serde(borrow)]
    pub source: Source<'a>,
    /// Whether a space may come before the text.
    pub adds_space: bool,
    /// `None` for the first mask, which all sequences share.
    pub sequence: Option<usize>,
    /// The sequence's reply so far. A beam's need not continue its last one.
    pub tokens: Vec<u32>,
    pub sharing: Sharing,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Source<'a> {
    JsonSchema(&'a str),
    Regex(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharing {
    /// The compiled grammar is kept, and copied for each sequence.
    Copied,
    /// The one sequence takes the compiled grammar.
    Moved,
    /// The grammar ran out of memory beside other parsers, so they are dropped before it is compiled.
    Alone,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ReplyHeader {
    pub length: usize,
    /// One of the constants below.
    pub kind: usize,
}

impl ReplyHeader {
    pub const ANSWER: usize = 0;
    /// The payload is an error message.
    pub const REFUSAL: usize = 1;
    /// The payload is text that a grammar forces. The server sends a count and that many ids, and the call goes on.
    pub const TOKENIZE: usize = 2;
}
