// A matrix times many rows. A workgroup takes a tile of ROWS rows by 64 outputs through shared memory, a group of
// inputs at a time, and each thread keeps four rows by four outputs in registers.
//
// As in `matvec.wgsl`: a group's products are summed from zero in ascending order, and then the groups' scaled sums
// are added in ascending order.

const TILE_OUTPUTS = 64u;
const OUTPUT_QUADS = TILE_OUTPUTS / 4u;
const THREADS = ROWS / 4u * OUTPUT_QUADS;
const OWN_INPUTS = ROWS * GROUP_QUADS / THREADS;
const OWN_CHUNKS = CHUNKS * TILE_OUTPUTS / THREADS;
// The spare quad spreads the rows over the memory banks.
const STAGED_ROW = GROUP_QUADS + 1u;

@group(0) @binding(5) var<storage, read_write> output: array<vec4<f32>>;

var<workgroup> staged_inputs: array<vec4<f32>, ROWS * STAGED_ROW>;
// [quad of inputs][output % 4][output / 4], so that neighbouring threads read neighbouring quads.
var<workgroup> staged_weights: array<vec4<f32>, GROUP_QUADS * TILE_OUTPUTS>;

// The data that one thread stages for one group, prefetched while the previous group is being summed.
var<private> fetched_chunks: array<vec4<u32>, OWN_CHUNKS>;
var<private> fetched_inputs: array<vec4<f32>, OWN_INPUTS>;
var<private> fetched_terms: mat2x4<f32>;

fn staged_row(thread: u32, turn: u32) -> u32 {
    return (turn * THREADS + thread) / GROUP_QUADS;
}

fn staged_chunk(thread: u32, turn: u32) -> u32 {
    return (turn * THREADS + thread) / TILE_OUTPUTS;
}

fn fetch(thread: u32, first_index: u32, group: u32, first_row: u32, count: u32) {
    let quad = group * GROUP_QUADS + thread % GROUP_QUADS;
    for (var turn = 0u; turn < OWN_INPUTS; turn++) {
        fetched_inputs[turn] = load_input(first_row + min(staged_row(thread, turn), count - 1u), quad);
    }
    fetched_terms = load_terms(quad);
    for (var turn = 0u; turn < OWN_CHUNKS; turn++) {
        fetched_chunks[turn] = load_chunk(first_index + thread % TILE_OUTPUTS, group, staged_chunk(thread, turn));
    }
}

fn stage(thread: u32, count: u32) {
    for (var turn = 0u; turn < OWN_INPUTS; turn++) {
        let row = staged_row(thread, turn);
        staged_inputs[row * STAGED_ROW + thread % GROUP_QUADS] =
            transform(fetched_inputs[turn], min(row, count - 1u), fetched_terms);
    }
    let column = thread % TILE_OUTPUTS;
    for (var turn = 0u; turn < OWN_CHUNKS; turn++) {
        for (var quad = 0u; quad < CHUNK_QUADS; quad++) {
            let at = (staged_chunk(thread, turn) * CHUNK_QUADS + quad) * TILE_OUTPUTS;
            staged_weights[at + column % 4u * OUTPUT_QUADS + column / 4u] = unpack(fetched_chunks[turn], quad);
        }
    }
}

// Workgroups that share weights are neighbours, so that all but one find them in the cache.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first = place.x * ROWS;
    let count = min(row_count() - first, ROWS);
    let own_rows = thread / OUTPUT_QUADS * 4u;
    let own_quad = thread % OUTPUT_QUADS;
    let index = place.y * TILE_OUTPUTS + 4u * own_quad;
    fetch(thread, place.y * TILE_OUTPUTS, 0u, op.first_row + first, count);
    prepare_rows(thread, op.first_row + first, count);

    var totals = array<vec4<f32>, 4>();
    for (var group = 0u; group < op.groups; group++) {
        stage(thread, count);
        workgroupBarrier();
        let scale = scales(index, group);
        if group + 1u < op.groups {
            fetch(thread, place.y * TILE_OUTPUTS, group + 1u, op.first_row + first, count);
        }
        if own_rows < count {
            var sums = array<vec4<f32>, 4>();
            for (var quad = 0u; quad < GROUP_QUADS; quad++) {
                let at = quad * TILE_OUTPUTS + own_quad;
                // The transpose gives `w` one column for each input.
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
            for (var row = 0u; row < 4u; row++) {
                totals[row] = fma(sums[row], scale, totals[row]);
            }
        }
        workgroupBarrier();
    }
    let quad = (op.first_output + index) / 4u;
    for (var row = 0u; row < 4u; row++) {
        if own_rows + row < count {
            finish(first + own_rows + row, quad, totals[row] + addend(first + own_rows + row, quad));
        }
    }
}
