//! A NaN or an overflow reaches every output that depends on it, and no other.

use checkpoint::Architecture;

use super::super::attention::{Attention, KvShape, score_floats};
use super::super::kv_pool::KvPool;
use super::super::math::Float;
use super::super::norm::Norm;
use super::*;
use crate::{Batch, Want};

const NOT_FINITE: [f32; 3] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];

fn check_product<B: Slab>() {
    let (mut generator, rows, inputs, outputs) = (ChaCha8Rng::seed_from_u64(2), 3, 150, 20);
    let [x, weights, bias] = [rows * inputs, inputs * outputs, outputs].map(|count| random(&mut generator, count));
    for isa in Isa::available() {
        let (mut cpu, (matrix, arena)) = (cpu(isa), packed::<B>(isa, &weights, &bias));
        let sound = product(&mut cpu, &matrix, &arena, &x);
        for (input, broken) in (0..inputs).step_by(7).flat_map(|input| NOT_FINITE.map(|broken| (input, broken))) {
            let mut x = x.clone();
            x[inputs + input] = broken;
            let got = product(&mut cpu, &matrix, &arena, &x);
            assert!(got[1].iter().all(|value| !value.is_finite()), "{isa:?} lost {broken} at input {input}");
            assert_eq!((&got[0], &got[2]), (&sound[0], &sound[2]), "{isa:?}");
        }
    }
}

#[test]
fn a_product_passes_it_on_in_its_own_row() {
    check_product::<FloatSlab<f32>>();
    check_product::<FloatSlab<f16>>();
    check_product::<Int12Slab>();
    check_product::<Int8Slab>();
    check_product::<W8a8Slab>();
}

#[test]
fn activations_pass_it_on_and_take_huge_negative_numbers_to_zero() {
    use Activation::*;
    for isa in Isa::available() {
        for activation in [GeluTanh, GeluErf, QuickGelu, Relu, Silu] {
            let activate = |x: f32| isa.run(Elementwise(Some(activation), [x; LANES]))[0];
            assert!(NOT_FINITE.iter().all(|&x| activate(x).is_nan()), "{activation:?} on {isa:?}");
            assert!(activate(-1e30).abs() < 1e-9 && activate(1e30) == 1e30, "{activation:?} on {isa:?}");
        }
    }
}

#[test]
fn a_norm_reports_a_variance_that_overflows() {
    let mut layout = ArenaPlan::default();
    let norm = Norm::reserve(&mut layout, 20, 1e-5);
    let mut arena = layout.allocate().unwrap();
    arena.get_mut(norm.weight).fill(1.0);
    for isa in Isa::available() {
        for broken in NOT_FINITE.into_iter().chain([1e20]) {
            let (mut x, mut out) = ([1.0; 20], [0.0; 20]);
            x[17] = broken;
            norm.apply(isa, &arena, &x, &mut out);
            assert!(out.iter().all(|value| value.is_nan()), "{isa:?} lost {broken}");
        }
    }
}

const HEAD_SIZE: usize = 24;
/// The rows of two sequences in one step. Both end inside a block, and the first has tiles across its blocks' edges.
const LENGTHS: [usize; 2] = [41, 9];

/// One head's output for each row, from a pool whose earlier owners left `stale` everywhere.
fn attend<T: Float>(cpu: &mut Cpu, qkv: &[f32], stale: T) -> Vec<Vec<f32>> {
    let (model, rows) = (Architecture::standard(1, 64, HEAD_SIZE, 1, 1), LENGTHS[0] + LENGTHS[1]);
    let (shape, mut batch) = (KvShape::new(&model), Batch::new(rows, 2, model.context));
    batch.push(0, &[3, 0, 2], [(0, Want::Hidden); LENGTHS[0]]);
    batch.push(0, &[1], [(0, Want::Hidden); LENGTHS[1]]);
    let pool = &mut KvPool::default();
    pool.resize(shape.of_layer::<T>(), 4).unwrap();
    let mut planes = pool.planes(0, shape.of_layer::<T>());
    planes.fill(stale);
    let mut scores = vec![f32::NAN; cpu.pool.threads() * score_floats(&model)];
    let mut out = vec![0.0; rows * padded(HEAD_SIZE)];
    Attention { batch: &batch, shape, scale: 0.2, qkv, only_wanted: false }.run(cpu, &planes, &mut scores, &mut out);
    out.chunks(padded(HEAD_SIZE)).map(|row| row[..HEAD_SIZE].to_vec()).collect()
}

/// `too_large` is a key or a value that `T` stores as infinity.
fn check_attention<T: Float>(zero: T, infinity: T, too_large: f32) {
    let stride = padded(3 * HEAD_SIZE);
    // Positive queries make a key's sign its scores' sign, so that a negative one could pass for a mask.
    let qkv = random(&mut ChaCha8Rng::seed_from_u64(3), (LENGTHS[0] + LENGTHS[1]) * stride);
    let qkv: Vec<f32> = qkv.into_iter().map(|value| value + 1.5).collect();
    for isa in Isa::available() {
        let mut cpu = cpu(isa);
        let sound = attend(&mut cpu, &qkv, zero);
        assert_eq!(attend(&mut cpu, &qkv, infinity), sound, "{isa:?}");
        let (key, value) = (HEAD_SIZE + 5, 2 * HEAD_SIZE + 19);
        for (column, broken) in [(key, -too_large), (key, too_large), (key, f32::NAN), (value, too_large)] {
            for first in 0..LENGTHS[0] {
                let mut qkv = qkv.clone();
                qkv[first * stride + column] = broken;
                for (row, got) in attend(&mut cpu, &qkv, infinity).iter().enumerate() {
                    let spoiled = got.iter().any(|value| !value.is_finite());
                    let right = if (first..LENGTHS[0]).contains(&row) { spoiled } else { *got == sound[row] };
                    assert!(right, "{isa:?}: row {row}, with {broken} in column {column} of row {first}");
                }
            }
        }
    }
}

#[test]
fn attention_passes_it_to_later_rows_of_its_sequence_alone() {
    check_attention(0.0, f32::INFINITY, f32::INFINITY);
    check_attention(f16::ZERO, f16::INFINITY, 70_000.0);
}
