//! The number formats in which a model can run.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Precision {
    F32,
    F16,
    Int12,
    Int8,
    W8a8,
}

impl Precision {
    /// The most exact first.
    pub const ALL: [Self; 5] = [Self::F32, Self::F16, Self::Int12, Self::Int8, Self::W8a8];

    pub fn description(self) -> &'static str {
        match self {
            Self::F32 => "Weights and KV cache in f32",
            Self::F16 => "Weights and KV cache in f16, arithmetic in f32",
            Self::Int12 => "Weights in 12 bits, KV cache in f16, activations in int16. On a GPU it means f16",
            Self::Int8 => "Weights in int8, KV cache in f16, activations in int16 on a CPU and f32 on a GPU",
            Self::W8a8 => {
                "As int8, with activations in int8 too: faster on a CPU with VNNI or sdot. On a GPU it means int8"
            }
        }
    }

    /// The largest weight that stays finite when it is stored.
    pub(crate) fn largest_weight(self) -> f32 {
        if self == Self::F16 { half::f16::MAX.to_f32() } else { f32::MAX }
    }

    /// A GPU's activations are always f32.
    pub(crate) fn on_gpu(self) -> Self {
        match self {
            Self::Int12 => Self::F16,
            Self::W8a8 => Self::Int8,
            _ => self,
        }
    }
}

impl std::fmt::Display for Precision {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Int12 => "int12",
            Self::Int8 => "int8",
            Self::W8a8 => "w8a8",
        })
    }
}
