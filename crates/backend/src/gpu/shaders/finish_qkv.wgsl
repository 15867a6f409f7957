// Queries go on to attention; keys and values go straight to the KV pool.

fn finish(row: u32, quad: u32, sums: vec4<f32>) {
    const QUERY_QUADS = HEADS * HEAD_QUADS;
    if quad < QUERY_QUADS {
        output[row * op.output_stride + quad] = sums;
    } else if quad < 3u * QUERY_QUADS {
        store_kv(kv_slot(row, row_position(row)) + quad - QUERY_QUADS, sums);
    }
}
