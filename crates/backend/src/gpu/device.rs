//! An open device, its error state, and the staging buffers for all uploads and downloads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::FairMutex;

use super::Adapter;
use crate::{BackendError, GpuGauge, GpuUsage};

/// The smallest allocation that wgpu takes from the driver. A larger buffer gets one of exactly its own size.
pub const MIN_ALLOCATION_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Shared {
    /// The first error. wgpu reports errors through callbacks, and panics if none is set.
    fault: OnceLock<String>,
    steps: AtomicU64,
    read_bytes: AtomicU64,
    /// Held from a submission to the end of its wait. Another thread's wait could otherwise take over its callbacks.
    turn: FairMutex<()>,
}

#[derive(Clone)]
pub struct Gpu {
    pub device: wgpu::Device,
    queue: wgpu::Queue,
    shared: Arc<Shared>,
}

fn one_line(error: &wgpu::Error) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Gpu {
    pub fn open(adapter: &Adapter) -> Result<Self, BackendError> {
        let block = MIN_ALLOCATION_BYTES as u64;
        let request = adapter.inner.request_device(&wgpu::DeviceDescriptor {
            required_limits: adapter.inner.limits(),
            memory_hints: wgpu::MemoryHints::Manual { suballocated_device_memory_block_size: block..block },
            ..Default::default()
        });
        let (device, queue) = pollster::block_on(request)
            .map_err(|error| BackendError::Gpu(format!("{} cannot be opened: {error}", adapter.info().name)))?;
        let shared = Arc::<Shared>::default();
        let (errors, losses) = (Arc::clone(&shared), Arc::clone(&shared));
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            errors.fault.get_or_init(|| one_line(&error));
        }));
        device.set_device_lost_callback(move |reason, message| {
            losses.fault.get_or_init(|| format!("the device was lost ({reason:?}) {message}").trim_end().to_owned());
        });
        Ok(Self { device, queue, shared })
    }

    /// A refusal is caught here, so that it does not fail the models that are already on the device.
    pub fn allocate(&self, label: &str, bytes: usize, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer, BackendError> {
        let scopes = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::OutOfMemory]
            .map(|filter| self.device.push_error_scope(filter));
        let mapped_at_creation = usage.contains(wgpu::BufferUsages::MAP_WRITE);
        let description = wgpu::BufferDescriptor { label: Some(label), size: bytes as u64, usage, mapped_at_creation };
        let buffer = self.device.create_buffer(&description);
        let errors = Vec::from_iter(scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())));
        if let Some(error) = errors.first() {
            let (name, size, fault) = (self.device.adapter_info().name, bytes.div_ceil(1 << 20), one_line(error));
            return Err(BackendError::GpuRefused(format!(
                "{name} refused {size}MiB for the buffer `{label}` ({fault})"
            )));
        }
        // Touch it now, because a driver may not commit memory until its first use.
        if usage.contains(wgpu::BufferUsages::COPY_DST) {
            let mut commands = self.device.create_command_encoder(&Default::default());
            commands.clear_buffer(&buffer, 0, None);
            self.run(Some(commands), || {})?;
        }
        Ok(buffer)
    }

    /// Submits the commands, calls `then`, and waits until the device has finished.
    fn run(&self, commands: Option<wgpu::CommandEncoder>, then: impl FnOnce()) -> Result<(), BackendError> {
        let _turn = self.shared.turn.lock();
        self.queue.submit(commands.map(wgpu::CommandEncoder::finish));
        then();
        self.device.poll(wgpu::PollType::wait_indefinitely()).map_err(|error| self.failure(error))?;
        self.check()
    }

    /// Gives the memory of dropped buffers back to the driver.
    pub fn flush(&self) -> Result<(), BackendError> {
        self.run(None, || {})
    }

    fn fault(&self) -> Option<&str> {
        self.shared.fault.get().map(String::as_str)
    }

    pub fn check(&self) -> Result<(), BackendError> {
        self.fault().map_or(Ok(()), |fault| Err(self.failure(fault)))
    }

    /// Reports the first recorded error, which is the cause of any later one, or else `symptom`.
    fn failure(&self, symptom: impl std::fmt::Display) -> BackendError {
        // wgpu reports a lost device only while polling.
        let _ = self.device.poll(wgpu::PollType::Poll);
        BackendError::Gpu(format!("the GPU failed: {}", self.shared.fault.get_or_init(|| symptom.to_string())))
    }

    pub fn gauge(&self) -> GpuGauge {
        let Self { device, shared, .. } = self.clone();
        Box::new(move || {
            let counters = device.get_internal_counters().hal;
            GpuUsage {
                buffers: counters.buffers.read() as usize,
                buffer_bytes: Some(counters.buffer_memory.read() as usize).filter(|&bytes| bytes > 0),
                reserved_bytes: device.generate_allocator_report().map(|report| report.total_reserved_bytes as usize),
                steps: shared.steps.load(Relaxed),
                read_bytes: shared.read_bytes.load(Relaxed),
            }
        })
    }
}

/// The next submission's commands and staging buffers. `Queue::write_buffer` would allocate at every call.
pub struct Channel {
    pub gpu: Gpu,
    pub commands: wgpu::CommandEncoder,
    /// This buffer stays mapped between submissions.
    upload: wgpu::Buffer,
    uploaded: u64,
    download: wgpu::Buffer,
    downloaded: u64,
}

impl Channel {
    /// `upload` must be mapped.
    pub fn new(gpu: Gpu, upload: wgpu::Buffer, download: wgpu::Buffer) -> Self {
        let commands = gpu.device.create_command_encoder(&Default::default());
        Self { gpu, commands, upload, uploaded: 0, download, downloaded: 0 }
    }

    /// Queues an upload, submitting whenever the upload buffer fills.
    pub fn write(&mut self, target: &wgpu::Buffer, mut offset: usize, mut bytes: &[u8]) -> Result<(), BackendError> {
        while !bytes.is_empty() {
            if self.uploaded == self.upload.size() {
                self.submit()?;
            }
            let (piece, rest) = bytes.split_at(bytes.len().min((self.upload.size() - self.uploaded) as usize));
            let end = (self.uploaded + piece.len() as u64).next_multiple_of(wgpu::MAP_ALIGNMENT);
            let view = self.upload.get_mapped_range_mut(self.uploaded..end);
            view.map_err(|error| self.gpu.failure(error))?.slice(..piece.len()).copy_from_slice(piece);
            self.commands.copy_buffer_to_buffer(&self.upload, self.uploaded, target, offset as u64, piece.len() as u64);
            (self.uploaded, offset, bytes) = (end, offset + piece.len(), rest);
        }
        Ok(())
    }

    /// Queues a download of these bytes, and returns their offset in the download buffer.
    pub fn fetch(&mut self, source: &wgpu::Buffer, offset: usize, bytes: usize) -> usize {
        let place = self.downloaded;
        self.commands.copy_buffer_to_buffer(source, offset as u64, &self.download, place, bytes as u64);
        self.downloaded += bytes as u64;
        place as usize
    }

    /// Runs the commands, and waits until the staging buffers are mapped.
    pub fn submit(&mut self) -> Result<(), BackendError> {
        self.gpu.check()?;
        let commands =
            std::mem::replace(&mut self.commands, self.gpu.device.create_command_encoder(&Default::default()));
        self.upload.unmap();
        self.uploaded = 0;
        self.gpu.run(Some(commands), || {
            // A failed mapping is reported later, by `get_mapped_range`.
            self.upload.map_async(wgpu::MapMode::Write, .., |_| {});
            if self.downloaded > 0 {
                self.download.map_async(wgpu::MapMode::Read, ..self.downloaded, |_| {});
            }
        })
    }

    /// Submits the commands and passes the downloaded data to `read`.
    pub fn finish_step(&mut self, read: impl FnOnce(&[f32]) -> Result<(), &'static str>) -> Result<(), BackendError> {
        self.submit()?;
        let bytes = std::mem::take(&mut self.downloaded);
        self.gpu.shared.steps.fetch_add(1, Relaxed);
        self.gpu.shared.read_bytes.fetch_add(bytes, Relaxed);
        let view = self.download.get_mapped_range(..bytes).map_err(|error| self.gpu.failure(error))?;
        read(bytemuck::cast_slice(&view)).map_err(|symptom| self.gpu.failure(symptom))?;
        drop(view);
        self.download.unmap();
        Ok(())
    }
}
