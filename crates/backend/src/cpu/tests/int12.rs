//! The limits of the 12-bit product.

use super::*;

/// Activations that are a multiple of an output's weights give the largest sum that their lengths allow.
#[test]
fn the_largest_sums_do_not_overflow() {
    let (mut generator, outputs) = (ChaCha8Rng::seed_from_u64(8), GROUP);
    // Few weights rotate to a flat group, which is the longest.
    let mut columns = random(&mut generator, outputs * GROUP);
    columns.chunks_mut(GROUP).enumerate().for_each(|(output, column)| column[output + 1..].fill(0.0));
    let weights = Vec::from_iter((0..GROUP * outputs).map(|index| columns[index % outputs * GROUP + index / outputs]));
    for (isa, factor) in Isa::available().flat_map(|isa| [1.0, -1.0, 3e12, -2e-3].map(|factor| (isa, factor))) {
        let (matrix, arena) = packed::<Int12Slab>(isa, &weights, &vec![0.0; outputs]);
        let x = Vec::from_iter(columns.iter().map(|weight| weight * factor));
        for (output, (got, column)) in
            product(&mut cpu(isa), &matrix, &arena, &x).iter().zip(columns.chunks(GROUP)).enumerate()
        {
            let expected = factor * column.iter().map(|weight| weight * weight).sum::<f32>();
            let error = (got[output] - 2.0 - expected).abs();
            assert!(error < 1e-3 * expected.abs() + 1e-6, "{isa:?}: {}, not {expected}", got[output] - 2.0);
        }
    }
}

#[test]
fn rows_of_zeros_and_of_tiny_values_add_nothing() {
    let weights = random(&mut ChaCha8Rng::seed_from_u64(9), GROUP * 5);
    for (isa, value) in Isa::available().flat_map(|isa| [0.0, 1e-40, 1e-25, 1e-16].map(|value| (isa, value))) {
        let (matrix, arena) = packed::<Int12Slab>(isa, &weights, &[0.0; 5]);
        assert_eq!(product(&mut cpu(isa), &matrix, &arena, &[value; GROUP]), [[2.0; 5]], "{isa:?}");
    }
}
