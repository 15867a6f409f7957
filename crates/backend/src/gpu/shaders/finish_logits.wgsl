// `last_norm.wgsl` stores, after each input row, a constant to add to all of that row's logits.

fn finish(row: u32, quad: u32, sums: vec4<f32>) {
    output[row * op.output_stride + quad] = sums + load_input(op.first_row + row, WIDTH_QUADS).x;
}
