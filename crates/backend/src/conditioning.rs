//! What keeps rounding from ruining the output head.
//!
//! GPT-2's last hidden state `h` has a few channels near 300 among a median of 0.3, and rounding the table's row `e`
//! against those ruins the logits. So the product is rearranged, exactly, before anything is rounded:
//!
//! `h . e = ((h - mean h) / s) . ((e - mean e) * s)  +  mean h . (e - mean e)  +  h . mean e`
//!
//! Only the first term goes through the stored matrix. The second is an f32 bias for each token and the third an f32
//! offset for each row. `s` is, for each channel, the square root of the ratio of the two sides' spreads.

use checkpoint::{Architecture, Checkpoint, POSITION_TABLE, Result};

use super::{BLOCK_TOKENS, Batch, Precision, RowOutput, Want, vector};

/// The most tokens from which the head is conditioned.
pub const SAMPLE_ROWS: usize = 128;
/// The KV blocks of the private pool in which a model makes its trial steps while it loads. No step reads an earlier
/// one's keys, so all layers share one layer's pages.
pub const TRIAL_BLOCKS: usize = SAMPLE_ROWS / BLOCK_TOKENS;

/// Asks for the last hidden states of the sample's start, in the pool's first blocks.
pub fn sample_batch(sample: &[u32], context: usize) -> Batch {
    let sample = &sample[..sample.len().min(SAMPLE_ROWS).min(context)];
    let table: Vec<u32> = (0..sample.len().div_ceil(BLOCK_TOKENS) as u32).collect();
    let mut batch = Batch::new(sample.len(), 1, context);
    batch.push(0, &table, sample.iter().map(|&token| (token, Want::Hidden)));
    batch
}

/// The mean and standard deviation of each channel of some vectors.
pub struct Moments {
    count: usize,
    sums: Vec<f64>,
    squares: Vec<f64>,
}

impl Moments {
    pub fn new(width: usize) -> Self {
        Self { count: 0, sums: vec![0.0; width], squares: vec![0.0; width] }
    }

    /// A text's first position is unlike any other, and would skew so small a sample. A state that overflowed is
    /// left out too, or it would spoil the logits of every request.
    pub fn add_hidden(&mut self, position: usize, output: RowOutput) {
        if let RowOutput::Hidden(_, hidden) = output
            && position > 0
            && hidden.iter().all(|value| value.is_finite())
        {
            self.add(hidden);
        }
    }

    fn add(&mut self, vector: &[f32]) {
        self.count += 1;
        for ((sum, square), &value) in self.sums.iter_mut().zip(&mut self.squares).zip(vector) {
            *sum += f64::from(value);
            *square += f64::from(value) * f64::from(value);
        }
    }

    fn means(&self) -> Vec<f32> {
        self.sums.iter().map(|sum| (sum / self.count.max(1) as f64) as f32).collect()
    }

    /// Relative to their average and kept well above zero, so that a channel which hardly moved in a short sample
    /// is not scaled out of sight.
    fn spreads(&self) -> Vec<f32> {
        let count = self.count.max(1) as f64;
        let deviation = |(sum, square): (&f64, &f64)| (square / count - (sum / count).powi(2)).max(0.0).sqrt();
        let deviations: Vec<f64> = self.sums.iter().zip(&self.squares).map(deviation).collect();
        let average = (deviations.iter().sum::<f64>() / deviations.len() as f64).max(f64::MIN_POSITIVE);
        deviations.iter().map(|deviation| (deviation / average).max(0.05) as f32).collect()
    }
}

pub struct Conditioning {
    pub mean_row: Vec<f32>,
    pub mean_hidden: Vec<f32>,
    scales: Vec<f32>,
}

impl Conditioning {
    /// Without `hidden`, the moments of the last hidden state, it changes nothing.
    pub fn new(checkpoint: &mut Checkpoint, table_name: &str, hidden: Option<&Moments>) -> Result<Self> {
        let Architecture { width, vocab, .. } = checkpoint.architecture;
        let Some(hidden) = hidden else {
            return Ok(Self { mean_row: vec![0.0; width], mean_hidden: vec![0.0; width], scales: vec![1.0; width] });
        };
        // Any centre and scale are exact, so a sample of the rows will do.
        let (mut table, mut row) = (Moments::new(width), vec![0.0; width]);
        for id in (0..vocab).step_by(vocab.div_ceil(4096)) {
            checkpoint.read(table_name, id * width, &mut row)?;
            table.add(&row);
        }
        let scales =
            hidden.spreads().iter().zip(table.spreads()).map(|(hidden, table)| (hidden / table).sqrt()).collect();
        Ok(Self { mean_row: table.means(), mean_hidden: hidden.means(), scales })
    }

    /// Makes a token's row what is stored, and returns its bias.
    pub fn apply(&self, row: &mut [f32]) -> f32 {
        row.iter_mut().zip(&self.mean_row).for_each(|(weight, mean)| *weight -= mean);
        let bias = vector::dot(row, &self.mean_hidden);
        row.iter_mut().zip(&self.scales).for_each(|(weight, scale)| *weight *= scale);
        bias
    }

    pub fn inverse_scales(&self) -> Vec<f32> {
        self.scales.iter().map(|scale| scale.recip()).collect()
    }
}

/// Reads weights, and refuses any that the precision would turn into infinity.
pub fn read_storable(
    checkpoint: &mut Checkpoint,
    name: &str,
    start: usize,
    precision: Precision,
    out: &mut [f32],
) -> Result<()> {
    checkpoint.read(name, start, out)?;
    let largest = precision.largest_weight();
    if largest < f32::MAX && out.iter().fold(false, |too_large, weight| too_large | (weight.abs() > largest)) {
        return Err(checkpoint.error(name, "holds weights too large for f16; use --precision f32"));
    }
    Ok(())
}

/// Reads every weight and keeps none, to find what loading at this precision would refuse.
pub fn check_storable(checkpoint: &mut Checkpoint, precision: Precision) -> Result<()> {
    const SLICE_ROWS: usize = 16;
    for (name, shape) in checkpoint.architecture.tensors() {
        let precision = if shape.len() == 2 && name != POSITION_TABLE { precision } else { Precision::F32 };
        let (elements, mut slice) = (shape.iter().product(), vec![0.0; SLICE_ROWS * checkpoint.row_length(&name)]);
        for start in (0..elements).step_by(slice.len()) {
            let length = slice.len().min(elements - start);
            read_storable(checkpoint, &name, start, precision, &mut slice[..length])?;
        }
    }
    Ok(())
}
