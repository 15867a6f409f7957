//! What is known of a GPU in any build, with or without the `gpu` feature.

use std::fmt;

use crate::{Footprint, KvLayout};

/// For the graphics driver's code, compiler and command buffers. Mesa's software driver needs about half of it.
const DRIVER_BYTES: usize = 256 << 20;
/// What the driver holds beside that for each model's compiled kernels. Mesa's needs about two thirds of it.
const DRIVER_BYTES_PER_MODEL: usize = 64 << 20;

/// In order of preference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdapterKind {
    Discrete,
    Integrated,
    Virtual,
    Unknown,
    Software,
}

impl fmt::Display for AdapterKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

pub struct AdapterInfo {
    pub name: String,
    pub kind: AdapterKind,
    /// Vulkan, Metal or Direct3D 12.
    pub api: String,
    pub driver: String,
    /// The most that a kernel can see of one buffer.
    pub binding_bytes: usize,
}

/// What the GPU backend allocates.
#[derive(Debug, Clone, Copy)]
pub struct GpuFootprint {
    pub weight_bytes: usize,
    /// With the allocator's slack.
    pub scratch_bytes: usize,
    pub kv: KvLayout,
    /// The limit for one plane of the KV pool, and for a model's adapters together.
    pub binding_bytes: usize,
    /// The name of a buffer that cannot be split, and does not fit in one.
    pub oversized: Option<&'static str>,
    /// The part of the scratch that this process maps.
    pub(crate) mapped_bytes: usize,
    /// What the process holds beside any buffer, the driver's own memory aside.
    pub(crate) host_bytes: usize,
}

impl GpuFootprint {
    /// The buffers of an adapter with no memory of its own count toward the process's limit too.
    pub(crate) fn on_host(self, kind: AdapterKind) -> Footprint {
        let (own, shared_bytes) = (DRIVER_BYTES_PER_MODEL + self.host_bytes, DRIVER_BYTES);
        let (weight_bytes, scratch_bytes, kv) = match kind {
            AdapterKind::Discrete => (0, self.mapped_bytes, KvLayout::default()),
            _ => (self.weight_bytes, self.scratch_bytes, self.kv),
        };
        Footprint { weight_bytes, scratch_bytes: own + scratch_bytes, shared_bytes, kv }
    }
}

/// As wgpu counts it, so it includes what that library allocates for itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GpuUsage {
    pub buffers: usize,
    /// Metal reports neither of these.
    pub buffer_bytes: Option<usize>,
    pub reserved_bytes: Option<usize>,
    /// Since the start.
    pub steps: u64,
    pub read_bytes: u64,
}

pub type GpuGauge = Box<dyn Fn() -> GpuUsage + Send + Sync>;
