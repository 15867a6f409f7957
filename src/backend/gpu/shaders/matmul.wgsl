// A matrix times many rows. A workgroup takes a tile of ROWS rows by 64 outputs through shared memory, a group of
// inputs at a time, and each thread keeps four rows by four outputs in registers.
//
// As in `matvec.wgsl`: a group's products are summed from zero in ascending order, and then the groups' scaled sums
// are added in ascending order.

const TILE_OUTPUTS = 64u;
const OUTPUT_QUADS = TILE_OUTPUTS / 4u;
const THREADS = ROWS / 4u * OUTPUT_QUADS;
// The spare quad spreads the rows over the memory banks.
const STAGED_ROW = GROUP_QUADS + 1u;

@group(0) @binding(5) var<storage, read_write> output: array<vec4<f32>>;

var<workgroup> staged_inputs: array<vec4<f32>, ROWS * STAGED_ROW>;
// [quad of inputs][output % 4][output / 4], so that neighbouring threads read neighbouring quads.
var<workgroup> staged_weights: array<vec4<f32>, GROUP_QUADS * TILE_OUTPUTS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first = place.y * ROWS;
    let count = min(row_count() - first, ROWS);
    let own_rows = thread / OUTPUT_QUADS * 4u;
    let own_quad = thread % OUTPUT_QUADS;
    let index = place.x * TILE_OUTPUTS + 4u * own_quad;
    prepare_rows(thread, op.first_row + first, count);

    var totals = array<vec4<f32>, 4>();
    for (var group = 0u; group < op.groups; group++) {
        for (var task = thread; task < count * GROUP_QUADS; task += THREADS) {
            let row = task / GROUP_QUADS;
            let quad = task % GROUP_QUADS;
            staged_inputs[row * STAGED_ROW + quad] = load_input(op.first_row + first, row, group * GROUP_QUADS + quad);
        }
        for (var round = 0u; round < CHUNKS * TILE_OUTPUTS / THREADS; round++) {
            let chunk = (round * THREADS + thread) / TILE_OUTPUTS;
            let column = thread % TILE_OUTPUTS;
            let packed = load_chunk(place.x * TILE_OUTPUTS + column, group, chunk);
            for (var quad = 0u; quad < CHUNK_QUADS; quad++) {
                let at = (chunk * CHUNK_QUADS + quad) * TILE_OUTPUTS + column % 4u * OUTPUT_QUADS + column / 4u;
                staged_weights[at] = unpack(packed, quad);
            }
        }
        workgroupBarrier();
        if own_rows < count {
            // Rows past `count` sum whatever is there, and are never written.
            var sums = array<vec4<f32>, 4>();
            for (var quad = 0u; quad < GROUP_QUADS; quad++) {
                let at = quad * TILE_OUTPUTS + own_quad;
                // A column for each input.
                let w = transpose(mat4x4(
                    staged_weights[at],
                    staged_weights[at + OUTPUT_QUADS],
                    staged_weights[at + 2u * OUTPUT_QUADS],
                    staged_weights[at + 3u * OUTPUT_QUADS],
                ));
                for (var row = 0u; row < 4u; row++) {
                    let x = staged_inputs[(own_rows + row) * STAGED_ROW + quad];
                    sums[row] = fma(w[3], x.wwww, fma(w[2], x.zzzz, fma(w[1], x.yyyy, fma(w[0], x.xxxx, sums[row]))));
                }
            }
            let scale = scales(index, group);
            for (var row = 0u; row < 4u; row++) {
                totals[row] = fma(sums[row], scale, totals[row]);
            }
        }
        workgroupBarrier();
    }
    let quad = (op.first_output + index) / 4u;
    for (var row = 0u; row < 4u; row++) {
        if own_rows + row < count {
            finish(first + own_rows + row, quad, totals[row] + vectors[op.bias_at + quad]);
        }
    }
}
