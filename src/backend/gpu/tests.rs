//! What only this backend has. `backend/tests.rs` holds it to all that the CPU must do.

use super::Adapter;
use super::model::Model;
use crate::backend::tests::{BLOCKS, PRECISIONS, Target, bits, capacity, native, run, sample};
use crate::backend::{Backend, Batch, Precision, Want, cpu};
use crate::checkpoint::Activation;
use crate::testing;

fn load(name: &str, precision: Precision, binding_bytes: usize) -> Model {
    let (adapter, checkpoint) = (Adapter::for_tests(binding_bytes), &mut testing::checkpoint(name));
    Model::load(&adapter, precision, checkpoint, capacity(1), BLOCKS, &sample(name)).unwrap()
}

#[test]
fn matrices_split_over_many_bindings_give_the_same_bits() {
    for (name, precision) in ["odd", "wide", "plain"].into_iter().zip(PRECISIONS) {
        let ids = testing::expected(name).ids;
        let [whole, split] = [usize::MAX, 8192].map(|binding_bytes| load(name, precision, binding_bytes));
        assert!(split.channel.gpu.gauge()().buffers > whole.channel.gpu.gauge()().buffers + 8);
        let [whole, split] = [whole, split].map(|mut model| bits(run(&mut model, &[&ids], &[70, 3], Want::Logits)));
        assert!(whole == split, "{name} at {precision}");
    }
}

/// Otherwise the tests of repeatability would pass on one tiling alone. A real driver may differ.
#[test]
fn the_software_device_rounds_every_tiling_alike() {
    let is_software = Adapter::for_tests(usize::MAX).info().kind == crate::backend::AdapterKind::Software;
    for precision in PRECISIONS {
        assert!(load("odd", precision, usize::MAX).only_tiling.is_none() || !is_software);
    }
}

#[test]
fn every_activation_is_the_cpus() {
    let ids = testing::expected("plain").ids;
    for activation in [Activation::QuickGelu, Activation::Silu] {
        let mut checkpoint = testing::checkpoint("plain");
        checkpoint.architecture.activation = activation;
        let on_cpu = cpu::load(Precision::F32, cpu::Isa::best(), &mut checkpoint, capacity(1), BLOCKS, &ids);
        let on_gpu = Adapter::for_tests(usize::MAX).load(Precision::F32, &mut checkpoint, capacity(1), BLOCKS, &ids);
        let [expected, got] =
            [on_cpu, on_gpu].map(|backend| run(&mut *backend.unwrap(), &[&ids], &[50], Want::Hidden).concat());
        assert!(expected.iter().zip(got).all(|(expected, got)| (expected - got).abs() < 1e-4), "{activation:?}");
    }
}

#[test]
fn attention_runs_over_more_than_one_tile() {
    let ids: Vec<u32> = (0..256).map(|index| index * 7 % 384).collect();
    let [expected, got] = [Target::Cpu(cpu::Isa::best()), Target::Gpu]
        .map(|target| run(&mut *native("plain", Precision::F32, target, 1), &[&ids], &[150], Want::Logits).concat());
    assert!(expected.iter().zip(got).all(|(expected, got)| (expected - got).abs() < 5e-4));
}

#[test]
fn a_lost_device_fails_the_next_step() {
    let (mut model, mut batch) = (load("wide", Precision::F16, usize::MAX), Batch::new(1, 1, 16));
    batch.push(0, &[0], [(1, Want::Logits)]);
    model.channel.gpu.device.destroy();
    let error = model.step(&batch, &mut |_, _, _| panic!("a lost device gave logits")).unwrap_err();
    assert!(error.to_string().contains("lost"), "{error}");
}
