// A product's input, through a layer norm whose weight and bias are at `op.vectors_at`.

// A row's sums are always split this many ways, whatever the kernel.
const NORM_LANES = 16u;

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

// Measures `count` rows from `first`. The whole workgroup must call it.
fn prepare_rows(thread: u32, first: u32, count: u32) {
    for (var task = thread; task < count * NORM_LANES; task += THREADS) {
        var sums = vec4(0.0);
        for (var quad = task % NORM_LANES; quad < WIDTH_QUADS; quad += NORM_LANES) {
            sums += input[(first + task / NORM_LANES) * WIDTH_QUADS + quad];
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
        for (var quad = task % NORM_LANES; quad < WIDTH_QUADS; quad += NORM_LANES) {
            let centred = select(vec4(0.0), input[(first + row) * WIDTH_QUADS + quad] - mean, within_width(quad));
            sums = fma(centred, centred, sums);
        }
        norm_sums[task] = sum_quad(sums);
    }
    workgroupBarrier();
    if thread < count {
        inverse_deviations[thread] = inverseSqrt(row_average(thread) + NORM_EPSILON);
    }
    workgroupBarrier();
}

fn load_input(first: u32, row: u32, quad: u32) -> vec4<f32> {
    let normal = (input[(first + row) * WIDTH_QUADS + quad] - means[row]) * inverse_deviations[row];
    return fma(normal, vectors[op.vectors_at + quad], vectors[op.vectors_at + WIDTH_QUADS + quad]);
}
