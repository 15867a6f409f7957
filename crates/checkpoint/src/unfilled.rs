//! Finds weights that a copy has yet to fill in. Many programs give a file its full length first, and until they write
//! a part of it, that part reads as zeros.

use std::collections::BTreeMap;
use std::path::Path;

use super::format::{Encoding, Stored, Update};
use super::reader::Reader;
use super::{Checkpoint, CheckpointError, Result};

/// An embedding table may end in rows of zeros for padding, but they are less than this fraction of it.
const PADDING_SHARE: usize = 32;

/// A tensor that has no reason to be all zeros, unless it `may_be_blank`.
#[derive(Clone, Copy)]
struct Weight<'a> {
    name: &'a str,
    tensor: &'a Stored,
    may_be_blank: bool,
}

impl Weight<'_> {
    /// How many of its last rows are all zeros. A trained tensor costs one row's read.
    fn blank_rows(&self, reader: &mut Reader) -> Result<usize> {
        let (rows, length) = self.tensor.rows();
        let mut row = vec![0.0; length];
        for blank in 0..rows {
            reader.read(self.tensor, (rows - 1 - blank) * length, &mut row)?;
            if row.iter().any(|&value| value != 0.0) {
                return Ok(blank);
            }
        }
        Ok(rows)
    }

    fn is_blank(&self, reader: &mut Reader) -> Result<bool> {
        Ok(self.blank_rows(reader)? == self.tensor.rows().0)
    }

    fn refusal(&self, remedy: &str) -> CheckpointError {
        let name = self.name;
        self.tensor.blob.error(format!(
            "has zeros where training leaves none, in {name}, as if it were still being copied; {remedy}"
        ))
    }
}

impl Checkpoint {
    /// Every matrix and gain, and each adapter's factors. Biases start as zeros, and may stay so.
    fn weights(&self) -> Vec<Weight<'_>> {
        let own =
            self.tensors.iter().filter(|(name, tensor)| name.ends_with("weight") && tensor.encoding != Encoding::Zeros);
        let mut weights = Vec::from_iter(own.map(|(name, tensor)| Weight { name, tensor, may_be_blank: false }));
        for (name, update) in &self.merger.updates {
            let Update::LowRank(product) = update else { continue };
            // PEFT starts one factor at zero: `A` for an embedding table, and `B` for any other matrix.
            let is_table = [super::TOKEN_TABLE, super::POSITION_TABLE].contains(&&**name);
            weights.push(Weight { name, tensor: &product.a, may_be_blank: is_table });
            weights.push(Weight { name, tensor: &product.b, may_be_blank: !is_table });
        }
        weights.sort_by_key(|weight| weight.name);
        weights
    }

    /// The last of them in each file, which a copy fills in last.
    fn last_weights(&self) -> impl Iterator<Item = Weight<'_>> {
        let mut weights = self.weights();
        weights.sort_by_key(|weight| weight.tensor.offset);
        BTreeMap::<&Path, _>::from_iter(weights.into_iter().map(|weight| (&*weight.tensor.blob.path, weight)))
            .into_values()
    }

    /// Refuses a file that ends in a whole tensor of zeros. One in the middle may be an ablation.
    pub fn check_filled_to_the_end(&self) -> Result<()> {
        let reader = &mut Reader::default();
        for weight in self.last_weights().filter(|weight| !weight.may_be_blank) {
            if weight.tensor.end() == weight.tensor.blob.length && weight.is_blank(reader)? {
                return Err(weight.refusal("download or copy it again"));
            }
        }
        Ok(())
    }

    /// The stricter check for weights that would replace a working model's.
    pub fn check_completely_written(&self) -> Result<()> {
        const REMEDY: &str = "reload once it is whole, or if the zeros are meant, restart the server";
        let reader = &mut Reader::default();
        for weight in self.last_weights() {
            weight.tensor.blob.check_written()?;
            let (rows, blank) = (weight.tensor.rows().0, weight.blank_rows(reader)?);
            if blank * PADDING_SHARE >= rows && blank < rows {
                return Err(weight.refusal(REMEDY));
            }
        }
        for weight in self.weights().into_iter().filter(|weight| !weight.may_be_blank) {
            if weight.is_blank(reader)? {
                return Err(weight.refusal(REMEDY));
            }
        }
        Ok(())
    }
}
