//! The KV pool's buffers. A plane is one layer, and a page holds a block's keys and values for all its heads.

use super::device::Gpu;
use super::layout::{ALIGNMENT, STORAGE, arena_bytes};
use crate::{BackendError, KvLayout};

#[derive(Default)]
pub struct KvPool {
    /// Tells a model that the pool it is bound to has been replaced.
    pub id: u32,
    pub layout: KvLayout,
    pub blocks: usize,
    /// Each plane's buffer, and its offset in that.
    planes: Vec<(wgpu::Buffer, u64)>,
}

impl KvPool {
    pub fn new(gpu: &Gpu, layout: KvLayout, blocks: usize, binding_bytes: usize) -> Result<Self, BackendError> {
        let stride = (blocks * layout.page_bytes).next_multiple_of(ALIGNMENT);
        let (together, mut planes) = ((arena_bytes(binding_bytes) / stride).max(1), Vec::new());
        while planes.len() < layout.planes {
            let count = together.min(layout.planes - planes.len());
            let buffer = gpu.allocate("KV pool", count * stride, STORAGE)?;
            planes.extend((0..count).map(|index| (buffer.clone(), (index * stride) as u64)));
        }
        Ok(Self { id: platform::next_id(), layout, blocks, planes })
    }

    /// The pool of a model's trial steps has one plane, which serves for every layer.
    pub fn plane(&self, layer: usize) -> wgpu::BufferBinding<'_> {
        let (buffer, offset) = &self.planes[layer % self.planes.len()];
        let size = wgpu::BufferSize::new((self.blocks * self.layout.page_bytes) as u64);
        wgpu::BufferBinding { buffer, offset: *offset, size }
    }

    /// Frees the memory at once, although bind groups still name the buffers.
    pub fn destroy(self) {
        self.planes.iter().for_each(|(buffer, _)| buffer.destroy());
    }
}
