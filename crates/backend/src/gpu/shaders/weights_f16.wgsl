// Weights are unpacked from `u32` words, so the device needs no f16 arithmetic.

const CHUNK_QUADS = 2u;

fn unpack(chunk: vec4<u32>, quad: u32) -> vec4<f32> {
    let words = select(chunk.xy, chunk.zw, quad == 1u);
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn scales(index: u32, group: u32) -> vec4<f32> {
    return vec4(1.0);
}
