//! Each kernel against the plain loop that it stands for, on every instruction set that this CPU has.

mod int12;
mod overflow;
mod w8a8;

use checkpoint::Activation;
use half::f16;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::arena::{Arena, ArenaPlan, Carver};
use super::inputs::Inputs;
use super::math;
use super::matmul::{Epilogue, multiply};
use super::matrix::{Matrix, Slice, padded};
use super::simd::{Isa, Kernel, LANES, Lanes, Simd};
use super::slab::{FloatSlab, GROUP, Int8Slab, Int12Slab, Slab, W8a8Slab};
use super::threads::{Cpu, ThreadPool};

fn random(generator: &mut ChaCha8Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| generator.random_range(-1.0..1.0)).collect()
}

fn cpu(isa: Isa) -> Cpu {
    Cpu::new(isa, ThreadPool::new(3).unwrap())
}

/// `weights` is `[input][output]`.
fn packed<B: Slab>(isa: Isa, weights: &[f32], bias: &[f32]) -> (Matrix<B>, Arena) {
    let (mut layout, outputs) = (ArenaPlan::default(), bias.len());
    let matrix = Matrix::<B>::reserve(&mut layout, weights.len() / outputs, outputs);
    let mut arena = layout.allocate().unwrap();
    for (group, weights) in weights.chunks(GROUP * outputs).enumerate() {
        matrix.pack(isa, &mut arena, Slice::Inputs { group }, weights);
    }
    arena.get_mut(matrix.bias)[..outputs].copy_from_slice(bias);
    (matrix, arena)
}

/// `2 + x * matrix + bias`, as `[row][output]`.
fn product<B: Slab>(cpu: &mut Cpu, matrix: &Matrix<B>, arena: &Arena, x: &[f32]) -> Vec<Vec<f32>> {
    let (width, rows, threads) = (matrix.inputs, x.len() / matrix.inputs, cpu.pool.threads());
    let (mut measured, mut scratch) = (Carver::default(), Arena::default());
    Inputs::<B>::carve(&mut measured, rows, width, threads);
    scratch.replace(measured.bytes).unwrap();
    let mut inputs = Inputs::carve(&mut scratch.carve(), rows, width, threads);
    let inputs = inputs.fill(cpu, rows, width, |row, out| {
        out.copy_from_slice(&x[row * width..][..width]);
        0.0
    });
    let mut out = vec![2.0; rows * padded(matrix.outputs)];
    multiply(cpu, inputs, arena, matrix, Epilogue::Add, &mut out);
    out.chunks(padded(matrix.outputs)).map(|row| row[..matrix.outputs].to_vec()).collect()
}

/// `weight_error` is how far a stored weight may be from the original, and `input_error` likewise.
fn check_product<B: Slab>(weight_error: f32, input_error: f32) {
    let mut generator = ChaCha8Rng::seed_from_u64(1);
    let shapes =
        [(1, 1, 1), (2, 64, 64), (3, 65, 17), (4, 7, 130), (5, 200, 63), (6, 128, 16), (19, 131, 200), (331, 70, 400)];
    for (isa, (rows, inputs, outputs)) in Isa::available().flat_map(|isa| shapes.map(|shape| (isa, shape))) {
        let [x, weights, bias] = [rows * inputs, inputs * outputs, outputs].map(|count| random(&mut generator, count));
        let (matrix, arena) = packed::<B>(isa, &weights, &bias);
        let out = product(&mut cpu(isa), &matrix, &arena, &x);

        let mut stored = vec![0.0; inputs];
        for output in 0..outputs {
            matrix.unpack(&arena, output, &mut stored);
            assert!((0..inputs).all(|input| (stored[input] - weights[input * outputs + output]).abs() <= weight_error));
            for row in 0..rows {
                let expected =
                    2.0 + bias[output] + x[row * inputs..].iter().zip(&stored).map(|(x, w)| x * w).sum::<f32>();
                let got = out[row][output];
                assert!((got - expected).abs() <= 2e-5 + input_error * inputs as f32, "{isa:?}: {got}, not {expected}");
            }
        }
    }
}

#[test]
fn products_match_the_plain_loop() {
    check_product::<FloatSlab<f32>>(0.0, 0.0);
    check_product::<FloatSlab<f16>>(0.5 / 2048.0, 0.0);
    check_product::<Int12Slab>(4.0 / 2048.0, 1.0 / 16384.0);
    check_product::<Int8Slab>(0.505 / 127.0, 0.5 / 32767.0);
}

fn check_company<B: Slab>() {
    let (mut generator, inputs, outputs) = (ChaCha8Rng::seed_from_u64(7), 9 * GROUP + 5, 70);
    let [x, weights, bias] = [170 * inputs, inputs * outputs, outputs].map(|count| random(&mut generator, count));
    for isa in Isa::available() {
        let (mut cpu, (matrix, arena)) =
            (Cpu::new(isa, ThreadPool::new(1).unwrap()), packed::<B>(isa, &weights, &bias));
        let alone = Vec::from_iter(x.chunks(inputs).flat_map(|row| product(&mut cpu, &matrix, &arena, row)));
        for rows in (2..=35).chain([144, 161, 170]) {
            assert_eq!(product(&mut cpu, &matrix, &arena, &x[..rows * inputs]), alone[..rows], "{rows} on {isa:?}");
        }
    }
}

/// The number of rows decides whether a slab is widened, and whether a product runs on AMX.
#[test]
fn a_row_has_the_same_bits_among_any_number_of_others() {
    check_company::<Int12Slab>();
    check_company::<W8a8Slab>();
}

struct Elementwise(Option<Activation>, Lanes<f32>);

impl Kernel for Elementwise {
    type Output = Lanes<f32>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Lanes<f32> {
        let x = simd.load(&self.1);
        simd.to_array(match self.0 {
            Some(activation) => math::activate(simd, activation, x),
            None => math::exp(simd, x),
        })
    }
}

#[test]
fn exp_is_accurate_and_keeps_its_edges() {
    for isa in Isa::available() {
        for start in -800..800 {
            let x: Lanes<f32> = std::array::from_fn(|lane| start as f32 / 10.0 + lane as f32 / 161.0);
            for (got, x) in isa.run(Elementwise(None, x)).into_iter().zip(x) {
                assert!((f64::from(got) / f64::from(x).exp() - 1.0).abs() < 3e-7, "{isa:?}: e^{x} is not {got}");
            }
        }
        let exp = |x: f32| isa.run(Elementwise(None, [x; LANES]))[0];
        assert_eq!([exp(f32::NEG_INFINITY), exp(-81.0), exp(0.0)], [0.0, 0.0, 1.0]);
        assert!(exp(f32::NAN).is_nan());
    }
}

#[test]
fn activations_match_candle() -> candle_core::Result<()> {
    let x: Vec<f32> = (-400..400).map(|step| (step as f32 / 60.0).powi(3)).collect();
    let exact = candle_core::Tensor::new(&*x, &candle_core::Device::Cpu)?.to_dtype(candle_core::DType::F64)?;
    for (activation, expected) in [
        (Activation::GeluTanh, exact.gelu()?),
        (Activation::GeluErf, exact.gelu_erf()?),
        (Activation::QuickGelu, (&exact * candle_nn::ops::sigmoid(&(&exact * 1.702)?)?)?),
        (Activation::Relu, exact.relu()?),
        (Activation::Silu, exact.silu()?),
    ] {
        for isa in Isa::available() {
            let got = x.as_chunks().0.iter().flat_map(|&lanes| isa.run(Elementwise(Some(activation), lanes)));
            for (got, expected) in got.zip(expected.to_vec1::<f64>()?) {
                let error = (f64::from(got) - expected).abs();
                assert!(error < 1e-6 * expected.abs().max(1.0), "{activation:?} on {isa:?}: {got}, not {expected}");
            }
        }
    }
    Ok(())
}

/// Falling back silently would pass every other test.
#[test]
fn the_best_instruction_set_is_a_vector_one() {
    #[cfg(target_arch = "x86_64")]
    let expected = is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    let expected = cfg!(target_arch = "aarch64");
    assert_eq!(!matches!(Isa::best(), Isa::Portable(_)), expected);
}
