//! A LoRA adapter that is kept apart from its base, so that one step can run rows of many adapters.

use std::hash::Hasher;

use checkpoint::{Architecture, Checkpoint};
use platform::{Pages, resident_pages};
use twox_hash::XxHash3_64;

use super::BackendError;

/// The factors start on a cache line.
const LINE_WORDS: usize = 16;

/// One of a layer's four matrices, in the order of [`Architecture::linears`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinearKind {
    Qkv,
    AttentionOut,
    MlpIn,
    MlpOut,
}

impl LinearKind {
    pub const ALL: [Self; 4] = [Self::Qkv, Self::AttentionOut, Self::MlpIn, Self::MlpOut];

    pub fn bit(self) -> u32 {
        1 << self as u32
    }

    /// The index of this matrix's entry in an adapter's directory.
    pub fn entry(self, layer: usize) -> usize {
        2 * (Self::ALL.len() * layer + self as usize)
    }
}

/// The update to one matrix: an input `x` adds `sum over r of (down[r] . x) * up[r]` to its output.
pub struct Factors<'a> {
    /// `[rank][inputs]`
    pub down: &'a [f32],
    /// `[rank][outputs]`, times the adapter's scale.
    pub up: &'a [f32],
}

/// The factors stay in f32 at every precision.
pub struct Lora {
    pub id: u32,
    /// A directory with the offset and the rank for each matrix of each layer, followed by the factors.
    words: Pages,
    /// The bit of each kind of linear layer that it updates in any layer.
    pub(crate) linears: u32,
    /// A hash of the directory and the factors.
    pub digest: u64,
}

/// Each matrix's name, its kind, the index of its entry, and its inputs plus its outputs.
fn matrices(model: Architecture) -> impl Iterator<Item = (String, LinearKind, usize, usize)> {
    (0..model.layers).flat_map(move |layer| {
        LinearKind::ALL.into_iter().zip(model.linears()).map(move |(linear, (name, inputs, outputs))| {
            (format!("h.{layer}.{name}.weight"), linear, linear.entry(layer), inputs + outputs)
        })
    })
}

fn directory_words(model: &Architecture) -> usize {
    LinearKind::Qkv.entry(model.layers).next_multiple_of(LINE_WORDS)
}

impl Lora {
    pub fn bytes_for(adapter: &Checkpoint) -> usize {
        let factors = matrices(adapter.architecture).map(|(name, _, _, span)| adapter.rank(&name) * span);
        let words = directory_words(&adapter.architecture) + factors.sum::<usize>();
        (words * size_of::<f32>()).next_multiple_of(platform::PAGE_BYTES)
    }

    pub fn load(adapter: &mut Checkpoint) -> Result<Self, BackendError> {
        let bytes = Self::bytes_for(adapter);
        // The directory's offsets have 32 bits.
        u32::try_from(bytes).map_err(|_| std::io::Error::other("the adapter is over 4 GiB; serve it with --serve"))?;
        let (mut pages, mut offset, mut linears) = (resident_pages(bytes)?, directory_words(&adapter.architecture), 0);
        let words: &mut [u32] = bytemuck::cast_slice_mut(&mut pages);
        for (name, linear, entry, span) in matrices(adapter.architecture) {
            let rank = adapter.rank(&name);
            (words[entry], words[entry + 1]) = (offset as u32, rank as u32);
            adapter.read_factors(&name, bytemuck::cast_slice_mut(&mut words[offset..][..rank * span]))?;
            offset += rank * span;
            linears |= if rank > 0 { linear.bit() } else { 0 };
        }
        let mut digest = XxHash3_64::new();
        digest.write(&pages[..offset * size_of::<f32>()]);
        Ok(Self { id: platform::next_id(), words: pages, linears, digest: digest.finish() })
    }

    /// Reads every factor and keeps none, to find what loading would refuse.
    pub fn check(adapter: &mut Checkpoint) -> Result<(), BackendError> {
        for (name, _, _, span) in matrices(adapter.architecture) {
            adapter.read_factors(&name, &mut vec![0.0; adapter.rank(&name) * span])?;
        }
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.words
    }

    pub(crate) fn factors(&self, layer: usize, linear: LinearKind, inputs: usize, outputs: usize) -> Factors<'_> {
        let words: &[u32] = bytemuck::cast_slice(&self.words);
        let [offset, rank] = [0, 1].map(|word| words[linear.entry(layer) + word] as usize);
        let (down, up) = bytemuck::cast_slice(&words[offset..][..rank * (inputs + outputs)]).split_at(rank * inputs);
        Factors { down, up }
    }
}

/// Room on a GPU for as many adapters as one step can use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LoraSlots {
    pub count: usize,
    pub bytes_each: usize,
}

impl LoraSlots {
    pub fn bytes(self) -> usize {
        self.count * self.bytes_each
    }
}
