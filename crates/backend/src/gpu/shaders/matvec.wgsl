// A matrix times few rows, as in decoding, with ROWS to a workgroup. So few rows would leave a GPU idle unless the
// inputs were split too, so each thread sums one group for one output.
//
// As in `matmul.wgsl`: a group's products are summed from zero in ascending order, and then the groups' scaled sums
// are added in ascending order.

// The number of groups summed in one round.
const LANES = 16u;
const THREADS = STRIP * LANES;
// The spare quad keeps two groups out of the same memory bank.
const STAGED_GROUP = GROUP_QUADS + 1u;

@group(0) @binding(5) var<storage, read_write> output: array<vec4<f32>>;

var<workgroup> staged: array<vec4<f32>, ROWS * LANES * STAGED_GROUP>;
// [row][lane][output]
var<workgroup> group_sums: array<f32, ROWS * THREADS>;
var<workgroup> group_scales: array<f32, THREADS>;

// The data that one thread prefetches for one round.
var<private> fetched_chunks: array<vec4<u32>, CHUNKS>;
var<private> fetched_scale: f32;
var<private> fetched_inputs: array<vec4<f32>, ROWS>;
var<private> fetched_terms: mat2x4<f32>;

fn fetch(thread: u32, index: u32, group: u32, first_row: u32, count: u32) {
    if group < op.groups {
        let quad = group * GROUP_QUADS + thread % GROUP_QUADS;
        for (var row = 0u; row < ROWS; row++) {
            fetched_inputs[row] = load_input(first_row + min(row, count - 1u), quad);
        }
        fetched_terms = load_terms(quad);
        for (var chunk = 0u; chunk < CHUNKS; chunk++) {
            fetched_chunks[chunk] = load_chunk(index, group, chunk);
        }
        fetched_scale = scales(index, group)[index % 4u];
    }
}

// Workgroups that share weights are neighbours, so that all but one find them in the cache.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first = place.x * ROWS;
    let count = min(row_count() - first, ROWS);
    let lane = thread / STRIP;
    let index = place.y * STRIP + thread % STRIP;
    // The first threads each also gather one quad of one row's outputs.
    let gathered_row = thread / 4u;
    let gathered_column = thread % 4u * 4u;
    fetch(thread, index, lane, op.first_row + first, count);
    prepare_rows(thread, op.first_row + first, count);

    var total = vec4(0.0);
    for (var first_group = 0u; first_group < op.groups; first_group += LANES) {
        for (var row = 0u; row < ROWS; row++) {
            staged[(row * LANES + lane) * STAGED_GROUP + thread % GROUP_QUADS] =
                transform(fetched_inputs[row], min(row, count - 1u), fetched_terms);
        }
        workgroupBarrier();
        if first_group + lane < op.groups {
            var sums = array<f32, ROWS>();
            for (var chunk = 0u; chunk < CHUNKS; chunk++) {
                for (var quad = 0u; quad < CHUNK_QUADS; quad++) {
                    let w = unpack(fetched_chunks[chunk], quad);
                    for (var row = 0u; row < ROWS; row++) {
                        let x = staged[(row * LANES + lane) * STAGED_GROUP + chunk * CHUNK_QUADS + quad];
                        sums[row] = fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sums[row]))));
                    }
                }
            }
            for (var row = 0u; row < ROWS; row++) {
                group_sums[row * THREADS + thread] = sums[row];
            }
            group_scales[thread] = fetched_scale;
        }
        workgroupBarrier();
        if first_group + LANES < op.groups {
            fetch(thread, index, first_group + LANES + lane, op.first_row + first, count);
        }
        if gathered_row < count {
            for (var other = 0u; other < min(op.groups - first_group, LANES); other++) {
                let at = other * STRIP + gathered_column;
                let own = gathered_row * THREADS + at;
                let sums = vec4(group_sums[own], group_sums[own + 1u], group_sums[own + 2u], group_sums[own + 3u]);
                let scale = vec4(group_scales[at], group_scales[at + 1u], group_scales[at + 2u], group_scales[at + 3u]);
                total = fma(sums, scale, total);
            }
        }
    }
    if gathered_row < count {
        let quad = (op.first_output + place.y * STRIP + gathered_column) / 4u;
        finish(first + gathered_row, quad, total + addend(first + gathered_row, quad));
    }
}
