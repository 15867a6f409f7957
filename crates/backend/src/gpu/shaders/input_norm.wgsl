// Applies a layer norm to a product's input. The norm's weight and bias are at `op.vectors_at`.

// A row's sums are always split this many ways, whatever the kernel.
const NORM_LANES = GROUP_QUADS;

var<workgroup> norm_sums: array<f32, ROWS * NORM_LANES>;
var<workgroup> means: array<f32, ROWS>;
var<workgroup> inverse_deviations: array<f32, ROWS>;

fn within_width(quad: u32) -> vec4<bool> {
    return vec4(4u * quad) + vec4(0u, 1u, 2u, 3u) < vec4(WIDTH);
}

fn row_average(row: u32) -> f32 {
    var sum = 0.0;
    for (var lane = 0u; lane < NORM_LANES; lane++) {
        sum += norm_sums[row * NORM_LANES + lane];
    }
    return sum / f32(WIDTH);
}

// Computes the mean and variance of `count` rows from `first`. The whole workgroup must call this.
fn prepare_rows(thread: u32, first: u32, count: u32) {
    for (var task = thread; task < count * NORM_LANES; task += THREADS) {
        var sums = vec4(0.0);
        for (var turn = 0u; turn < WIDTH_QUADS / NORM_LANES; turn++) {
            sums += load_input(first + task / NORM_LANES, turn * NORM_LANES + task % NORM_LANES);
        }
        norm_sums[task] = sum_quad(sums);
    }
    workgroupBarrier();
    if thread < count {
        means[thread] = row_average(thread);
    }
    workgroupBarrier();
    for (var task = thread; task < count * NORM_LANES; task += THREADS) {
        let row = task / NORM_LANES;
        let mean = means[row];
        var sums = vec4(0.0);
        for (var turn = 0u; turn < WIDTH_QUADS / NORM_LANES; turn++) {
            let quad = turn * NORM_LANES + task % NORM_LANES;
            let centred = select(vec4(0.0), load_input(first + row, quad) - mean, within_width(quad));
            sums = fma(centred, centred, sums);
        }
        norm_sums[task] = sum_quad(sums);
    }
    workgroupBarrier();
    if thread < count {
        inverse_deviations[thread] = inverseSqrt(finite_or_nan(row_average(thread)) + NORM_EPSILON);
    }
    workgroupBarrier();
}

fn load_terms(quad: u32) -> mat2x4<f32> {
    return mat2x4(vectors[op.vectors_at + quad], vectors[op.vectors_at + WIDTH_QUADS + quad]);
}

// `row` is relative to the `first` that `prepare_rows` was given.
fn transform(x: vec4<f32>, row: u32, terms: mat2x4<f32>) -> vec4<f32> {
    return fma((x - means[row]) * inverse_deviations[row], terms[0], terms[1]);
}
