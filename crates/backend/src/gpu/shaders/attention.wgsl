// Each workgroup computes one head of one row. It walks the sequence's KV blocks in tiles with an online softmax, as
// FlashAttention does. Tiles start from position 0, so batching cannot change the order of the sums.

// THREADS is also the number of positions in a tile: each thread scores one.
const THREADS = 128u;
// To sum values, threads form LANES sets of SPAN. A set takes every LANESth position and splits its quads.
const SPAN = 16u;
const LANES = THREADS / SPAN;
const OWN_QUADS = (HEAD_QUADS + SPAN - 1u) / SPAN;
// Positions that a thread reads at once.
const RUN = 8u;
const LOWEST = -3e38;

@group(0) @binding(5) var<storage, read_write> output: array<f32>;

var<workgroup> query: array<vec4<f32>, HEAD_QUADS>;
var<workgroup> slots: array<u32, THREADS>;
var<workgroup> scores: array<f32, THREADS>;
// Each lane's largest score in a tile, and at the end its sum of weights.
var<workgroup> by_lane: array<f32, LANES>;
var<workgroup> mixtures: array<vec4<f32>, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let head = place.x;
    let row = place.y;
    let positions = row_position(row) + 1u;
    let lane = thread / SPAN;
    for (var quad = thread; quad < HEAD_QUADS; quad += THREADS) {
        query[quad] = input[row * op.input_stride + head * HEAD_QUADS + quad] * op.scale;
    }
    workgroupBarrier();

    var largest = LOWEST;
    var total = 0.0;
    var mixture = array<vec4<f32>, OWN_QUADS>();
    for (var first = 0u; first < positions; first += THREADS) {
        let count = min(positions - first, THREADS);
        if thread < count {
            let slot = kv_slot(row, first + thread) + head * HEAD_QUADS;
            var sums = vec4(0.0);
            for (var first_quad = 0u; first_quad < HEAD_QUADS; first_quad += SPAN) {
                var key: array<vec4<f32>, SPAN>;
                for (var quad = 0u; quad < SPAN; quad++) {
                    key[quad] = load_kv(slot + min(first_quad + quad, HEAD_QUADS - 1u));
                }
                for (var quad = 0u; quad < SPAN; quad++) {
                    if first_quad + quad < HEAD_QUADS {
                        sums = fma(query[first_quad + quad], key[quad], sums);
                    }
                }
            }
            scores[thread] = finite_or_nan(sum_quad(sums));
            slots[thread] = slot + HEADS * HEAD_QUADS;
        }
        workgroupBarrier();
        if thread < LANES {
            var best = largest;
            for (var index = thread; index < count; index += LANES) {
                best = max(best, scores[index]);
            }
            by_lane[thread] = best;
        }
        workgroupBarrier();
        let before = largest;
        for (var other = 0u; other < LANES; other++) {
            largest = max(largest, by_lane[other]);
        }
        let fade = exp(max(before - largest, -200.0));
        total *= fade;
        for (var own = 0u; own < OWN_QUADS; own++) {
            mixture[own] *= fade;
        }
        for (var run = lane; run < count; run += RUN * LANES) {
            for (var turn = 0u; turn < RUN; turn++) {
                let index = min(run + turn * LANES, count - 1u);
                let weight = select(0.0, exp(scores[index] - largest), run + turn * LANES < count);
                total += weight;
                for (var own = 0u; own < OWN_QUADS; own++) {
                    let quad = min(own * SPAN + thread % SPAN, HEAD_QUADS - 1u);
                    mixture[own] = fma(vec4(weight), load_kv(slots[index] + quad), mixture[own]);
                }
            }
        }
        workgroupBarrier();
    }

    if thread % SPAN == 0u {
        by_lane[lane] = total;
    }
    for (var own = 0u; own < OWN_QUADS; own++) {
        mixtures[thread] = mixture[own];
        workgroupBarrier();
        let channel = own * SPAN * 4u + thread;
        if thread < SPAN * 4u && channel < HEAD_SIZE {
            var sum = 0.0;
            var weight = 0.0;
            for (var other = 0u; other < LANES; other++) {
                sum += mixtures[other * SPAN + thread / 4u][thread % 4u];
                weight += by_lane[other];
            }
            output[row * WIDTH_QUADS * 4u + head * HEAD_SIZE + channel] = sum / weight;
        }
        workgroupBarrier();
    }
}
