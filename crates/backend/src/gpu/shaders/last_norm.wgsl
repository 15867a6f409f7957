// Each workgroup applies the final norm to one wanted row. A row bound for the LM head is also conditioned (see
// `conditioning.rs`) by the mean row, inverse scales and mean hidden state at `op.bias_at`.

const ROWS = 1u;
const THREADS = 64u;

@group(0) @binding(5) var<storage, read_write> output: array<vec4<f32>>;

var<workgroup> offsets: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = wanted(place.y).x;
    let start = place.y * op.output_stride;
    prepare_rows(thread, row, 1u);
    var offset = vec4(0.0);
    for (var quad = thread; quad < WIDTH_QUADS; quad += THREADS) {
        let hidden = transform(load_input(row, quad), 0u, load_terms(quad));
        let at = op.bias_at + quad;
        offset = fma(hidden, vectors[at], offset);
        let conditioned = (hidden - vectors[at + 2u * WIDTH_QUADS]) * vectors[at + WIDTH_QUADS];
        output[start + quad] = select(hidden, conditioned, place.y < table[HEAD_ROWS_AT]);
    }
    offsets[thread] = sum_quad(offset);
    workgroupBarrier();
    if thread == 0u {
        var sum = 0.0;
        for (var other = 0u; other < THREADS; other++) {
            sum += offsets[other];
        }
        output[start + WIDTH_QUADS] = vec4(sum);
    }
}
