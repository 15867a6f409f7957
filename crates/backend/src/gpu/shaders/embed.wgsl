// Each workgroup embeds one row, if its token is in this part of the token table. The table's mean row and inverse
// scales (see `conditioning.rs`) are at `op.vectors_at`, and the position embeddings at `op.bias_at`.

const THREADS = 64u;

@group(0) @binding(5) var<storage, read_write> output: array<vec4<f32>>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = place.y;
    // For a token before this part, the subtraction wraps around and fails the range check too.
    let index = row_token(row) - op.first_output;
    if index >= op.outputs {
        return;
    }
    for (var quad = thread; quad < WIDTH_QUADS; quad += THREADS) {
        let group = quad / GROUP_QUADS;
        let packed = load_chunk(index, group, quad % GROUP_QUADS / CHUNK_QUADS);
        let stored = unpack(packed, quad % CHUNK_QUADS) * scales(index, group)[index % 4u];
        let token = fma(stored, vectors[op.vectors_at + WIDTH_QUADS + quad], vectors[op.vectors_at + quad]);
        output[row * WIDTH_QUADS + quad] = token + vectors[op.bias_at + row_position(row) * WIDTH_QUADS + quad];
    }
}
