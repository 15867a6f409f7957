// After each input row, `last_norm.wgsl` leaves the offset of its logits.

fn finish(row: u32, quad: u32, sums: vec4<f32>) {
    output[row * op.output_stride + quad] = sums + load_input(op.first_row + row, WIDTH_QUADS).x;
}
