//! Lists the machine's GPU adapters.

use std::sync::LazyLock;

use crate::{AdapterInfo, AdapterKind, BackendError};

/// Offsets in kernels are 32 bits, and some drivers take them as signed.
const MAX_BINDING_BYTES: u64 = (1 << 31) - 256;
/// Refuse allocations beyond the system's GPU memory budget, if wgpu knows it. A driver would swap or fail later.
const BUDGET_PERCENT: u8 = 100;

/// Drivers are loaded on first use and never unloaded, because some crash when they are.
static ADAPTERS: LazyLock<Vec<wgpu::Adapter>> = LazyLock::new(|| {
    let mut settings = wgpu::InstanceDescriptor::new_without_display_handle();
    settings.flags = wgpu::InstanceFlags::empty();
    settings.memory_budget_thresholds.for_resource_creation = Some(BUDGET_PERCENT);
    let settings = settings.with_env();
    let backends = settings.backends;
    let mut adapters = pollster::block_on(wgpu::Instance::new(settings).enumerate_adapters(backends));
    // Windows lists a GPU under both Vulkan and Direct3D 12. Vulkan goes first, as it compiles kernels faster.
    adapters.sort_by_cached_key(|adapter| {
        let info = adapter.get_info();
        (kind(info.device_type), info.backend == wgpu::Backend::Dx12, info.device_pci_bus_id)
    });
    adapters
});

fn kind(device_type: wgpu::DeviceType) -> AdapterKind {
    match device_type {
        wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
        wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
        wgpu::DeviceType::VirtualGpu => AdapterKind::Virtual,
        wgpu::DeviceType::Other => AdapterKind::Unknown,
        wgpu::DeviceType::Cpu => AdapterKind::Software,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Adapter {
    pub(super) inner: &'static wgpu::Adapter,
    pub(super) binding_bytes: usize,
}

impl Adapter {
    /// Lists the adapters in order of preference.
    pub fn all() -> Result<Vec<Self>, BackendError> {
        let describe = |inner: &'static wgpu::Adapter| {
            let limits = inner.limits();
            let binding_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
            Self { inner, binding_bytes: binding_bytes.min(MAX_BINDING_BYTES) as usize }
        };
        Ok(ADAPTERS.iter().map(describe).collect())
    }

    /// Returns the first adapter. A small `binding_bytes` makes it split even a tiny model's matrices.
    #[cfg(test)]
    pub fn for_tests(binding_bytes: usize) -> Self {
        let first = *Self::all().unwrap().first().expect("the GPU tests need an adapter; install mesa-vulkan-drivers");
        Self { binding_bytes: binding_bytes.min(first.binding_bytes), ..first }
    }

    pub fn info(&self) -> AdapterInfo {
        let info = self.inner.get_info();
        AdapterInfo {
            name: info.name,
            kind: kind(info.device_type),
            api: info.backend.to_string(),
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            binding_bytes: self.binding_bytes,
        }
    }
}
