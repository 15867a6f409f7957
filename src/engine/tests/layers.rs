//! Sequences that read layers other than the last. Expected values come from `tests/fixtures/make_insides.py`.

use backend::{BackendChoice, Precision};
use checkpoint::Architecture;
use serde_json::Value;

use super::scheduling::config;
use super::*;
use crate::testing;

fn bench() -> Bench {
    let mut checkpoint = testing::checkpoint("odd");
    let Architecture { context, width, layers, vocab, .. } = checkpoint.architecture;
    let model = ModelConfig { context, width, layers, vocab, tokens: vocab, ..config(40, 4).model };
    let backend = BackendChoice::Native(Precision::F32).load(&mut checkpoint, capacity(4, 1), 40, &[1, 2]).unwrap();
    Bench::new(Config { model, ..config(40, 4) }, backend, None)
}

fn run(bench: &mut Bench, operation: Operation, input: SequenceInput) -> MailboxReader {
    let (request, reader) = bench.request(operation, vec![input]).unwrap();
    bench.worker.scheduler.enqueue(request);
    bench.drain();
    assert_eq!(reader.outputs[0].finish(), Some(Finish::Length));
    reader
}

#[test]
fn the_lens_records_each_listed_layer() {
    let expected: Value = testing::json("insides.json");
    let (ids, layers): (Vec<u32>, _) = (serde_json::from_value(expected["ids"].clone()).unwrap(), [2, 0, 3, 1, 2]);
    let params = ScoreParams { set: None, uncertainty: true, alternatives: 3, layers: Some(layers.into()) };
    let reader = run(&mut bench(), Operation::Score(params), SequenceInput { score_from: 1, ..input(&ids, 0) });
    assert_eq!(reader.outputs[0].len(), ids.len() - 1);
    for ((slot, layer), index) in
        layers.into_iter().enumerate().flat_map(|layer| (0..ids.len() - 1).map(move |index| (layer, index)))
    {
        let (record, of) =
            (reader.outputs[0].record_at(index, slot), |name: &str| &expected["lens"][name][layer][index]);
        let uncertainty = record.uncertainty().unwrap();
        for (got, name) in [
            (record.logprob().unwrap(), "logprobs"),
            (uncertainty.entropy, "entropy"),
            (uncertainty.variance, "variance"),
        ] {
            assert!((f64::from(got) - of(name).as_f64().unwrap()).abs() < 2e-4, "{name} at layer {layer}: {got}");
        }
        assert_eq!(&Value::from_iter(record.top().map(|(id, _)| id)), of("best"));
    }
}

#[test]
fn a_pass_that_stops_early_reads_the_prefix_cache_and_adds_nothing_to_it() {
    let (mut bench, ids) = (bench(), Vec::from_iter(1..70));
    let mut last_state = |layer: usize| {
        let last = std::iter::once(68..69).collect();
        let reader = run(&mut bench, Operation::Embed([layer].into()), SequenceInput::pooling(&ids, last));
        (reader.outputs[0].cached_tokens(), Vec::from_iter(reader.outputs[0].vector(0, 0)))
    };
    let [early, again, whole, cached_whole, cached_early] = [2, 2, 3, 3, 2].map(&mut last_state);
    assert_eq!([early.0, again.0, whole.0, cached_whole.0, cached_early.0], [0, 0, 0, 64, 64]);
    assert!(early.1 == cached_early.1 && whole.1 == cached_whole.1 && early.1 != whole.1);
}
