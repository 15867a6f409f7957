//! What the implementations for x86-64 and Arm share.

/// Defines `Simd` methods that apply one intrinsic to each register of a vector.
macro_rules! per_register {
    ($registers:tt; $(fn $name:ident($($argument:ident: $kind:ident),*) -> $result:ident = $body:expr;)*) => {
        $(
            #[inline(always)]
            fn $name(self, $($argument: Self::$kind),*) -> Self::$result {
                let mut result: Self::$result = bytemuck::Zeroable::zeroed();
                for register in 0..$registers {
                    $(let $argument = $argument[register];)*
                    // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
                    result[register] = unsafe { $body };
                }
                result
            }
        )*
    };
}
pub(super) use per_register;

/// Defines the `Simd` methods on words, from a register's type, its two shifts of 16-bit words and its exclusive or.
macro_rules! word_methods {
    ($register:ty, $shift:ident, $shift_right:ident, $xor:ident) => {
        #[inline(always)]
        fn top_twelves(self, from: &Words) -> Words {
            let mut words: [$register; size_of::<Words>() / size_of::<$register>()] = cast(*from);
            for words in &mut words {
                // SAFETY: `self` proves that the CPU has this instruction, and it touches no memory.
                *words = unsafe { $shift_right::<4>(*words) };
            }
            cast(words)
        }

        #[inline(always)]
        fn fourth_words(self, [a, b, c]: [&Words; 3]) -> Words {
            let [mut a, b, c]: [[$register; size_of::<Words>() / size_of::<$register>()]; 3] = cast([*a, *b, *c]);
            for ((a, b), c) in a.iter_mut().zip(b).zip(c) {
                // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
                *a = unsafe { $xor($xor($shift::<12>(*a), $shift::<8>(b)), $shift::<4>(c)) };
            }
            cast(a)
        }
    };
}
pub(super) use word_methods;

/// Defines a function that is one VNNI instruction. The compiler would split the intrinsic into a multiplication and
/// an addition to save latency. A tile has enough sums to hide that latency, and is short of issue slots instead.
#[cfg(target_arch = "x86_64")]
macro_rules! fused_dot {
    ($name:ident, $instruction:literal, $features:literal, $vector:ty, $class:ident) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn $name(mut sum: $vector, a: $vector, b: $vector) -> $vector {
            // SAFETY: the function's features include the instruction, which touches only these registers.
            unsafe {
                std::arch::asm!(
                    concat!($instruction, " {sum}, {a}, {b}"),
                    sum = inout($class) sum,
                    a = in($class) a,
                    b = in($class) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sum
        }
    };
}
#[cfg(target_arch = "x86_64")]
pub(super) use fused_dot;
