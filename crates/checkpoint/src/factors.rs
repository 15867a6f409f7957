//! Reads an adapter's low-rank factors as they are, for an adapter that is not merged.

use super::format::{LowRank, Update};
use super::{Checkpoint, Result};

impl Checkpoint {
    fn product(&self, matrix: &str) -> Option<&LowRank> {
        if let Update::LowRank(product) = self.merger.updates.get(matrix)? { Some(product) } else { None }
    }

    /// The rank of the update to a matrix, which is 0 if it has none.
    pub fn rank(&self, matrix: &str) -> usize {
        self.product(matrix).map_or(0, |product| product.a.shape[0])
    }

    /// Fills `out` with `A` as `[rank, in]`, followed by `B` times the adapter's scale as `[rank, out]`.
    pub fn read_factors(&mut self, matrix: &str, out: &mut [f32]) -> Result<()> {
        let Some(LowRank { a, b, scale, .. }) = self.product(matrix).cloned() else { return Ok(()) };
        let (down, up) = out.split_at_mut(a.shape.iter().product());
        down.copy_from_slice(&self.reader.read_all(&a, false)?);
        up.iter_mut().zip(self.reader.read_all(&b, true)?).for_each(|(out, value)| *out = scale * value);
        if out.iter().all(|value| value.is_finite()) {
            Ok(())
        } else {
            Err(a.blob.error(format!(
                "its update to {matrix} holds NaN or infinity; use a checkpoint from before training diverged"
            )))
        }
    }
}
