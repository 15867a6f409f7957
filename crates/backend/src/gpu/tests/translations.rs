//! Every kernel in the languages of Metal and Direct3D 12, and through Direct3D 12's default compiler, FXC.

use std::collections::BTreeMap;
use std::ffi::CString;

use checkpoint::Architecture;
use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use windows::Win32::Graphics::Direct3D::Fxc::{D3DCOMPILE_ENABLE_STRICTNESS, D3DCompile};
use windows::core::{PCSTR, s};

use crate::Precision;
use crate::gpu::pipelines::{Tiling, source};
use crate::gpu::program::{Kernel, Product};

/// Each distinct kernel's name and module, for GPT-2's sizes.
fn modules() -> impl Iterator<Item = (String, naga::Module, ModuleInfo)> {
    let tiny = testing::checkpoint("plain").architecture;
    let model = Architecture { width: 768, heads: 12, vocab: 50257, ..tiny };
    let products = [Product::Qkv, Product::Residual, Product::Mlp, Product::Logits].map(Kernel::Product);
    let loras = [false, true].map(|normalises| Kernel::Lora { normalises });
    let others = [Kernel::Stamp, Kernel::Embed, Kernel::Attention, Kernel::LastNorm, Kernel::Sample];
    let mut names = BTreeMap::new();
    for kernel in products.into_iter().chain(loras).chain(others) {
        for precision in [Precision::F32, Precision::F16, Precision::Int8] {
            for tiling in Tiling::ALL {
                names.insert(source(&model, precision, kernel, tiling), format!("{kernel:?}, {precision}, {tiling:?}"));
            }
        }
    }
    names.into_iter().map(|(source, name)| {
        let module = naga::front::wgsl::parse_str(&source).unwrap();
        let info = Validator::new(ValidationFlags::all(), Capabilities::default()).validate(&module).unwrap();
        (name, module, info)
    })
}

#[test]
fn every_kernel_translates_to_metal() {
    let options = msl::Options { lang_version: (2, 1), force_loop_bounding: false, ..Default::default() };
    for (name, module, info) in modules() {
        let (text, translation) = msl::write_string(&module, &info, &options, &Default::default()).expect(&name);
        assert!(text.contains("kernel void") && translation.entry_point_names[0].is_ok(), "{name}");
    }
}

#[test]
fn fxc_compiles_every_kernel() {
    let options = hlsl::Options {
        shader_model: hlsl::ShaderModel::V5_1,
        force_loop_bounding: false,
        zero_initialize_workgroup_memory: false,
        ..Default::default()
    };
    let mut refusals = Vec::new();
    for (name, module, info) in modules() {
        let (mut text, pipeline) = (String::new(), hlsl::PipelineOptions::default());
        let written = hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None).expect(&name);
        refusals.extend(
            fxc_refusal(&text, written.entry_point_names[0].as_ref().unwrap()).map(|why| format!("{name}: {why}")),
        );
    }
    assert!(refusals.is_empty(), "{}", refusals.join("\n"));
}

/// Compiles as wgpu does.
#[allow(unsafe_code)]
fn fxc_refusal(text: &str, entry_point: &str) -> Option<String> {
    let (entry_point, mut code, mut messages) = (CString::new(entry_point).unwrap(), None, None);
    // SAFETY: the pointers outlive the call, and the messages are text that ends with a zero.
    unsafe {
        let (start, entry, flags) =
            (text.as_ptr().cast(), PCSTR(entry_point.as_ptr().cast()), D3DCOMPILE_ENABLE_STRICTNESS);
        D3DCompile(start, text.len(), None, None, None, entry, s!("cs_5_1"), flags, 0, &mut code, Some(&mut messages))
            .err()?;
        Some(messages.map_or_else(String::new, |blob| PCSTR(blob.GetBufferPointer().cast()).to_string().unwrap()))
    }
}
