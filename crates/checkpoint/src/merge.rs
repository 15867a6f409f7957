//! Adds an adapter's updates to the base model's weights as they are read, so that no whole matrix is ever held.

use super::format::{LowRank, Result, Stored, Update, Updates};
use super::reader::Reader;

#[derive(Default)]
pub struct Merger {
    pub updates: Updates,
    /// The adapter's file has a reader of its own, so that the base's stays open.
    reader: Reader,
    /// The factors of the matrix that was read last.
    loaded: Option<(String, Factors)>,
}

/// A low-rank update in the order of the base's file: row `i` gains `by_row[i] @ by_column`.
struct Factors {
    rank: usize,
    /// `[rows, rank]`, times the adapter's scale.
    by_row: Vec<f32>,
    /// `[rank, columns]`
    by_column: Vec<f32>,
    /// DoRA's factor for each output, or nothing.
    gains: Vec<f32>,
    rows_are_outputs: bool,
}

impl Merger {
    pub fn new(updates: Updates) -> Self {
        Self { updates, ..Self::default() }
    }

    /// The most memory that it holds: one matrix's factors, and DoRA's vectors for it.
    pub fn bytes(&self) -> usize {
        let floats = |update: &Update| match update {
            Update::LowRank(product) => (product.a.shape[1] + product.b.shape[0]) * (product.a.shape[0] + 4),
            Update::Bias { values, .. } => values.shape[0],
        };
        self.updates.values().map(floats).max().unwrap_or(0) * size_of::<f32>()
    }

    /// `out` holds whole rows of the tensor `name`, from element `start`. `base` is the reader that they came from.
    pub fn merge(
        &mut self,
        name: &str,
        tensor: &Stored,
        base: &mut Reader,
        start: usize,
        out: &mut [f32],
    ) -> Result<()> {
        match self.updates.get(name) {
            None => {}
            Some(Update::Bias { values, scale }) => {
                let added = self.reader.read_all(values, false)?;
                out.iter_mut().zip(&added[start..]).for_each(|(bias, added)| *bias += scale * added);
            }
            Some(Update::LowRank(product)) => {
                let factors = match self.loaded.take().filter(|(loaded, _)| loaded == name) {
                    Some(loaded) => loaded,
                    None => (name.to_owned(), Factors::load(product, &mut self.reader, tensor, base)?),
                };
                self.loaded.insert(factors).1.apply(start, out);
            }
        }
        Ok(())
    }
}

impl Factors {
    fn load(product: &LowRank, reader: &mut Reader, tensor: &Stored, base: &mut Reader) -> Result<Self> {
        let &LowRank { ref a, ref b, scale, rows_are_outputs, .. } = product;
        let (left, right) = if rows_are_outputs { (b, a) } else { (a, b) };
        let (mut by_row, by_column) =
            (reader.read_all(left, !rows_are_outputs)?, reader.read_all(right, !rows_are_outputs)?);
        by_row.iter_mut().for_each(|value| *value *= scale);
        let mut factors = Self { rank: a.shape[0], by_row, by_column, gains: Vec::new(), rows_are_outputs };
        if let Some(magnitudes) = &product.magnitudes {
            let squares = factors.squared_lengths(tensor, base)?;
            let gain = |(magnitude, squares): (f32, f64)| magnitude / squares.sqrt() as f32;
            factors.gains = reader.read_all(magnitudes, false)?.into_iter().zip(squares).map(gain).collect();
        }
        Ok(factors)
    }

    fn shape(&self) -> (usize, usize) {
        (self.by_row.len() / self.rank, self.by_column.len() / self.rank)
    }

    /// The sum of the squares of each output's updated weights, which takes one more pass over the matrix.
    fn squared_lengths(&self, tensor: &Stored, base: &mut Reader) -> Result<Vec<f64>> {
        let (rows, columns) = self.shape();
        let (mut sums, mut row) = (vec![0.0; if self.rows_are_outputs { rows } else { columns }], vec![0.0; columns]);
        for index in 0..rows {
            base.read(tensor, index * columns, &mut row)?;
            self.apply(index * columns, &mut row);
            let squares = row.iter().map(|&weight| f64::from(weight).powi(2));
            if self.rows_are_outputs {
                sums[index] = squares.sum();
            } else {
                sums.iter_mut().zip(squares).for_each(|(sum, square)| *sum += square);
            }
        }
        Ok(sums)
    }

    fn apply(&self, start: usize, out: &mut [f32]) {
        let (_, columns) = self.shape();
        // The update is summed apart from the weights, which are far larger and would round each of its terms.
        let mut update = vec![0.0; columns];
        for (index, row) in (start / columns..).zip(out.chunks_mut(columns)) {
            update.fill(0.0);
            for (factor, direction) in self.by_row[index * self.rank..].iter().zip(self.by_column.chunks(columns)) {
                update.iter_mut().zip(direction).for_each(|(sum, value)| *sum += factor * value);
            }
            row.iter_mut().zip(&update).for_each(|(weight, update)| *weight += update);
            match self.gains.get(index) {
                Some(gain) if self.rows_are_outputs => row.iter_mut().for_each(|weight| *weight *= gain),
                _ => row.iter_mut().zip(&self.gains).for_each(|(weight, gain)| *weight *= gain),
            }
        }
    }
}
