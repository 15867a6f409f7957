const CHUNK_QUADS = 1u;

fn unpack(chunk: vec4<u32>, quad: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(chunk);
}

fn scales(index: u32, group: u32) -> vec4<f32> {
    return vec4(1.0);
}
