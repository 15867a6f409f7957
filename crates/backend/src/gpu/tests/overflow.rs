//! A NaN or an overflow must reach the outputs of the row that met it, and of no row that does not depend on that one.

use checkpoint::{Architecture, POSITION_TABLE, TOKEN_TABLE};

use super::{Weights, random_weights, saved};
use crate::tests::{BLOCKS, PRECISIONS, bits, capacity, run};
use crate::{Backend, Batch, Precision, Query, RowOutput, Want};

const WIDTH: usize = 40;
const VOCAB: usize = 70;
/// The only position at which channel 0 of the first norm's output is far from zero. There it is about 6.
const SPIKE: usize = 20;
const QUERY: usize = 0;
const KEY: usize = WIDTH;
const VALUE: usize = 2 * WIDTH;

fn set(weights: &mut Weights, name: &str, index: usize, value: f32) {
    weights.get_mut(name).unwrap()[index] = value;
}

/// Sends the spike, times `gain`, to one output of the first attention's projection.
fn route_spike(weights: &mut Weights, output: usize, gain: f32) {
    set(weights, "h.0.ln_1.weight", 0, gain);
    set(weights, "h.0.attn.c_attn.weight", output, 1.0);
}

fn load(precision: Precision, change: impl FnOnce(&mut Weights)) -> Box<dyn Backend> {
    let model = Architecture::standard(VOCAB, 32, WIDTH, 2, 2);
    let mut weights = random_weights(&model);
    for table in [TOKEN_TABLE, POSITION_TABLE] {
        for row in weights.get_mut(table).unwrap().chunks_mut(WIDTH) {
            let mean = row[1..].iter().sum::<f32>() / (WIDTH - 1) as f32;
            row.iter_mut().for_each(|value| *value -= mean);
            row[0] = 0.0;
        }
    }
    set(&mut weights, POSITION_TABLE, SPIKE * WIDTH, 100.0);
    weights.get_mut("h.0.attn.c_attn.weight").unwrap()[..3 * WIDTH].fill(0.0);
    change(&mut weights);
    let (_folder, mut checkpoint) = saved(&model, weights);
    super::gpu(precision).load(&mut checkpoint, capacity(1), BLOCKS, &text(SPIKE)).unwrap()
}

fn text(length: usize) -> Vec<u32> {
    (1..=length as u32).collect()
}

/// The first position that reports a non-finite logit, for greedy sampling, filtered sampling and scoring.
fn first_reports(backend: &mut dyn Backend) -> [Option<usize>; 3] {
    let (none, tokens) = (Query::NONE, VOCAB as u32);
    let greedy = Query { token: none, top: none, tokens, ..bytemuck::Zeroable::zeroed() };
    let filtered = Query { inverse_temperature: 1.0, top_k: 5, top_p: 0.9, fraction: 0.5, ..greedy };
    [greedy, filtered, Query { token: 1, top: 2, ..greedy }].map(|query| {
        let (mut batch, mut reports) = (Batch::new(SPIKE + 1, 1, 32), Vec::new());
        let want = batch.add_query(query, &[]);
        batch.push(0, &[0, 1], text(SPIKE + 1).into_iter().map(|token| (token, want)));
        let mut keep = |_, _, output: RowOutput| {
            let RowOutput::Sample(sample) = output else { panic!("the row was not sampled") };
            reports.push(sample.not_finite);
        };
        backend.step(&batch, &mut keep).unwrap();
        reports.iter().position(|&report| report != 0)
    })
}

#[track_caller]
fn assert_only_the_spike_fails(precisions: &[Precision], change: fn(&mut Weights)) {
    let (long, short) = (text(SPIKE + 3), text(SPIKE));
    for &precision in precisions {
        let backend = &mut *load(precision, change);
        let alone = bits(run(backend, &[&short], &[SPIKE], Want::Logits));
        // Each batch size selects a different tiling.
        for (rows, want) in [(1, Want::Hidden), (3, Want::Logits), (32, Want::Logits)] {
            let outputs = run(backend, &[&long, &short], &[rows], want);
            let first_failure = outputs.iter().position(|row| row.iter().any(|value| !value.is_finite()));
            assert_eq!(first_failure, Some(SPIKE), "{precision}, {rows} rows a step");
        }
        // This sequence reuses the failed one's KV blocks, and shares a batch with another that fails.
        for rows in [3, 32] {
            assert!(bits(run(backend, &[&short, &long], &[rows], Want::Logits)) == alone, "{precision}");
        }
        assert_eq!(first_reports(backend), [Some(SPIKE); 3], "{precision}");
    }
}

#[test]
fn a_variance_that_overflows_is_reported() {
    assert_only_the_spike_fails(&PRECISIONS, |weights| set(weights, POSITION_TABLE, SPIKE * WIDTH, 1e20));
}

#[test]
fn an_infinite_input_to_a_product_is_reported() {
    assert_only_the_spike_fails(&PRECISIONS, |weights| set(weights, "h.0.ln_1.weight", 0, 1e38));
}

#[test]
fn a_score_that_overflows_downward_is_reported() {
    assert_only_the_spike_fails(&PRECISIONS, |weights| {
        route_spike(weights, KEY, 5000.0);
        set(weights, "h.0.attn.c_attn.bias", QUERY, -1e35);
    });
}

#[test]
fn a_key_or_a_value_too_large_for_f16_is_reported() {
    let halved = [Precision::F16, Precision::Int8];
    assert_only_the_spike_fails(&halved, |weights| route_spike(weights, KEY, -20_000.0));
    assert_only_the_spike_fails(&halved, |weights| route_spike(weights, VALUE, 20_000.0));
    let in_f32 = &mut *load(Precision::F32, |weights| route_spike(weights, VALUE, 20_000.0));
    assert_eq!(first_reports(in_f32), [None; 3]);
}

/// A channel that a norm's bias makes large meets a weight that is as large as can be.
#[test]
fn an_infinite_logit_or_input_to_the_activation_is_reported_by_the_draw() {
    for (norm, channel, matrix, index) in
        [("ln_f.bias", 1, TOKEN_TABLE, (VOCAB - 1) * WIDTH + 1), ("h.0.ln_2.bias", 0, "h.0.mlp.c_fc.weight", 0)]
    {
        for weight in [f32::MAX, f32::MIN] {
            let backend = &mut *load(Precision::F32, |weights| {
                set(weights, norm, channel, 10.0);
                set(weights, matrix, index, weight);
            });
            assert_eq!(first_reports(backend), [Some(0); 3], "{matrix}");
        }
    }
}

/// GELU is zero, to the last bit of an f32, for every input below -15.
#[test]
fn a_huge_negative_input_is_no_activation() {
    let [huge, large] = [-1e38, -50.0].map(|bias| {
        let backend = &mut *load(Precision::F32, |weights| set(weights, "h.0.mlp.c_fc.bias", 0, bias));
        bits(run(backend, &[&text(3)], &[3], Want::Logits))
    });
    assert!(huge == large);
}
