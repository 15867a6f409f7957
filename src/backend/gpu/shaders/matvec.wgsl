// A matrix times up to ROWS rows. So few rows leave a GPU idle unless the inputs are shared out too, so each thread
// sums one group for one output.
//
// As in `matmul.wgsl`: a group's products are summed from zero in ascending order, and then the groups' scaled sums
// are added in ascending order.

// Groups in one round.
const LANES = 16u;
const THREADS = STRIP * LANES;
// The spare quad keeps two groups out of the same memory bank.
const STAGED_GROUP = GROUP_QUADS + 1u;

@group(0) @binding(5) var<storage, read_write> output: array<vec4<f32>>;

var<workgroup> staged: array<vec4<f32>, ROWS * LANES * STAGED_GROUP>;
// [row][lane][output]
var<workgroup> group_sums: array<f32, ROWS * THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first = place.y * ROWS;
    let count = min(row_count() - first, ROWS);
    let lane = thread / STRIP;
    let index = place.x * STRIP + thread % STRIP;
    // The first threads each also gather one quad of one row's outputs.
    let gathered_row = thread / 4u;
    let gathered_index = place.x * STRIP + thread % 4u * 4u;
    prepare_rows(thread, op.first_row + first, count);

    var total = vec4(0.0);
    for (var first_group = 0u; first_group < op.groups; first_group += LANES) {
        let group = first_group + lane;
        if group < op.groups {
            for (var row = 0u; row < count; row++) {
                let quad = thread % GROUP_QUADS;
                staged[(row * LANES + lane) * STAGED_GROUP + quad] =
                    load_input(op.first_row + first, row, group * GROUP_QUADS + quad);
            }
        }
        workgroupBarrier();
        if group < op.groups {
            // Rows past `count` sum whatever is there, and are never read.
            var sums = array<f32, ROWS>();
            for (var chunk = 0u; chunk < CHUNKS; chunk++) {
                let packed = load_chunk(index, group, chunk);
                for (var quad = 0u; quad < CHUNK_QUADS; quad++) {
                    let w = unpack(packed, quad);
                    for (var row = 0u; row < ROWS; row++) {
                        let x = staged[(row * LANES + lane) * STAGED_GROUP + chunk * CHUNK_QUADS + quad];
                        sums[row] = fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sums[row]))));
                    }
                }
            }
            for (var row = 0u; row < ROWS; row++) {
                group_sums[row * THREADS + thread] = sums[row];
            }
        }
        workgroupBarrier();
        if gathered_row < count {
            for (var other = 0u; other < min(op.groups - first_group, LANES); other++) {
                let at = gathered_row * THREADS + other * STRIP + gathered_index % STRIP;
                let sums = vec4(group_sums[at], group_sums[at + 1u], group_sums[at + 2u], group_sums[at + 3u]);
                total = fma(sums, scales(gathered_index, first_group + other), total);
            }
        }
    }
    if gathered_row < count {
        let quad = (op.first_output + gathered_index) / 4u;
        finish(first + gathered_row, quad, total + vectors[op.bias_at + quad]);
    }
}
