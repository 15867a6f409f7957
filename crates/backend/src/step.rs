//! A loaded model, as the engine sees it: a batch goes in, and each row's output comes back.

use crate::{BackendError, Batch, LoraSlots, RowOutput, ThreadPool};

/// Receives what a row asked for: `(segment, position, output)`. At each layer, a segment's rows arrive in order.
pub type Sink<'a> = dyn FnMut(usize, usize, RowOutput) + 'a;

/// A sink that several threads call at once: `(thread, segment, position, output)`. At each layer, a segment's hidden
/// states arrive in order, and its logits in any order.
pub type ParallelSink<'a> = dyn Fn(usize, usize, usize, RowOutput) + Sync + 'a;

pub trait Backend: Send {
    /// Makes the batch's copies, runs every row as far as the deepest layer that any segment reads, stores its K and V
    /// in its segment's blocks, and hands the wanted outputs to `sink`.
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> Result<(), BackendError>;

    /// As `step`, but a backend with a thread pool calls `sink` on that pool.
    fn step_in_parallel(&mut self, batch: &Batch, sink: &ParallelSink) -> Result<(), BackendError> {
        self.step(batch, &mut |segment, position, output| sink(0, segment, position, output))
    }

    fn thread_pool(&self) -> Option<ThreadPool> {
        None
    }

    /// Whether rows may want a [`crate::DeviceSample`] in place of their logits.
    fn samples_on_device(&self) -> bool {
        false
    }

    /// Makes room for the adapters of one step, on a device that cannot read them where they are.
    fn reserve_loras(&mut self, _slots: LoraSlots) -> Result<(), BackendError> {
        Ok(())
    }
}
