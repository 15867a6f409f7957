//! What a backend that is far from the sampler can make of a row of logits, so as not to send them all.

use bytemuck::{Pod, Zeroable};

/// The most alternatives in a digest.
pub const DIGEST_TOP: usize = 20;
/// The most edits in a query.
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
    /// The draw: how far into the tokens' summed weights, in order of id, the chosen one lies.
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
    /// Is subtracted. `f32::MAX` bans the token.
    pub cut: f32,
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Digest {
    /// Not 0 if a logit was NaN or infinite.
    pub not_finite: u32,
    /// `Query::NONE` if every token was banned.
    pub token: u32,
    /// Like those of `top`, from before any edit.
    pub logprob: f32,
    pub top: [Ranked; DIGEST_TOP],
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ranked {
    pub token: u32,
    pub logprob: f32,
}

impl Digest {
    /// A sink gets a digest as its words.
    pub fn from_values(values: &[f32]) -> &Self {
        bytemuck::from_bytes(bytemuck::cast_slice(values))
    }
}
