// A product's input, as it stands.

fn prepare_rows(thread: u32, first: u32, count: u32) {}

fn load_input(first: u32, row: u32, quad: u32) -> vec4<f32> {
    return input[(first + row) * op.input_stride + quad];
}
