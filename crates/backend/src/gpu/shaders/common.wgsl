// The prelude of every kernel. `pipelines.rs` puts the model's sizes before it, and the kernel's own files after it. A
// quad is four consecutive floats. Rows of activations are padded with zeros to whole groups of 64.
//
// A GPU stalls on each load in a loop that it cannot unroll. So inner loops have constant bounds and clamp their
// indices, and loads are issued well before they are used.
//
// An array that a loop writes is never a struct's member, since Direct3D 12's default compiler refuses that.

const GROUP_QUADS = 16u;

// One dispatch's constant parameters, which mirror `Parameters` in `program.rs`.
struct Op {
    first_output: u32,
    outputs: u32,
    groups: u32,
    strip_stride: u32,
    group_stride: u32,
    input_stride: u32,
    output_stride: u32,
    count_at: u32,
    first_row: u32,
    most_rows: u32,
    bias_at: u32,
    vectors_at: u32,
    scale: f32,
    linear: u32,
    entry: u32,
    inputs: u32,
    run: u32,
    runs: u32,
}

@group(0) @binding(0) var<uniform> op: Op;
// The step table, which describes the batch (see `table.rs`).
@group(0) @binding(1) var<storage> table: array<u32>;
@group(0) @binding(2) var<storage> weights: array<vec4<u32>>;
// Every parameter that stays in f32: positions, biases and norms.
@group(0) @binding(3) var<storage> vectors: array<vec4<f32>>;
@group(0) @binding(4) var<storage> input: array<vec4<f32>>;
// What the rows' adapters add to a product, laid out as its output (see `lora.wgsl`).
@group(0) @binding(7) var<storage> updates: array<vec4<f32>>;

// How many rows this dispatch has, from `op.first_row`.
fn row_count() -> u32 {
    return min(table[op.count_at] - op.first_row, op.most_rows);
}

fn load_input(row: u32, quad: u32) -> vec4<f32> {
    return input[row * op.input_stride + quad];
}

fn row_token(row: u32) -> u32 {
    return table[HEADER_WORDS + ROW_WORDS * row];
}

fn row_position(row: u32) -> u32 {
    return table[HEADER_WORDS + ROW_WORDS * row + 1u];
}

// The offset in the KV pool, in quads, of a position of the row's sequence. All heads' keys precede their values.
fn kv_slot(row: u32, position: u32) -> u32 {
    let block = table[table[HEADER_WORDS + ROW_WORDS * row + 2u] + position / BLOCK_TOKENS];
    return block * table[PAGE_QUADS_AT] + position % BLOCK_TOKENS * 2u * HEADS * HEAD_QUADS;
}

// A product's bias, with the row's adapter's update. The update is zero for a row that has no adapter.
fn addend(row: u32, quad: u32) -> vec4<f32> {
    var update = vec4(0.0);
    if (table[ADAPTED_AT] & op.linear) != 0u {
        update = updates[row * op.output_stride + quad];
    }
    return vectors[op.bias_at + quad] + update;
}

// Returns the batch row of the step's `index`th output, and the offset of its sampling query or 0.
fn wanted(index: u32) -> vec2<u32> {
    let at = table[WANTED_AT] + 2u * index;
    return vec2(table[at], table[at + 1u]);
}

fn sum_quad(quad: vec4<f32>) -> f32 {
    return (quad.x + quad.y) + (quad.z + quad.w);
}

// Turns an infinity into NaN. A softmax, a norm or an activation could turn it into zero, and so hide the overflow.
fn finite_or_nan(value: f32) -> f32 {
    let bits = bitcast<u32>(value);
    return bitcast<f32>(bits | select(0u, 0x00400000u, (bits & 0x7f800000u) == 0x7f800000u));
}
