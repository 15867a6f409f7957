//! A tensor's location and encoding in its file. Every format is reduced to a map of these.

use std::collections::HashMap;

use super::blob::Blob;
use super::quantisation::Quantisation;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Encoding {
    F32,
    F16,
    Bf16,
    F64,
    Quantised(Quantisation),
    /// A bias that the model was trained without.
    Zeros,
    /// A tensor that cannot be decoded, and why. It is an error only if the model needs the tensor.
    Unusable(String),
}

impl Encoding {
    pub fn of_type(name: impl std::fmt::Display) -> Self {
        Self::Unusable(format!("of type {name}"))
    }

    pub fn name(&self) -> Option<&'static str> {
        match self {
            Self::F32 => Some("f32"),
            Self::F16 => Some("f16"),
            Self::Bf16 => Some("bf16"),
            Self::F64 => Some("f64"),
            Self::Quantised(quantisation) => Some(quantisation.name),
            Self::Zeros | Self::Unusable(_) => None,
        }
    }

    /// The smallest unit that can be decoded, as (elements, bytes).
    pub fn group(&self) -> (usize, usize) {
        match self {
            Self::F16 | Self::Bf16 => (1, 2),
            Self::F32 => (1, 4),
            Self::F64 => (1, 8),
            Self::Quantised(quantisation) => quantisation.group(),
            Self::Zeros | Self::Unusable(_) => (1, 0),
        }
    }
}

#[derive(Debug, Clone, Hash)]
pub struct Stored {
    pub blob: Blob,
    pub offset: u64,
    pub encoding: Encoding,
    pub shape: Vec<usize>,
    /// Whether the first dimension of `shape` is the contiguous one in the file.
    pub transposed: bool,
}

pub type Tensors = HashMap<String, Stored>;

impl Stored {
    pub fn new(blob: &Blob, offset: u64, encoding: Encoding, shape: Vec<usize>) -> Self {
        Self { blob: blob.clone(), offset, encoding, shape, transposed: false }
    }

    /// The number of rows in storage order, and their length. The shape must have been checked.
    pub fn rows(&self) -> (usize, usize) {
        let length = if self.transposed { self.shape[0] } else { self.shape[self.shape.len() - 1] };
        (self.shape.iter().product::<usize>() / length, length)
    }

    /// The tensor's size in the file. It saturates, because a header may claim any shape.
    pub fn bytes(&self) -> u64 {
        let (group_elements, group_bytes) = self.encoding.group();
        let elements = self.shape.iter().fold(1u64, |product, &size| product.saturating_mul(size as u64));
        elements.div_ceil(group_elements as u64).saturating_mul(group_bytes as u64)
    }

    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.bytes())
    }

    pub fn transpose(&mut self) {
        self.shape.reverse();
        self.transposed = !self.transposed;
    }
}
