//! The routes that are not part of OpenAI's API. None streams, and their errors have OpenAI's shape.

pub mod classify;
pub mod reload;
pub mod suggestions;
pub mod surprisal;
mod table;
pub mod tokens;
