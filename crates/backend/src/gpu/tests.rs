//! Tests specific to the GPU backend. `backend/tests.rs` has those that it shares with the CPU.

mod overflow;
#[cfg(windows)]
mod translations;

use std::collections::HashMap;

use candle_core::Tensor;
use checkpoint::{Activation, Architecture, CONFIG, Checkpoint, config_json};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tempfile::TempDir;

use super::Adapter;
use super::layout::GROUP;
use super::model::GpuBackend;
use super::pipelines::Tiling;
use crate::tests::{BLOCKS, PRECISIONS, Target, bits, capacity, native, run, sample};
use crate::{Backend, BackendChoice, Batch, Precision, Want, cpu};

fn load(name: &str, precision: Precision, binding_bytes: usize) -> GpuBackend {
    let (adapter, checkpoint) = (Adapter::for_tests(binding_bytes), &mut testing::checkpoint(name));
    adapter.load(precision, checkpoint, capacity(1), BLOCKS, &sample(name)).unwrap()
}

fn gpu(precision: Precision) -> BackendChoice {
    BackendChoice::Gpu(precision, Adapter::for_tests(usize::MAX))
}

/// The outputs for a text, cut into these chunks.
fn outputs(choice: BackendChoice, checkpoint: &mut Checkpoint, ids: &[u32], chunks: &[usize], want: Want) -> Vec<f32> {
    run(&mut *choice.load(checkpoint, capacity(1), BLOCKS, ids).unwrap(), &[ids], chunks, want).concat()
}

fn on_cpu_and_gpu() -> [BackendChoice; 2] {
    [BackendChoice::Native(Precision::F32), gpu(Precision::F32)]
}

/// Each tensor's elements, by its name.
type Weights = HashMap<String, Vec<f32>>;

fn random_weights(model: &Architecture) -> Weights {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut values = |count: usize| (0..count).map(|_| random.random_range(-0.2..0.2)).collect();
    model.tensors().into_iter().map(|(name, shape)| (name, values(shape.iter().product()))).collect()
}

fn saved(model: &Architecture, mut weights: Weights) -> (TempDir, Checkpoint) {
    let folder = tempfile::tempdir().unwrap();
    let tensor = |(name, shape): (String, Vec<usize>)| {
        let values = weights.remove(&name).unwrap();
        (name, Tensor::from_vec(values, shape, &candle_core::Device::Cpu).unwrap())
    };
    let tensors: HashMap<_, _> = model.tensors().into_iter().map(tensor).collect();
    candle_core::safetensors::save(&tensors, folder.path().join("model.safetensors")).unwrap();
    std::fs::write(folder.path().join(CONFIG), config_json(model, 0.into(), 0.into()).to_string()).unwrap();
    let checkpoint = testing::open(folder.path()).unwrap();
    (folder, checkpoint)
}

/// The largest difference between two outputs, which must be finite, of one length and not empty.
#[track_caller]
fn distance(first: &[f32], second: &[f32]) -> f32 {
    assert_eq!(first.len(), second.len());
    assert!(first.iter().chain(second).all(|value| value.is_finite()));
    first.iter().zip(second).map(|(first, second)| (first - second).abs()).reduce(f32::max).expect("no output")
}

#[test]
fn matrices_split_over_many_bindings_give_the_same_bits() {
    for (name, precision) in ["odd", "wide", "plain"].into_iter().zip(PRECISIONS) {
        let ids = testing::expected(name).ids;
        let [whole, split] = [usize::MAX, 8192].map(|binding_bytes| load(name, precision, binding_bytes));
        assert!(split.channel.gpu.gauge()().buffers > whole.channel.gpu.gauge()().buffers + 8);
        let [whole, split] = [whole, split].map(|mut model| bits(run(&mut model, &[&ids], &[70, 3], Want::Logits)));
        assert!(!whole.is_empty() && whole == split, "{name} at {precision}");
    }
}

/// If the tilings differed, the repeatability tests would exercise only one. A real driver may round differently.
#[test]
fn the_software_device_rounds_every_tiling_alike() {
    let is_software = Adapter::for_tests(usize::MAX).info().kind == crate::AdapterKind::Software;
    for precision in PRECISIONS {
        assert!(load("odd", precision, usize::MAX).only_tiling.is_none() || !is_software);
    }
}

/// A real GPU can run many rows with the `FewRows` tiling, which is never chosen on the software device.
#[test]
fn each_tiling_can_run_any_number_of_rows() {
    let (mut model, ids) = (load("odd", Precision::Int8, usize::MAX), testing::expected("odd").ids);
    let [few, tiles] = [Tiling::FewRows, Tiling::Tiles].map(|tiling| {
        model.only_tiling = Some(tiling);
        run(&mut model, &[&ids], &[67, 1, 2], Want::Logits).concat()
    });
    assert!(distance(&few, &tiles) < 0.01);
}

/// Covers sums that take `matvec` several rounds, and heads that give each attention thread several quads.
#[test]
fn a_wide_model_is_the_cpus() {
    let model = Architecture { mlp_width: 2200, ..Architecture::standard(70, 16, 136, 1, 1) };
    let ((_folder, checkpoint), ids) = (&mut saved(&model, random_weights(&model)), Vec::from_iter(1..12));
    let [expected, got] = on_cpu_and_gpu().map(|choice| outputs(choice, checkpoint, &ids, &[1, 9, 1], Want::Logits));
    assert!(distance(&expected, &got) < 1e-4);
}

/// Weights this large saturate attention, which magnifies their rounding, and the CPU rounds to other values because
/// its scales are bf16. With weights that int8 holds exactly, what is left is the kernels' own error.
#[test]
fn one_wide_head_at_int8_strays_only_by_the_rounding_of_its_weights() {
    let model = Architecture { mlp_width: 64, tied_head: false, ..Architecture::standard(70, 16, 1030, 2, 1) };
    let ids = Vec::from_iter(1..12);
    let [rounded, exact] = [false, true].map(|is_exact| {
        let mut weights = random_weights(&model);
        for (name, shape) in model.tensors() {
            for (index, weight) in weights.get_mut(&name).unwrap().iter_mut().enumerate() {
                *weight *= 4.9;
                if let (true, &[_, columns]) = (is_exact, &shape[..]) {
                    // Each group of inputs gets one weight of 127 / 128, which makes its scale a power of two.
                    let input = if name.starts_with("h.") { index / columns } else { index % columns };
                    let steps = if input % GROUP == 0 { 127_f32.copysign(*weight) } else { (*weight * 128.0).round() };
                    *weight = steps / 128.0;
                }
            }
        }
        let (_folder, checkpoint) = &mut saved(&model, weights);
        let [expected, on_cpu, on_gpu] =
            [BackendChoice::Candle, BackendChoice::Native(Precision::Int8), gpu(Precision::Int8)]
                .map(|choice| outputs(choice, checkpoint, &ids, &[1, 9, 1], Want::Hidden));
        [distance(&on_cpu, &expected), distance(&on_gpu, &expected)]
    });
    assert!(exact[0].max(exact[1]) < rounded[0].min(rounded[1]) / 50.0, "{exact:?} against {rounded:?}");
}

#[test]
fn every_activation_is_the_cpus() {
    let ids = testing::expected("plain").ids;
    for activation in [Activation::QuickGelu, Activation::Silu] {
        let mut checkpoint = testing::checkpoint("plain");
        checkpoint.architecture.activation = activation;
        let [expected, got] =
            on_cpu_and_gpu().map(|choice| outputs(choice, &mut checkpoint, &ids, &[50], Want::Hidden));
        assert!(distance(&expected, &got) < 1e-4, "{activation:?}");
    }
}

#[test]
fn attention_runs_over_more_than_one_tile() {
    let ids: Vec<u32> = (0..256).map(|index| index * 7 % 384).collect();
    let [expected, got] = [Target::Cpu(cpu::Isa::best()), Target::Gpu]
        .map(|target| run(&mut *native("plain", Precision::F32, target, 1), &[&ids], &[150], Want::Logits).concat());
    assert!(distance(&expected, &got) < 5e-4);
}

fn failure_after(harm: fn(&mut GpuBackend)) -> String {
    let (mut model, mut batch) = (load("wide", Precision::F16, usize::MAX), Batch::new(1, 1, 16));
    batch.push(0, &[0], [(1, Want::Logits)]);
    harm(&mut model);
    model.step(&batch, &mut |_, _, _| panic!("a failed step gave logits")).unwrap_err().to_string()
}

#[test]
fn a_lost_device_fails_the_next_step() {
    let error = failure_after(|model| model.channel.gpu.device.destroy());
    assert!(error.contains("lost"), "{error}");
}

#[test]
fn a_pass_that_never_ran_fails_its_step() {
    assert!(failure_after(|model| model.receipt += 1).contains("did not finish"));
}
