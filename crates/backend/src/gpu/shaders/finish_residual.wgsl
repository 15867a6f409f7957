fn finish(row: u32, quad: u32, sums: vec4<f32>) {
    output[row * op.output_stride + quad] += sums;
}
