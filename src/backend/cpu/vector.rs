//! Vectorised passes over one row of logits, for the sampler.

use super::math;
use super::simd::{Isa, Kernel, LANES, Simd};

/// Defines a function whose body is compiled for each instruction set and runs on the best.
macro_rules! vectorised {
    ($(#[$doc:meta])* fn $name:ident($simd:ident, $($argument:ident: $kind:ty),*) -> $output:ty $body:block) => {
        $(#[$doc])*
        pub fn $name<'a>($($argument: $kind),*) -> $output {
            struct Call<'a> { $($argument: $kind),* }
            impl Kernel for Call<'_> {
                type Output = $output;

                #[inline(always)]
                fn run<S: Simd>(self, $simd: S) -> $output {
                    let Self { $($argument),* } = self;
                    $body
                }
            }
            Isa::best().run(Call::<'a> { $($argument),* })
        }
    };
}

vectorised! {
    /// Copies `from` into `to`, which is as long, and says whether every value is finite.
    fn copy_finite(simd, from: &'a [f32], to: &'a mut [f32]) -> bool {
        let mut check = simd.splat(0.0);
        for (from, to) in from.chunks(LANES).zip(to.chunks_mut(LANES)) {
            let x = math::load_padded(simd, from, 0.0);
            check = simd.add(check, simd.sub(x, x));
            math::store_clipped(simd, x, to);
        }
        math::sum_lanes(simd, check) == 0.0
    }
}

vectorised! {
    /// Fills `maxima` with the largest of each `span` values, and says whether every value is a number below infinity.
    fn span_maxima(simd, values: &'a [f32], span: usize, maxima: &'a mut [f32]) -> bool {
        let mut sound = true;
        for (values, largest) in values.chunks(span).zip(maxima) {
            *largest = math::max(simd, values);
            for &value in values {
                sound &= value < f32::INFINITY;
            }
        }
        sound
    }
}

vectorised! {
    /// Replaces each value by `e^((value - shift) * scale)`, and fills `sums` with the sum of each `span` of them.
    fn exponentiate(simd, values: &'a mut [f32], shift: f32, scale: f32, span: usize, sums: &'a mut [f32]) -> () {
        for (values, sum) in values.chunks_mut(span).zip(sums) {
            *sum = math::exponentiate(simd, values, shift, scale);
        }
    }
}

vectorised! {
    /// Sets values below `floor` to zero, and fills `sums` with the sum of each `span` of what is left.
    fn zero_below(simd, values: &'a mut [f32], floor: f32, span: usize, sums: &'a mut [f32]) -> () {
        for (values, total) in values.chunks_mut(span).zip(sums) {
            let mut sum = simd.splat(0.0);
            for chunk in values.chunks_mut(LANES) {
                let x = math::load_padded(simd, chunk, 0.0);
                let kept = simd.if_less(x, simd.splat(floor), simd.splat(0.0), x);
                sum = simd.add(sum, kept);
                math::store_clipped(simd, kept, chunk);
            }
            *total = math::sum_lanes(simd, sum);
        }
    }
}

vectorised! {
    fn dot(simd, a: &'a [f32], b: &'a [f32]) -> f32 {
        math::dot(simd, a, b)
    }
}
