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
        let ((vectors, rest), (copies, rest_copy)) = (from.as_chunks(), to.as_chunks_mut());
        rest_copy.copy_from_slice(rest);
        let mut check = simd.mul(math::load_padded(simd, rest, 0.0), simd.splat(0.0));
        for (vector, copy) in vectors.iter().zip(copies) {
            let x = simd.load(vector);
            (*copy, check) = (simd.to_array(x), simd.add(check, simd.sub(x, x)));
        }
        math::sum_lanes(simd, check) == 0.0
    }
}

vectorised! {
    /// Fills `maxima` with the largest of each `span` values, and says whether every value is a number below infinity.
    fn span_maxima(simd, values: &'a [f32], span: usize, maxima: &'a mut [f32]) -> bool {
        let (zero, mut sound) = (simd.splat(0.0), true);
        for (values, maximum) in values.chunks(span).zip(maxima) {
            let (vectors, rest) = values.as_chunks();
            let mut largest = math::load_padded(simd, rest, f32::NEG_INFINITY);
            // Unlike a maximum, a sum keeps a NaN, and with no negative terms it cannot make one.
            let mut check = simd.max(zero, largest);
            for vector in vectors {
                let x = simd.load(vector);
                (largest, check) = (simd.max(largest, x), simd.add(check, simd.max(zero, x)));
            }
            *maximum = math::max_lane(simd, largest);
            sound &= *maximum < f32::INFINITY && !math::sum_lanes(simd, check).is_nan();
        }
        sound
    }
}

vectorised! {
    /// Replaces each value by `e^((value - shift) * scale)`, and fills `sums` with the sum of each `span` of them.
    fn exponentiate(simd, values: &'a mut [f32], shift: f32, scale: f32, span: usize, sums: &'a mut [f32]) -> () {
        for (values, total) in values.chunks_mut(span).zip(sums) {
            let ((vectors, rest), mut sum) = (values.as_chunks_mut(), simd.splat(0.0));
            for vector in vectors {
                let weights = math::weigh(simd, simd.load(vector), simd.splat(shift), scale);
                (*vector, sum) = (simd.to_array(weights), simd.add(sum, weights));
            }
            if !rest.is_empty() {
                let weights = math::weigh(simd, math::load_padded(simd, rest, f32::NEG_INFINITY), simd.splat(shift), scale);
                math::store_clipped(simd, weights, rest);
                sum = simd.add(sum, weights);
            }
            *total = math::sum_lanes(simd, sum);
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

vectorised! {
    /// The sums of each weight times how far its logit is below `largest`, and times the square of that.
    fn weighted_shortfalls(simd, weights: &'a [f32], logits: &'a [f32], largest: f32) -> (f32, f32) {
        let (mut sum, mut squares) = (simd.splat(0.0), simd.splat(0.0));
        for (weights, logits) in weights.chunks(LANES).zip(logits.chunks(LANES)) {
            let shortfall = simd.sub(simd.splat(largest), math::load_padded(simd, logits, largest));
            let weighted = simd.mul(math::load_padded(simd, weights, 0.0), shortfall);
            (sum, squares) = (simd.add(sum, weighted), simd.mul_add(weighted, shortfall, squares));
        }
        (math::sum_lanes(simd, sum), math::sum_lanes(simd, squares))
    }
}
