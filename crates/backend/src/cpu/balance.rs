//! Scales that give each input of a layer weights of the same size.
//!
//! A group's 64 inputs share their rounding. If a fine-tune has made one input's weights a thousand times the others',
//! or its activations, the rest would lose ten bits. So an input's weights are divided by their mean magnitude, and its
//! activations multiplied by it. Each then rounds in proportion to what it adds to the result, as a float does.

use half::bf16;

/// Sums the magnitudes of one input's weights. In f64, the order of the terms does not reach the scale.
#[inline]
pub fn magnitude(weights: &[f32]) -> f64 {
    let ((chunks, rest), mut sums) = (weights.as_chunks::<8>(), [0.0; 8]);
    for chunk in chunks {
        sums.iter_mut().zip(chunk).for_each(|(sum, weight)| *sum += f64::from(weight.abs()));
    }
    rest.iter().map(|weight| f64::from(weight.abs())).chain(sums).sum()
}

/// The scale of an input whose weights have this mean magnitude. It has an inverse even if they are all zero.
pub fn input_scale(mean_magnitude: f64) -> f32 {
    const SMALLEST: f64 = 1e-18;
    bf16::from_f64(mean_magnitude.clamp(SMALLEST, bf16::MAX.to_f64())).to_f32()
}

/// Without scales, it changes nothing.
#[inline(always)]
pub fn scale_inputs(activations: &mut [f32], scales: &[f32]) {
    activations.iter_mut().zip(scales).for_each(|(activation, scale)| *activation *= scale);
}
