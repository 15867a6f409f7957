// Each workgroup samples one row as its query asks (see `device_sample.rs`): log-probabilities, penalties, filters and
// the draw. `sampling/` is the reference. Only integers are added atomically, so no result depends on timing.

const THREADS = 256u;
// Reductions have two levels, each of which combines this many values.
const FAN = 16u;
// Logits that a thread reads at once.
const RUN = 8u;
// Stands for minus infinity, which a device need not have.
const BANNED = -3e38;
// A probability of 1, where probabilities are summed as integers.
const CERTAIN = 2147483648.0;

@group(0) @binding(5) var<storage, read_write> logits: array<f32>;
@group(0) @binding(6) var<storage, read_write> samples: array<u32>;

struct Query {
    token: u32,
    top: u32,
    tokens: u32,
    inverse_temperature: f32,
    top_k: u32,
    top_p: f32,
    min_p: f32,
    fraction: f32,
    edits: u32,
}

// A token id and its logit's sort key. The larger key ranks higher, and the lower id wins a tie.
struct Candidate {
    key: u32,
    id: u32,
}

var<private> thread: u32;
var<private> start: u32;
var<private> query: Query;
var<private> largest: f32;
// Tokens below this key, or below this weight, are filtered out.
var<private> least_key: u32;
var<private> least_weight: f32;

var<workgroup> sums: array<f32, THREADS + FAN>;
var<workgroup> candidates: array<Candidate, THREADS + FAN>;
var<workgroup> bins: array<atomic<u32>, THREADS>;
var<workgroup> bin_sums: array<u32, FAN>;
var<workgroup> agreed: vec2<u32>;
var<workgroup> not_finite: atomic<u32>;
var<workgroup> unedited: array<f32, MAX_EDITS>;

// Maps a logit to an integer key that sorts in the same order.
fn key_of(logit: f32) -> u32 {
    let bits = bitcast<u32>(logit);
    return bits ^ select(0x80000000u, 0xffffffffu, bits >= 0x80000000u);
}

fn logit_of(key: u32) -> f32 {
    return bitcast<f32>(key ^ select(0xffffffffu, 0x80000000u, key >= 0x80000000u));
}

fn outranks(a: Candidate, b: Candidate) -> bool {
    return a.key > b.key || (a.key == b.key && a.id < b.id);
}

// Loads RUN logits, `stride` ids apart, from `first`. Ids from `end` on read as BANNED.
fn load_run(first: u32, stride: u32, end: u32) -> array<f32, RUN> {
    var run: array<f32, RUN>;
    for (var turn = 0u; turn < RUN; turn++) {
        let id = first + turn * stride;
        run[turn] = select(BANNED, logits[start + min(id, end - 1u)], id < end);
    }
    return run;
}

// Returns the best candidate that ranks below `limit`, among the ids `stride` apart from `first` up to `end`.
fn best_in(first: u32, stride: u32, end: u32, limit: Candidate) -> Candidate {
    var best = Candidate(0u, NONE);
    var is_finite = true;
    for (var id = first; id < end; id += RUN * stride) {
        var run = load_run(id, stride, end);
        for (var turn = 0u; turn < RUN; turn++) {
            is_finite &= (bitcast<u32>(run[turn]) & 0x7f800000u) != 0x7f800000u;
            let candidate = Candidate(key_of(run[turn]), id + turn * stride);
            if outranks(limit, candidate) && outranks(candidate, best) {
                best = candidate;
            }
        }
    }
    if !is_finite {
        atomicStore(&not_finite, 1u);
    }
    return best;
}

fn best_among(first: u32) -> Candidate {
    var best = candidates[first];
    for (var index = first + 1u; index < first + FAN; index++) {
        let other = candidates[index];
        if outranks(other, best) {
            best = other;
        }
    }
    return best;
}

fn best_of_all(own: Candidate) -> Candidate {
    candidates[thread] = own;
    workgroupBarrier();
    if thread < FAN {
        candidates[THREADS + thread] = best_among(thread * FAN);
    }
    workgroupBarrier();
    return best_among(THREADS);
}

fn sum_among(first: u32) -> f32 {
    var sum = 0.0;
    for (var index = first; index < first + FAN; index++) {
        sum += sums[index];
    }
    return sum;
}

fn sum_of_all(own: f32) -> f32 {
    sums[thread] = own;
    workgroupBarrier();
    if thread < FAN {
        sums[THREADS + thread] = sum_among(thread * FAN);
    }
    workgroupBarrier();
    return sum_among(THREADS);
}

// Returns a token's unnormalised probability: 1 for the best token, and 0 for one that is filtered out.
fn weight_of(logit: f32) -> f32 {
    let weight = select(exp(max(logit - largest, -1e30) * query.inverse_temperature), 1.0, logit == largest);
    return select(0.0, weight, key_of(logit) >= least_key && weight >= least_weight);
}

fn weight_in(first: u32, stride: u32, end: u32) -> f32 {
    var sum = 0.0;
    for (var id = first; id < end; id += RUN * stride) {
        var run = load_run(id, stride, end);
        for (var turn = 0u; turn < RUN; turn++) {
            sum += weight_of(run[turn]);
        }
    }
    return sum;
}

// Histograms the amounts of the tokens whose keys begin with `prefix`, binned by the key's byte at `shift`.
fn fill_bins(prefix: u32, shift: u32, unit: f32) {
    atomicStore(&bins[thread], 0u);
    workgroupBarrier();
    // Most tokens share their first byte, so each thread sums locally to avoid contending for one atomic.
    var bin = 0u;
    var held = 0u;
    for (var id = thread; id < query.tokens; id += RUN * THREADS) {
        var run = load_run(id, THREADS, query.tokens);
        for (var turn = 0u; turn < RUN; turn++) {
            let leading = key_of(run[turn]) >> shift;
            if leading >> 8u == prefix {
                if (leading & 255u) != bin {
                    atomicAdd(&bins[bin], held);
                    bin = leading & 255u;
                    held = 0u;
                }
                held += select(u32(weight_of(run[turn]) * unit + 0.5), 1u, unit == 0.0);
            }
        }
    }
    atomicAdd(&bins[bin], held);
    workgroupBarrier();
    if thread < FAN {
        var sum = 0u;
        for (var index = 0u; index < FAN; index++) {
            sum += atomicLoad(&bins[thread * FAN + index]);
        }
        bin_sums[thread] = sum;
    }
    workgroupBarrier();
}

// Radix select for top-k and top-p: returns the key at which the best tokens' amounts first add up to `goal`. A token's
// amount is its weight times `unit`, or 1 if `unit` is 0.
fn floor_key(goal: u32, unit: f32) -> u32 {
    // The key so far, and what is left of the goal.
    var found = vec2(0u, goal);
    for (var round = 0u; round < 4u; round++) {
        fill_bins(found.x, 24u - 8u * round, unit);
        var above = 0u;
        for (var index = 0u; index < FAN; index++) {
            above += select(0u, bin_sums[index], index > thread / FAN);
            above += select(0u, atomicLoad(&bins[thread / FAN * FAN + index]), index > thread % FAN);
        }
        // Exactly one bin reaches the goal. If rounding leaves them all short, the lowest is used.
        if above < found.y && (thread == 0u || above + atomicLoad(&bins[thread]) >= found.y) {
            agreed = vec2((found.x << 8u) | thread, found.y - above);
        }
        found = workgroupUniformLoad(&agreed);
    }
    return max(found.x, least_key);
}

fn apply_edits(edits_at: u32) {
    for (var index = thread; index < query.edits; index += THREADS) {
        let at = edits_at + EDIT_WORDS * index;
        let terms = bitcast<vec3<f32>>(vec3(table[at + 1u], table[at + 2u], table[at + 3u]));
        let logit = logits[start + table[at]];
        unedited[index] = logit;
        let biased = logit + terms.x;
        let penalised = select(biased / terms.y, biased * terms.y, biased < 0.0);
        logits[start + table[at]] = select(penalised - terms.z, BANNED, terms.z >= -BANNED);
    }
    storageBarrier();
    workgroupBarrier();
}

// Returns which of the FAN sums from `first` takes the running sum past `left`, and sets `left` to the distance into
// that sum. If rounding leaves them all short, the last nonzero one is used.
fn pass_sums(first: u32, left: ptr<function, f32>) -> u32 {
    var chosen = 0u;
    var rest = *left;
    for (var index = 0u; index < FAN; index++) {
        let sum = sums[first + index];
        if sum > 0.0 && rest >= 0.0 {
            chosen = index;
            *left = rest;
            rest -= sum;
        }
    }
    return chosen;
}

// Inverts the CDF: returns the id at which the running sum of weights passes `query.fraction` of their total. Each
// round splits a range of ids among the threads, and keeps one thread's part.
fn locate() -> u32 {
    var first = 0u;
    var end = query.tokens;
    var left = 0.0;
    var span = query.tokens;
    while span > 1u {
        let is_whole = span == query.tokens;
        span = (span + THREADS - 1u) / THREADS;
        let total = sum_of_all(weight_in(first + thread * span, 1u, min(first + (thread + 1u) * span, end)));
        left = select(left, total * query.fraction, is_whole);
        let part = pass_sums(THREADS, &left) * FAN;
        first += (part + pass_sums(part, &left)) * span;
        end = min(first + span, end);
        workgroupBarrier();
    }
    return first;
}

// Samples a token, or returns NONE if every token is banned.
fn draw() -> u32 {
    let best = best_of_all(best_in(thread, THREADS, query.tokens, Candidate(NONE, 0u)));
    var token = best.id;
    if query.inverse_temperature > 0.0 {
        largest = logit_of(best.key);
        least_key = key_of(BANNED) + 1u;
        if query.top_k > 0u {
            least_key = floor_key(query.top_k, 0.0);
        }
        if query.top_p < 1.0 {
            let total = max(sum_of_all(weight_in(thread, THREADS, query.tokens)), 1.0);
            least_key = floor_key(max(u32(query.top_p * CERTAIN), 1u), CERTAIN / total);
        }
        least_weight = query.min_p;
        token = locate();
    }
    return select(token, NONE, best.key <= key_of(BANNED));
}

// Writes the most likely tokens, and returns the largest logit and the log of the sum of e^(logit - largest).
fn report(sample_at: u32) -> vec2<f32> {
    var own = best_in(thread, THREADS, VOCAB, Candidate(NONE, 0u));
    var best = best_of_all(own);
    let peak = logit_of(best.key);
    var sum = 0.0;
    for (var id = thread; id < VOCAB; id += RUN * THREADS) {
        var run = load_run(id, THREADS, VOCAB);
        for (var turn = 0u; turn < RUN; turn++) {
            sum += exp(max(run[turn] - peak, -200.0));
        }
    }
    let log_total = log(sum_of_all(sum));
    for (var rank = 0u; rank < query.top; rank++) {
        if rank > 0u {
            // Only the previous winner's thread needs a new best candidate, and all threads help to find it.
            let owner = best.id % THREADS;
            let next = best_of_all(best_in(owner + thread * THREADS, THREADS * THREADS, VOCAB, best));
            if thread == owner {
                own = next;
            }
            best = best_of_all(own);
        }
        if thread == 0u {
            samples[sample_at + 3u + 2u * rank] = best.id;
            samples[sample_at + 4u + 2u * rank] = bitcast<u32>((logit_of(best.key) - peak) - log_total);
        }
    }
    return vec2(peak, log_total);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    let at = wanted(op.first_row + place.y).y;
    if at == 0u {
        return;
    }
    thread = index;
    start = place.y * op.output_stride * 4u;
    query = Query(
        table[at],
        table[at + 1u],
        table[at + 2u],
        bitcast<f32>(table[at + 3u]),
        table[at + 4u],
        bitcast<f32>(table[at + 5u]),
        bitcast<f32>(table[at + 6u]),
        bitcast<f32>(table[at + 7u]),
        table[at + 8u],
    );
    let edits_at = at + QUERY_WORDS;
    let sample_at = (op.first_row + place.y) * SAMPLE_WORDS;
    if thread == 0u {
        atomicStore(&not_finite, 0u);
    }
    workgroupBarrier();

    var normaliser = vec2(0.0);
    if query.top != NONE {
        normaliser = report(sample_at);
    }
    var token = query.token;
    if token == NONE {
        // No thread may edit a logit that another is still reading.
        storageBarrier();
        apply_edits(edits_at);
        token = draw();
    }
    // Log-probabilities come from the raw logits, so the sampled token's edit is undone.
    storageBarrier();
    for (var edit = thread; edit < query.edits; edit += THREADS) {
        if table[edits_at + EDIT_WORDS * edit] == token {
            logits[start + token] = unedited[edit];
        }
    }
    storageBarrier();
    workgroupBarrier();
    if thread == 0u {
        samples[sample_at] = atomicLoad(&not_finite);
        samples[sample_at + 1u] = token;
        samples[sample_at + 2u] = bitcast<u32>((logits[start + min(token, VOCAB - 1u)] - normaliser.x) - normaliser.y);
    }
}
