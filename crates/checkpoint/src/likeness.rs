//! Tells whether two checkpoints hold the same weights, a row at a time, whatever their formats.

use half::{bf16, f16};

use super::format::{Encoding, Stored};
use super::{Checkpoint, Result};

const PIECE_ELEMENTS: usize = 16 * 1024;

impl Checkpoint {
    /// A copy in a narrower type counts as the same, and a classifier's head does not count. Matrices that are
    /// quantised, or laid out differently in the two, are left to the other tensors to judge.
    pub(super) fn has_same_weights(&mut self, other: &mut Self) -> Result<bool> {
        if self.weights_stamp() == other.weights_stamp() {
            return Ok(true);
        }
        let tensors = self.architecture.tensors();
        if tensors != other.architecture.tensors() {
            return Ok(false);
        }
        let is_quantised = |tensor: &Stored| matches!(tensor.encoding, Encoding::Quantised(_));
        for (name, shape) in &tensors {
            let (own, theirs) = (self.stored(name), other.stored(name));
            if own.transposed != theirs.transposed || is_quantised(own) || is_quantised(theirs) {
                continue;
            }
            let (row, total) = (own.rows().1, shape.iter().product());
            let piece = (PIECE_ELEMENTS / row).max(1) * row;
            let (mut first, mut second) = (vec![0.0; piece], vec![0.0; piece]);
            for start in (0..total).step_by(piece) {
                [&mut first, &mut second].into_iter().for_each(|values| values.truncate(total - start));
                self.read(name, start, &mut first)?;
                other.read(name, start, &mut second)?;
                if !first.iter().zip(&second).all(|(&a, &b)| a == b || rounds_to(a, b) || rounds_to(b, a)) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

fn rounds_to(wide: f32, narrow: f32) -> bool {
    f16::from_f32(wide).to_f32() == narrow || bf16::from_f32(wide).to_f32() == narrow
}
