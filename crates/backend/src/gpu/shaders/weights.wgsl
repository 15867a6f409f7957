// A slab holds one group of 64 inputs for a strip of 16 outputs, as [chunk][output]. A chunk is 16 bytes of one
// output's weights, so neighbouring threads read neighbouring memory.

const STRIP = 16u;
const CHUNKS = GROUP_QUADS / CHUNK_QUADS;

// `index` counts outputs from `op.first_output`.
fn slab_at(index: u32, group: u32) -> u32 {
    return index / STRIP * op.strip_stride + group * op.group_stride;
}

fn load_chunk(index: u32, group: u32, chunk: u32) -> vec4<u32> {
    return weights[slab_at(index, group) + chunk * STRIP + index % STRIP];
}
