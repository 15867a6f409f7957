//! What the server and its sandbox say to each other. Each message is a header and a payload.

use std::io;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::text::Rendering;

/// The sandbox's only argument.
pub const ARGUMENT: &str = "--run-as-sandbox";
/// The sandbox writes this byte when it is ready. Anything before it is ignored.
pub const READY: u8 = 0;
/// Forced text longer than this is tokenised greedily in the sandbox, and not sent to the server's tokenizer.
pub const MAX_FORCED_BYTES: usize = 64 * 1024;

/// Precedes a [`Call`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CallHeader {
    pub length: usize,
    /// The memory that has been set aside for this call. For a mask, it is also for the parsers kept between calls.
    pub allowance: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Call<'a> {
    /// Each token's bytes. It comes once, before the first mask.
    LoadVocabulary {
        #[serde(borrow)]
        words: Vec<&'a [u8]>,
        /// The tokens that no grammar's text can match.
        special: Vec<u32>,
        end_token: u32,
    },
    /// Answered with one bit for each token.
    Mask(#[serde(borrow)] MaskCall<'a>),
    /// Drops the parser of one sequence, or of all.
    Forget { grammar: u64, sequence: Option<usize> },
    /// Answered with the text.
    Render(#[serde(borrow)] Rendering<'a>),
}

impl Call<'_> {
    pub fn length(&self) -> io::Result<usize> {
        postcard::serialize_with_flavor(self, postcard::ser_flavors::Size::default()).map_err(io::Error::other)
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        postcard::to_extend(self, Vec::with_capacity(self.length()?)).map_err(io::Error::other)
    }
}

/// It holds all that the mask depends on, so a new sandbox gives the same answer as the old one would have.
#[derive(Serialize, Deserialize)]
pub struct MaskCall<'a> {
    pub grammar: u64,
    #[serde(borrow)]
    pub source: Source<'a>,
    /// `None` for the first mask, which all sequences share.
    pub sequence: Option<usize>,
    /// The sequence's reply so far.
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
    /// The grammar has run out of memory beside others, so they are dropped before it is compiled.
    Alone,
}

/// Precedes the sandbox's message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ReplyHeader {
    pub length: usize,
    /// One of the constants below.
    pub kind: usize,
}

impl ReplyHeader {
    pub const ANSWER: usize = 0;
    /// The payload says why.
    pub const REFUSAL: usize = 1;
    /// The payload is text that a grammar forces. The server sends a count and that many ids, and the call goes on.
    pub const TOKENIZE: usize = 2;
}
