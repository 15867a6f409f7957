//! How rotated weights and activations lie in memory, for both the vector kernel and AMX.

use bytemuck::{Pod, Zeroable};
use half::bf16;

use crate::cpu::simd::Lanes;
use crate::cpu::slab::{GROUP, Group, Panels};

/// Rotated weights, with one scale for each output. A slab's integer sums are below 2^24, so f32 holds them exactly.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct W8a8Slab {
    /// `[input / 4][output][input % 4]`, each plus `QUAD_BIAS`.
    pub quads: [Panels<Lanes<[u8; 4]>>; GROUP / 4],
    pub scales: Panels<Lanes<bf16>>,
}

/// Rotated activations, from -127 to 127.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ByteGroup {
    pub values: Group<i8>,
    /// Not finite if any activation was not.
    pub scale: f32,
    /// What cancels the weights' bias: `-QUAD_BIAS` times the sum of `values`.
    pub correction: i32,
}
