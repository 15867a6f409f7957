// After its chunks, a slab has an f32 scale for each output.

const CHUNK_QUADS = 4u;

fn unpack(chunk: vec4<u32>, quad: u32) -> vec4<f32> {
    let word = vec4(bitcast<i32>(chunk[quad]));
    return vec4<f32>((word << vec4(24u, 16u, 8u, 0u)) >> vec4(24u));
}

// Returns the scales of the four outputs in the quad that holds `index`.
fn scales(index: u32, group: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(weights[slab_at(index, group) + CHUNKS * STRIP + index % STRIP / 4u]);
}
