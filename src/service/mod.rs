//! One model's calls: validation, tokenising, fan-out into sequences, and detokenising.

mod call;

mod embedding;
mod generation;
mod scoring;
mod suggestions;
mod tokens;

mod bans;
mod reply;
mod stops;

mod chat;
mod framing;
mod healing;
mod prompt;
mod submit;
mod tail;

mod classifier;
mod error;
mod grammar;
mod identity;
mod model;
mod stated;
mod ticket;

pub use self::call::Question;
pub use self::chat::Conversation;
pub use self::classifier::Classifier;
pub use self::embedding::*;
pub use self::error::{Result, ServiceError};
pub use self::generation::{Generation, Input};
pub use self::grammar::{Constraint, MAX_GRAMMAR_BYTES};
pub use self::identity::{Fingerprint, Identity, TokenizerOrigin, digest, hash_first_rows, stored_fingerprint};
pub use self::model::{ServedModel, Shared};
pub use self::prompt::Prompt;
pub use self::reply::{Delta, FinishReason, Reply, ScoredToken, Usage};
pub use self::scoring::*;
pub use self::stated::Stated;
pub use self::submit::MAX_SEQUENCES;
pub use self::suggestions::{Suggesting, Suggestion, Suggestions};
pub use self::ticket::{RequestProgress, Ticket};
pub use self::tokens::{Detokenizing, Located, Locating, TokenSpan, Tokenizing};
