//! The rotation and the byte products, against their definitions.

use std::array::from_fn;

use super::super::hadamard;
use super::super::simd::QUAD_BIAS;
use super::super::slab::Group;
use super::*;

/// The product with Sylvester's matrix, entry by entry.
fn plain_transform(x: &[f32]) -> Group<f32> {
    let sign = |row: usize, column: usize| if (row & column).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
    from_fn(|row| x.iter().enumerate().map(|(column, x)| sign(row, column) * x).sum())
}

struct Transform(Group<f32>);

impl Kernel for Transform {
    type Output = Group<f32>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Group<f32> {
        hadamard::transform(simd, &self.0)
    }
}

#[test]
fn the_transform_is_sylvesters_matrix() {
    for (isa, input) in Isa::available().flat_map(|isa| (0..GROUP).map(move |input| (isa, input))) {
        let x = from_fn(|index| if index == input { 3.0 } else { 0.0 });
        assert_eq!(isa.run(Transform(x)), plain_transform(&x), "{isa:?}");
    }
}

struct DotQuads(Lanes<[i8; 4]>, [i8; 4]);

impl Kernel for DotQuads {
    type Output = Lanes<f32>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Lanes<f32> {
        let Self(weights, x) = self;
        let stored = weights.map(|quad| quad.map(|weight| weight.cast_unsigned().wrapping_add(QUAD_BIAS)));
        let bias = if S::BIASED_QUADS { i32::from(QUAD_BIAS) * x.map(i32::from).iter().sum::<i32>() } else { 0 };
        simd.to_array(simd.to_floats(simd.dot_quads(simd.splat_int(-bias), simd.load_quads(&stored), &x)))
    }
}

#[test]
fn byte_products_are_exact_up_to_their_limits() {
    let mut generator = ChaCha8Rng::seed_from_u64(4);
    let mut byte = || [-127, 127, 0, generator.random_range(-127..=127)][generator.random_range(0..4usize)];
    for _ in 0..500 {
        let (weights, x): (Lanes<[i8; 4]>, [i8; 4]) = (from_fn(|_| from_fn(|_| byte())), from_fn(|_| byte()));
        let expected = weights.map(|quad| quad.iter().zip(x).map(|(&a, b)| f32::from(a) * f32::from(b)).sum::<f32>());
        for isa in Isa::available() {
            assert_eq!(isa.run(DotQuads(weights, x)), expected, "{isa:?}");
        }
    }
}

/// Groups whose rotations are whole numbers that reach 127, so that their scale is 1 and rounding loses nothing.
fn unroundable(generator: &mut ChaCha8Rng, groups: usize, divisor: f32) -> Vec<f32> {
    let mut group = |_| {
        let mut levels: Group<f32> = from_fn(|_| f32::from(generator.random_range(-127i8..=127)));
        levels[generator.random_range(0..GROUP)] = -127.0;
        plain_transform(&levels).map(|value| value / divisor)
    };
    (0..groups).flat_map(&mut group).collect()
}

#[test]
fn a_product_is_exact_where_nothing_is_rounded() {
    let (mut generator, groups, outputs) = (ChaCha8Rng::seed_from_u64(5), 3, 70);
    let inputs = groups * GROUP;
    let columns = unroundable(&mut generator, outputs * groups, 1.0);
    let weights =
        Vec::from_iter((0..inputs * outputs).map(|index| columns[index % outputs * inputs + index / outputs]));
    for (isa, rows) in Isa::available().flat_map(|isa| [1, 2, 3, 4, 5, 6, 19, 31].map(|rows| (isa, rows))) {
        let x = unroundable(&mut generator, rows * groups, GROUP as f32);
        let (matrix, arena) = packed::<W8a8Slab>(isa, &weights, &vec![0.0; outputs]);
        let (got, mut stored) = (product(&mut cpu(isa), &matrix, &arena, &x), vec![0.0; inputs]);
        for (output, column) in columns.chunks(inputs).enumerate() {
            matrix.unpack(&arena, output, &mut stored);
            assert_eq!(stored, column, "{isa:?}");
            for (got, x) in got.iter().zip(x.chunks(inputs)) {
                let expected: f64 = x.iter().zip(column).map(|(&x, &weight)| f64::from(x) * f64::from(weight)).sum();
                assert_eq!(f64::from(got[output]), 2.0 + expected, "{isa:?}");
            }
        }
    }
}

/// Rounded as they stand, the small activations would all become zero, and the error would be the whole result.
#[test]
fn small_activations_survive_beside_an_outlier() {
    let (mut generator, rows, outputs) = (ChaCha8Rng::seed_from_u64(6), 8, 64);
    let mut x = random(&mut generator, rows * GROUP);
    x.iter_mut().step_by(GROUP).for_each(|outlier| *outlier = 300.0);
    // Weights that need no rounding and ignore the outlier: each is one row of the matrix less another.
    let column = |output: usize| {
        plain_transform(&from_fn::<_, GROUP, _>(|row| match (row + output) % GROUP {
            0 => 127.0,
            7 => -127.0,
            _ => 0.0,
        }))
    };
    let columns = Vec::from_iter((0..outputs).map(column));
    let weights = Vec::from_iter((0..GROUP * outputs).map(|index| columns[index % outputs][index / outputs]));
    for isa in Isa::available() {
        let (matrix, arena) = packed::<W8a8Slab>(isa, &weights, &vec![-2.0; outputs]);
        let (mut error, mut size) = (0.0, 0.0);
        for (got, x) in product(&mut cpu(isa), &matrix, &arena, &x).iter().zip(x.chunks(GROUP)) {
            for (got, column) in got.iter().zip(&columns) {
                let expected: f32 = x.iter().zip(column).map(|(x, weight)| x * weight).sum();
                (error, size) = (error + (got - expected).abs(), size + expected.abs());
            }
        }
        assert!(error < 0.25 * size, "{isa:?}: {error} of {size}");
    }
}
