//! Speculative decoding. Draft tokens run as extra rows of a step, and one is accepted only if the sampler draws that
//! same token there. So drafts change how fast the output comes, and never what it is.

mod ledger;
mod level;
mod model;
mod ngram;

pub use model::DraftModel;
pub use ngram::{MAX_NGRAM_TOKENS, NgramDrafter};
