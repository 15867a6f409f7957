@group(0) @binding(6) var<storage, read_write> kv: array<vec2<u32>>;

fn load_kv(at: u32) -> vec4<f32> {
    let words = kv[at];
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn store_kv(at: u32, quad: vec4<f32>) {
    // Some devices truncate when they pack, so round to nearest first. NaN and infinity pass unchanged.
    let bits = bitcast<vec4<u32>>(quad);
    let nearest = (bits + vec4(0xfffu) + ((bits >> vec4(13u)) & vec4(1u))) & vec4(0xffffe000u);
    let magnitude = nearest & vec4(0x7fffffffu);
    // Truncation would also hide an overflow as the largest f16, so an overflow becomes NaN.
    let kept = select(nearest, vec4(0x7fc00000u), magnitude > vec4(0x477fe000u));
    let rounded = bitcast<vec4<f32>>(select(kept, bits, (bits & vec4(0x7f800000u)) == vec4(0x7f800000u)));
    kv[at] = vec2(pack2x16float(rounded.xy), pack2x16float(rounded.zw));
}
