//! The conventions that every protocol and the command line share for a request's numbers.

use super::{Result, ServiceError};

/// No seed, or -1, asks for a random one.
pub fn seed(given: Option<i128>) -> u64 {
    given.filter(|&seed| seed != -1).map_or_else(rand::random, |seed| seed as u64)
}

pub fn top_k(given: Option<i128>) -> Result<usize> {
    match given.unwrap_or(0) {
        ..-1 => Err(ServiceError::invalid("top_k", "must be 1 or more, or 0 or -1 for off")),
        top_k => Ok(top_k.clamp(0, u32::MAX.into()) as usize),
    }
}

/// `fitting` is what -1 stands for.
pub fn truncation(given: Option<i128>, fitting: usize) -> Result<Option<usize>> {
    match given {
        None => Ok(None),
        Some(-1) => Ok(Some(fitting)),
        Some(tokens @ 1..) => Ok(Some(tokens.min(u32::MAX.into()) as usize)),
        Some(_) => Err(ServiceError::invalid("truncate_prompt_tokens", "must be 1 or more, or -1 for as many as fit")),
    }
}
