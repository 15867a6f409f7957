//! Scales that give each input of a layer weights of the same size.
//!
//! A group's 64 inputs share their rounding. If a fine-tune has made one input's weights a thousand times the others',
//! or its activations, the rest would lose ten bits. So an input's weights are divided by their size, and its activations
//! multiplied by it. Each then rounds in proportion to what it adds to the result, as a float does.

use std::array::from_fn;

use half::bf16;

use super::slab::Group;

/// Sums over one input's weights. In f64, the order of the terms does not reach its scale.
#[derive(Clone, Copy, Default)]
pub struct WeightSums {
    roots: f64,
    magnitudes: f64,
}

impl WeightSums {
    #[inline(always)]
    pub fn add(&mut self, weight: f32) {
        self.roots += f64::from(weight.abs().sqrt());
        self.magnitudes += f64::from(weight.abs());
    }

    pub fn of(weights: &[f32]) -> Self {
        let ((chunks, rest), mut lanes) = (weights.as_chunks::<8>(), [Self::default(); 8]);
        for chunk in chunks {
            lanes.iter_mut().zip(chunk).for_each(|(sums, &weight)| sums.add(weight));
        }
        rest.iter().for_each(|&weight| lanes[0].add(weight));
        Self {
            roots: lanes.iter().map(|sums| sums.roots).sum(),
            magnitudes: lanes.iter().map(|sums| sums.magnitudes).sum(),
        }
    }
}

/// The scales of a group's inputs, each of which has `outputs` weights. Every scale has an inverse.
///
/// An input's size is its weights' mean magnitude. One huge weight can decide that mean, and would then cost every other
/// output its bits. So the size is at most twice that of most of the input's weights, or of the group's usual input.
pub fn input_scales(group: &[WeightSums], outputs: usize) -> impl Iterator<Item = f32> {
    const SMALLEST: f64 = 1e-18;
    let of_most = move |sums: &WeightSums| (sums.roots / outputs as f64).powi(2);
    let mut sizes: Group<f64> = from_fn(|input| group.get(input).map_or(0.0, of_most));
    let usual = *sizes[..group.len()].select_nth_unstable_by(group.len() / 2, f64::total_cmp).1;
    group.iter().map(move |sums| {
        let size = (sums.magnitudes / outputs as f64).min(2.0 * usual.max(of_most(sums)));
        bf16::from_f64(size.clamp(SMALLEST, bf16::MAX.to_f64())).to_f32()
    })
}

/// Without scales, it changes nothing.
#[inline(always)]
pub fn scale_inputs(activations: &mut [f32], scales: &[f32]) {
    activations.iter_mut().zip(scales).for_each(|(activation, scale)| *activation *= scale);
}
