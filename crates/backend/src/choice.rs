//! Where a model runs, and at what precision.

use std::str::FromStr;

use checkpoint::Architecture;

use crate::{Adapter, AdapterKind, BackendError, Capacity, Footprint, GpuFootprint, Precision, candle, cpu};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Cpu,
    /// The adapter's index, if one was named.
    Gpu(Option<usize>),
}

impl FromStr for Device {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.trim().to_lowercase() {
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu(None)),
            other => match other.strip_prefix("gpu:").map(str::parse) {
                Some(Ok(index)) => Ok(Self::Gpu(Some(index))),
                _ => Err("expected cpu, gpu, or gpu:N with a number from `gpt2-server devices`"),
            },
        }
    }
}

pub const NO_ADAPTER: &str = cfg_select! {
    windows => "no GPU adapter was found. Install the card's driver from its maker, for Vulkan or Direct3D 12",
    target_os = "macos" => "no GPU adapter was found. Metal needs a Mac's own GPU, which a virtual machine may lack",
    _ => "no GPU adapter was found. Install the card's Vulkan driver and libvulkan1; a container also needs the \
          device passed in",
};

impl Device {
    /// Choosing the CPU never touches a graphics driver.
    pub fn backend(self, precision: Precision) -> Result<BackendChoice, BackendError> {
        let Self::Gpu(index) = self else { return Ok(BackendChoice::Native(precision)) };
        let adapters = Adapter::all()?;
        let adapter = *adapters.get(index.unwrap_or(0)).ok_or_else(|| {
            BackendError::Gpu(match adapters.len().checked_sub(1) {
                None => format!("{NO_ADAPTER}. To do without, use --device cpu"),
                Some(last) => format!("there is no such GPU; the last that `gpt2-server devices` lists is gpu:{last}"),
            })
        })?;
        let info = adapter.info();
        if info.kind == AdapterKind::Software {
            tracing::warn!("{} is a software adapter, not a GPU; --device cpu is far faster", info.name);
        }
        Ok(BackendChoice::Gpu(precision.on_gpu(), adapter))
    }
}

/// Which backend runs the model, and at what precision.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackendChoice {
    Native(Precision),
    Gpu(Precision, Adapter),
    /// The readable reference, always in f32.
    Candle,
}

impl BackendChoice {
    pub fn precision(self) -> Precision {
        match self {
            Self::Native(precision) | Self::Gpu(precision, _) => precision,
            Self::Candle => Precision::F32,
        }
    }

    pub fn footprint(self, architecture: &Architecture, capacity: Capacity) -> Footprint {
        match self {
            Self::Native(precision) => cpu::footprint(precision, architecture, capacity),
            Self::Gpu(precision, adapter) => {
                adapter.footprint(precision, architecture, capacity).on_host(adapter.info().kind)
            }
            Self::Candle => candle::footprint(architecture, capacity),
        }
    }

    pub fn gpu_footprint(self, architecture: &Architecture, capacity: Capacity) -> Option<GpuFootprint> {
        let Self::Gpu(precision, adapter) = self else { return None };
        Some(adapter.footprint(precision, architecture, capacity))
    }

    /// Whether it is a GPU whose buffers count toward the process's own limit.
    pub fn is_gpu_in_host_memory(self) -> bool {
        matches!(self, Self::Gpu(_, adapter) if adapter.info().kind != AdapterKind::Discrete)
    }

    /// The same device at another precision. For candle, that is the native backend.
    pub fn at(self, precision: Precision) -> Self {
        if let Self::Gpu(_, adapter) = self { Self::Gpu(precision.on_gpu(), adapter) } else { Self::Native(precision) }
    }

    /// The same GPU through an API that is listed later, which may give it more memory.
    pub fn through_next_api(self) -> Option<Self> {
        let Self::Gpu(precision, adapter) = self else { return None };
        adapter.through_next_api().map(|next| Self::Gpu(precision, next))
    }

    /// The instruction set, or the GPU and its API.
    pub fn arithmetic(self) -> String {
        match self {
            Self::Native(_) => cpu::Isa::best().name().to_owned(),
            Self::Gpu(_, adapter) => format!("{} through {}", adapter.info().name, adapter.info().api),
            Self::Candle => "candle".to_owned(),
        }
    }
}

impl std::fmt::Display for BackendChoice {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} on {}", self.precision(), self.arithmetic())
    }
}
