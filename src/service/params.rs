//! The special values, such as -1, that every protocol and the command line accept in numeric fields.

use super::{Result, ServiceError};

/// Returns the given seed, or a random one for `None` or -1.
pub fn seed(given: Option<i128>) -> u64 {
    given.filter(|&seed| seed != -1).map_or_else(rand::random, |seed| seed as u64)
}

pub fn top_k(given: Option<i128>) -> Result<usize> {
    match given.unwrap_or(0) {
        ..-1 => Err(ServiceError::invalid("top_k", "must be 1 or more, or 0 or -1 for off")),
        top_k => Ok(top_k.clamp(0, u32::MAX.into()) as usize),
    }
}

/// Reads `truncate_prompt_tokens`, where -1 means `fitting`.
pub fn truncation(given: Option<i128>, fitting: usize) -> Result<Option<usize>> {
    match given {
        None => Ok(None),
        Some(-1) => Ok(Some(fitting)),
        Some(tokens @ 1..) => Ok(Some(tokens.min(u32::MAX.into()) as usize)),
        Some(_) => Err(ServiceError::invalid("truncate_prompt_tokens", "must be 1 or more, or -1 for as many as fit")),
    }
}
