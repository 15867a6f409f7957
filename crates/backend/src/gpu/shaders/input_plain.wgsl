// Passes a product's input through unchanged.

fn prepare_rows(thread: u32, first: u32, count: u32) {}

fn load_terms(quad: u32) -> mat2x4<f32> {
    return mat2x4<f32>();
}

fn transform(x: vec4<f32>, row: u32, terms: mat2x4<f32>) -> vec4<f32> {
    return x;
}
