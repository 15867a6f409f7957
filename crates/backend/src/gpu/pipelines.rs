//! Assembles each kernel from its WGSL files, with the model's sizes as constants, and compiles it.

use std::collections::HashMap;
use std::fmt::Write;

use checkpoint::Architecture;

use super::layout::{GROUP, STRIP, padded};
use super::program::{Kernel, Product};
use super::table;
use crate::{AdapterKind, BLOCK_TOKENS, DeviceSample, Edit, MAX_EDITS, Precision, Query};

macro_rules! wgsl {
    ($name:literal) => {
        include_str!(concat!("shaders/", $name, ".wgsl"))
    };
}

/// How a matrix product is split among workgroups. All three tilings sum in the same order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tiling {
    OneRow,
    FewRows,
    Tiles,
}

impl Tiling {
    pub const ALL: [Self; 3] = [Self::OneRow, Self::FewRows, Self::Tiles];

    /// Picks a tiling for a product's size. `Tiles` does the least work, but too few tiles leave most of a GPU idle.
    pub fn choose(rows: u32, outputs: u32, adapter: AdapterKind) -> Self {
        let (tile_outputs, tile_rows) = Self::Tiles.shape();
        let enough_tiles = match adapter {
            AdapterKind::Discrete => 64,
            AdapterKind::Software => 1,
            _ => 16,
        };
        match rows {
            1 => Self::OneRow,
            9.. if outputs / tile_outputs * rows.div_ceil(tile_rows) >= enough_tiles => Self::Tiles,
            _ => Self::FewRows,
        }
    }

    /// The number of outputs and rows that one workgroup computes.
    pub fn shape(self) -> (u32, u32) {
        match self {
            Self::OneRow => (STRIP as u32, 1),
            Self::FewRows => (STRIP as u32, 4),
            Self::Tiles => (GROUP as u32, 32),
        }
    }
}

fn constants(model: &Architecture) -> String {
    let mut source = format!("const NORM_EPSILON = {:e}f;\n", model.norm_epsilon);
    for (name, value) in [
        ("WIDTH", model.width),
        ("WIDTH_QUADS", padded(model.width) / 4),
        ("HEADS", model.heads),
        ("HEAD_SIZE", model.head_size()),
        ("HEAD_QUADS", model.head_size().div_ceil(4)),
        ("VOCAB", model.vocab),
        ("BLOCK_TOKENS", BLOCK_TOKENS),
        ("HEAD_ROWS_AT", table::HEAD_ROWS_AT),
        ("WANTED_AT", table::WANTED_AT),
        ("STEP_AT", table::STEP_AT),
        ("PAGE_QUADS_AT", table::PAGE_QUADS_AT),
        ("ADAPTED_AT", table::ADAPTED_AT),
        ("HEADER_WORDS", table::HEADER_WORDS),
        ("ROW_WORDS", table::ROW_WORDS),
        ("QUERY_WORDS", size_of::<Query>() / 4),
        ("EDIT_WORDS", size_of::<Edit>() / 4),
        ("SAMPLE_WORDS", size_of::<DeviceSample>() / 4),
        ("MAX_EDITS", MAX_EDITS),
        ("NONE", Query::NONE as usize),
    ] {
        writeln!(source, "const {name} = {value}u;").expect("writing to a string cannot fail");
    }
    source
}

pub fn source(model: &Architecture, precision: Precision, kernel: Kernel, tiling: Tiling) -> String {
    let (weights, kv) = match precision {
        Precision::F32 => (wgsl!("weights_f32"), wgsl!("kv_f32")),
        Precision::F16 | Precision::Int12 => (wgsl!("weights_f16"), wgsl!("kv_f16")),
        Precision::Int8 | Precision::W8a8 => (wgsl!("weights_int8"), wgsl!("kv_f16")),
    };
    let activate = format!("fn activate(x: vec4<f32>) -> vec4<f32> {{ return {}(x); }}", model.activation.name());
    let rows = format!("const ROWS = {}u;", tiling.shape().1);
    let files = match kernel {
        Kernel::Stamp => vec![wgsl!("stamp")],
        Kernel::Embed => vec![wgsl!("weights"), weights, wgsl!("embed")],
        Kernel::Attention => vec![kv, wgsl!("attention")],
        Kernel::LastNorm => vec![wgsl!("input_norm"), wgsl!("last_norm")],
        Kernel::Sample => vec![wgsl!("sample")],
        Kernel::Lora { normalises: true } => vec![wgsl!("input_norm"), wgsl!("lora")],
        Kernel::Lora { normalises: false } => vec![wgsl!("input_plain"), wgsl!("lora")],
        Kernel::Product(product) => {
            let ends: &[&str] = match product {
                Product::Qkv => &[wgsl!("input_norm"), kv, wgsl!("finish_qkv")],
                Product::Residual => &[wgsl!("input_plain"), wgsl!("finish_residual")],
                Product::Mlp => &[wgsl!("input_norm"), &activate, wgsl!("finish_activation")],
                Product::Logits => &[wgsl!("input_plain"), wgsl!("finish_logits")],
            };
            let middle = if tiling == Tiling::Tiles { wgsl!("matmul") } else { wgsl!("matvec") };
            [&[&*rows, wgsl!("weights"), weights, middle], ends].concat()
        }
    };
    [&constants(model), wgsl!("common"), &files.join("\n")].concat()
}

pub struct Pipelines {
    /// Every kernel has the same eight bindings, so one bind group serves each tiling.
    pub bindings: wgpu::BindGroupLayout,
    compiled: HashMap<(Kernel, Tiling), wgpu::ComputePipeline>,
}

/// The key of a compiled pipeline. Only matrix products have more than one tiling.
fn key(kernel: Kernel, tiling: Tiling) -> (Kernel, Tiling) {
    (kernel, if matches!(kernel, Kernel::Product(_)) { tiling } else { Tiling::OneRow })
}

impl Pipelines {
    pub fn new(
        device: &wgpu::Device,
        model: &Architecture,
        precision: Precision,
        kernels: impl Iterator<Item = Kernel>,
    ) -> Self {
        let entries = Vec::from_iter((0..8).map(|binding| {
            let storage = wgpu::BufferBindingType::Storage { read_only: !matches!(binding, 5 | 6) };
            let ty = if binding == 0 { wgpu::BufferBindingType::Uniform } else { storage };
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
        }));
        let bindings =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&bindings)],
            ..Default::default()
        });
        let mut compiled = HashMap::new();
        for (kernel, tiling) in kernels.flat_map(|kernel| Tiling::ALL.map(|tiling| key(kernel, tiling))) {
            compiled.entry((kernel, tiling)).or_insert_with(|| {
                compile(device, &layout, &format!("{kernel:?}"), &source(model, precision, kernel, tiling))
            });
        }
        Self { bindings, compiled }
    }

    pub fn get(&self, kernel: Kernel, tiling: Tiling) -> &wgpu::ComputePipeline {
        &self.compiled[&key(kernel, tiling)]
    }
}

#[allow(unsafe_code)]
fn compile(device: &wgpu::Device, layout: &wgpu::PipelineLayout, label: &str, source: &str) -> wgpu::ComputePipeline {
    let module = wgpu::ShaderModuleDescriptor { label: Some(label), source: wgpu::ShaderSource::Wgsl(source.into()) };
    // wgpu's loop bounding adds a counter that stops drivers from unrolling loops and keeping sums in registers.
    let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    // SAFETY: every loop in the kernels counts toward a bound that does not change while it runs.
    let module = unsafe { device.create_shader_module_trusted(module, checks) };
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(label),
        layout: Some(layout),
        module: &module,
        entry_point: None,
        // No result depends on workgroup memory that was not written first.
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            constants: &[],
        },
        cache: None,
    })
}
