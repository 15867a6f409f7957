// Each workgroup computes what one row's adapter adds to a product. `weights` holds the adapters, each laid out as in
// `lora.rs`. The ranks are taken RANKS at a time: LANES threads sum each one's product with the input, and then all
// threads add those ranks to the outputs.

const ROWS = 1u;
const RANKS = 8u;
const LANES = 16u;
const THREADS = RANKS * LANES;

@group(0) @binding(5) var<storage, read_write> output: array<f32>;

var<workgroup> partial_sums: array<f32, THREADS>;
var<workgroup> products: array<f32, RANKS>;

fn word(at: u32) -> u32 {
    return weights[at / 4u][at % 4u];
}

fn factor(at: u32) -> f32 {
    return bitcast<f32>(word(at));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = place.y;
    let adapter = table[HEADER_WORDS + ROW_WORDS * row + 3u];
    let start = select(adapter, 0u, adapter == NONE);
    let rank = select(word(start + op.entry + 1u), 0u, adapter == NONE);
    let down = start + word(start + op.entry);
    let up = down + rank * op.inputs;
    let stored_outputs = 4u * op.output_stride;
    let stored_run = (op.run + 3u) / 4u * 4u;
    for (var stored = thread; stored < stored_outputs; stored += THREADS) {
        output[row * stored_outputs + stored] = 0.0;
    }
    prepare_rows(thread, row, 1u);

    for (var first = 0u; first < rank; first += RANKS) {
        let own = down + min(first + thread / LANES, rank - 1u) * op.inputs;
        var sum = 0.0;
        for (var quad = thread % LANES; 4u * quad < op.inputs; quad += LANES) {
            let x = transform(load_input(row, quad), 0u, load_terms(quad));
            for (var part = 0u; part < min(4u, op.inputs - 4u * quad); part++) {
                sum = fma(factor(own + 4u * quad + part), x[part], sum);
            }
        }
        partial_sums[thread] = sum;
        workgroupBarrier();
        if thread < RANKS {
            var total = 0.0;
            for (var lane = 0u; lane < LANES; lane++) {
                total += partial_sums[thread * LANES + lane];
            }
            products[thread] = total;
        }
        workgroupBarrier();
        for (var stored = thread; stored < stored_outputs; stored += THREADS) {
            if stored % stored_run < op.run && stored / stored_run < op.runs {
                let column = up + stored / stored_run * op.run + stored % stored_run;
                var update = output[row * stored_outputs + stored];
                for (var index = 0u; index < min(RANKS, rank - first); index++) {
                    update = fma(factor(column + (first + index) * op.runs * op.run), products[index], update);
                }
                output[row * stored_outputs + stored] = update;
            }
        }
    }
}
