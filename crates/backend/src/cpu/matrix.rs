//! A linear map's weights, packed once into the order in which the kernels read them.
//!
//! A strip is the slabs of 64 outputs, over all inputs: the work of one task. A thread that runs consecutive strips
//! reads memory strictly in order, which the CPU's own prefetcher serves a quarter faster than four streams at once.

use super::arena::{Arena, ArenaPlan, Span};
use super::simd::{Isa, Kernel, LANES, Lanes, Simd};
use super::slab::{GROUP, Group, PANELS, Slab};

pub const STRIP: usize = LANES * PANELS;

/// The length of a row of activations, which is padded with zeros.
pub fn padded(width: usize) -> usize {
    const { assert!(STRIP == GROUP, "one product's padded outputs are the next one's padded inputs") };
    width.next_multiple_of(GROUP)
}

#[derive(Clone, Copy)]
pub struct Matrix<B> {
    pub inputs: usize,
    pub outputs: usize,
    /// `[strip][group]`
    pub slabs: Span<B>,
    pub bias: Span<f32>,
}

/// Which index of a slice of f32 weights is the slow one.
#[derive(Clone, Copy)]
pub enum Slice {
    /// `[input][output]`, for the inputs of one group.
    Inputs { group: usize },
    /// `[output][input]`, for the 16 outputs of one panel.
    Outputs { panel: usize },
}

impl<B: Slab> Matrix<B> {
    pub fn reserve(layout: &mut ArenaPlan, inputs: usize, outputs: usize) -> Self {
        let slabs = layout.reserve(padded(outputs) / STRIP * (padded(inputs) / GROUP));
        Self { inputs, outputs, slabs, bias: layout.reserve(padded(outputs)) }
    }

    pub fn groups(&self) -> usize {
        self.inputs.div_ceil(GROUP)
    }

    pub fn pack(&self, isa: Isa, arena: &mut Arena, slice: Slice, weights: &[f32]) {
        isa.run(Pack { matrix: self, slabs: arena.get_mut(self.slabs), slice, weights });
    }

    /// The stored weights of one output.
    pub fn unpack(&self, arena: &Arena, output: usize, out: &mut [f32]) {
        let strip = &arena.get(self.slabs)[output / STRIP * self.groups()..];
        for (slab, out) in strip.iter().zip(out[..self.inputs].chunks_mut(GROUP)) {
            out.copy_from_slice(&slab.unpack(output % STRIP)[..out.len()]);
        }
    }
}

struct Pack<'a, B> {
    matrix: &'a Matrix<B>,
    slabs: &'a mut [B],
    slice: Slice,
    weights: &'a [f32],
}

impl<B: Slab> Kernel for Pack<'_, B> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { matrix, slabs, slice, weights } = self;
        let groups = matrix.groups();
        match slice {
            Slice::Inputs { group } => {
                for panel in 0..matrix.outputs.div_ceil(LANES) {
                    let mut slab: Group<Lanes<f32>> = [[0.0; LANES]; GROUP];
                    for (lanes, row) in slab.iter_mut().zip(weights.chunks(matrix.outputs)) {
                        *lanes = simd.to_array(super::math::load_padded(simd, &row[panel * LANES..], 0.0));
                    }
                    slabs[panel / PANELS * groups + group].pack(simd, panel % PANELS, &slab);
                }
            }
            Slice::Outputs { panel } => {
                for group in 0..groups {
                    let mut slab: Group<Lanes<f32>> = [[0.0; LANES]; GROUP];
                    for (lane, row) in weights.chunks(matrix.inputs).enumerate() {
                        for (lanes, &weight) in slab.iter_mut().zip(&row[group * GROUP..]) {
                            lanes[lane] = weight;
                        }
                    }
                    slabs[panel / PANELS * groups + group].pack(simd, panel % PANELS, &slab);
                }
            }
        }
    }
}
