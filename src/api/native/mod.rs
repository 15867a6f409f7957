//! This server's own routes. They never stream, and their errors have OpenAI's shape.

pub mod surprisal;
pub mod tokens;
