//! Lists the machine's GPU adapters.

use std::sync::LazyLock;

use crate::{AdapterInfo, AdapterKind, BackendError};

/// Offsets in kernels are 32 bits, and some drivers take them as signed.
const MAX_BINDING_BYTES: u64 = (1 << 31) - 256;
/// Refuse allocations beyond the system's GPU memory budget, if wgpu knows it. A driver would swap or fail later.
const BUDGET_PERCENT: u8 = 100;

/// Drivers are loaded on first use and never unloaded, because some crash when they are.
static ADAPTERS: LazyLock<Vec<wgpu::Adapter>> = LazyLock::new(|| {
    let mut adapters = enumerate(Some(BUDGET_PERCENT));
    if adapters.iter().any(outgrows_its_budget) {
        let unchecked = enumerate(None).into_iter().filter(outgrows_its_budget);
        adapters.retain(|adapter| !outgrows_its_budget(adapter));
        adapters.extend(unchecked);
    }
    // Windows lists a GPU under both Vulkan and Direct3D 12. Vulkan goes first, as it compiles kernels faster.
    adapters.sort_by_cached_key(|adapter| {
        let info = adapter.get_info();
        (kind(info.device_type), info.backend == wgpu::Backend::Dx12, info.device_pci_bus_id)
    });
    adapters
});

fn enumerate(budget_percent: Option<u8>) -> Vec<wgpu::Adapter> {
    let mut settings = wgpu::InstanceDescriptor::new_without_display_handle();
    settings.flags = wgpu::InstanceFlags::empty();
    settings.memory_budget_thresholds.for_resource_creation = budget_percent;
    let settings = settings.with_env();
    let backends = settings.backends;
    pollster::block_on(wgpu::Instance::new(settings).enumerate_adapters(backends))
}

/// On Vulkan, wgpu's budget is that of the device's own heap, which may be 256 MB on an integrated GPU. Such a GPU also
/// uses the machine's memory, and the plan counts its buffers there.
fn outgrows_its_budget(adapter: &wgpu::Adapter) -> bool {
    let info = adapter.get_info();
    (info.device_type, info.backend) == (wgpu::DeviceType::IntegratedGpu, wgpu::Backend::Vulkan)
}

/// Whether two adapters are one GPU through two APIs. Not every driver says where on the bus its GPU is.
fn are_twins(first: &wgpu::AdapterInfo, second: &wgpu::AdapterInfo) -> bool {
    let places = [&first.device_pci_bus_id, &second.device_pci_bus_id];
    first.backend != second.backend
        && (first.vendor, first.device) == (second.vendor, second.device)
        && (places[0] == places[1] || places.iter().any(|place| place.is_empty()))
}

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

    pub(crate) fn through_next_api(&self) -> Option<Self> {
        let (info, all) = (self.inner.get_info(), Self::all().ok()?);
        all.into_iter().skip_while(|other| other != self).find(|other| are_twins(&info, &other.inner.get_info()))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_card_through_another_api_is_tried_next() {
        let card = |backend, device, place: &str| wgpu::AdapterInfo {
            backend,
            device,
            device_pci_bus_id: place.to_owned(),
            ..Adapter::for_tests(0).inner.get_info()
        };
        let (vulkan, direct3d) = (wgpu::Backend::Vulkan, wgpu::Backend::Dx12);
        let first = card(vulkan, 7, "0000:01:00.0");
        let twins = [card(direct3d, 7, "0000:01:00.0"), card(direct3d, 7, "")];
        let others = [first.clone(), card(direct3d, 7, "0000:02:00.0"), card(direct3d, 8, "")];
        assert!(twins.iter().all(|twin| are_twins(&first, twin)));
        assert!(!others.iter().any(|other| are_twins(&first, other)));
    }
}
