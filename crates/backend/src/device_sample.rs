//! Sampling on the GPU: the query for a row and its result, which spare reading back a whole row of logits.

use bytemuck::{Pod, Zeroable};

/// The most top log-probabilities that the device reports for a row.
pub const MAX_DEVICE_TOP_LOGPROBS: usize = 20;
/// The most logits that one query can change.
pub const MAX_EDITS: usize = 2048;

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Query {
    /// The token to score, or `NONE` to draw one.
    pub token: u32,
    /// How many of the most likely tokens to report, or `NONE` for no log-probabilities at all.
    pub top: u32,
    /// Ids from here on are padding, and are never drawn.
    pub tokens: u32,
    /// 0 takes the most likely token.
    pub inverse_temperature: f32,
    /// 0 is off.
    pub top_k: u32,
    pub top_p: f32,
    pub min_p: f32,
    /// A uniform random number. It selects the token by inverse CDF, with tokens in order of id.
    pub fraction: f32,
    pub edits: u32,
}

impl Query {
    pub const NONE: u32 = u32::MAX;
}

/// What is done to one token's logit before a draw, in this order. A query has at most one for each token.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Edit {
    pub token: u32,
    pub bias: f32,
    /// Divides a positive logit, and multiplies a negative one.
    pub penalty: f32,
    /// Subtracted from the logit. `f32::MAX` bans the token.
    pub cut: f32,
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceSample {
    /// Not 0 if a logit was NaN or infinite.
    pub not_finite: u32,
    /// `Query::NONE` if every token was banned.
    pub token: u32,
    /// This and those of `top` come from the logits before any edit.
    pub logprob: f32,
    pub top: [Ranked; MAX_DEVICE_TOP_LOGPROBS],
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ranked {
    pub token: u32,
    pub logprob: f32,
}
