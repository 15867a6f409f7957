//! The adapters that are on the device. One is uploaded when a step first needs it, over the one that was used longest ago.

use super::device::{Channel, Gpu};
use super::layout::STORAGE;
use crate::{BackendError, Lora, LoraSlots};

#[derive(Default)]
pub struct ResidentLoras {
    pub slots: LoraSlots,
    pub buffer: Option<wgpu::Buffer>,
    /// For each slot, its adapter's id or 0, and the value of `uses` when that was last needed.
    holders: Vec<(u32, u64)>,
    uses: u64,
}

impl ResidentLoras {
    pub fn resize(&mut self, gpu: &Gpu, slots: LoraSlots) -> Result<(), BackendError> {
        std::mem::take(self).buffer.iter().for_each(wgpu::Buffer::destroy);
        gpu.flush()?;
        let buffer = (slots.count > 0).then(|| gpu.allocate("adapters", slots.bytes(), STORAGE)).transpose()?;
        *self = Self { slots, buffer, holders: vec![(0, 0); slots.count], uses: 0 };
        Ok(())
    }

    /// Returns the adapter's offset in the buffer, in words. There is a slot for each adapter that a step can have, so
    /// none that the same step needs is replaced.
    pub fn place(&mut self, lora: &Lora, channel: &mut Channel) -> Result<u32, BackendError> {
        let no_room = || BackendError::Gpu("the GPU has no room for this adapter".to_owned());
        let buffer =
            self.buffer.as_ref().filter(|_| lora.bytes().len() <= self.slots.bytes_each).ok_or_else(no_room)?;
        let slots = self.holders.iter_mut().enumerate();
        let (slot, holder) = slots.min_by_key(|(_, (id, used))| (*id != lora.id, *used)).ok_or_else(no_room)?;
        if holder.0 != lora.id {
            channel.write(buffer, slot * self.slots.bytes_each, lora.bytes())?;
        }
        self.uses += 1;
        *holder = (lora.id, self.uses);
        Ok((slot * self.slots.bytes_each / size_of::<u32>()) as u32)
    }
}
