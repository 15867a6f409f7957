@group(0) @binding(6) var<storage, read_write> kv: array<vec4<f32>>;

fn load_kv(at: u32) -> vec4<f32> {
    return kv[at];
}

fn store_kv(at: u32, quad: vec4<f32>) {
    kv[at] = quad;
}
