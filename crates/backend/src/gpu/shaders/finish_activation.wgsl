// `pipelines.rs` defines `activate` as one of these.

fn finish(row: u32, quad: u32, sums: vec4<f32>) {
    let x = vec4(finite_or_nan(sums.x), finite_or_nan(sums.y), finite_or_nan(sums.z), finite_or_nan(sums.w));
    output[row * op.output_stride + quad] = activate(x);
}

// x / (1 + e^-slope). The exponent is capped, because a device need not have infinity.
fn gate(x: vec4<f32>, slope: vec4<f32>) -> vec4<f32> {
    return select(x / (1.0 + exp(min(-slope, vec4(80.0)))), vec4(0.0), slope < vec4(-80.0));
}

// (1 + tanh u) / 2 = 1 / (1 + e^-2u)
fn gelu_new(x: vec4<f32>) -> vec4<f32> {
    return gate(x, 1.5957691 * x * fma(0.044715 * x, x, vec4(1.0)));
}

// erfc by Abramowitz and Stegun's formula 7.1.26, within 1.5e-7.
fn gelu(x: vec4<f32>) -> vec4<f32> {
    let t = 1.0 / fma(abs(x), vec4(0.23164189), vec4(1.0));
    var series = fma(t, vec4(1.0614054), vec4(-1.4531521));
    series = fma(t, series, vec4(1.4214138));
    series = fma(t, series, vec4(-0.28449672));
    series = fma(t, series, vec4(0.2548296));
    let tail = 0.5 * t * series * exp(-0.5 * x * x);
    return x * select(1.0 - tail, tail, x < vec4(0.0));
}

fn quick_gelu(x: vec4<f32>) -> vec4<f32> {
    return gate(x, 1.702 * x);
}

fn silu(x: vec4<f32>) -> vec4<f32> {
    return gate(x, x);
}

// Unlike `max`, this keeps a NaN, which must reach the sampler to be reported.
fn relu(x: vec4<f32>) -> vec4<f32> {
    return select(x, vec4(0.0), x < vec4(0.0));
}
