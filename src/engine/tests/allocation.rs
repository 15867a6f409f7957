//! A warm step allocates nothing, on any thread.

use std::sync::atomic::Ordering;

use backend::{BackendChoice, Lora, Precision, load_draft};
use checkpoint::{Architecture, Freshness, Unmerged};

use super::scheduling::config;
use super::*;
use crate::sampling::{Bans, Sampling};
use crate::testing;
use crate::testing::heap::{self, ALLOCATIONS};

/// Between them: every sampling setting, the logit lens, pooling, masks, sliding, beams, drafts and shared prefixes.
fn requests(round: u32) -> Vec<(Operation, Vec<SequenceInput>)> {
    let prompt: Vec<u32> = (0..180).map(|index| 1 + (index * round) % 383).collect();
    let everything = Sampling {
        temperature: 0.9,
        temperature_last: true,
        top_k: 100,
        top_p: 0.9,
        min_p: 0.01,
        repetition_penalty: 1.2,
        repetition_range: 100,
        presence_penalty: 0.1,
        frequency_penalty: 0.1,
        no_repeat_ngram_size: 3,
        logit_bias: vec![(5, 1.0)],
        stop_tokens: vec![0],
        min_tokens: 4,
        min_length: 0,
        typical_p: 0.9,
        bans: Bans { always: vec![6], at_start: vec![7], phrases: vec![vec![8, 9]], allowed: vec![u32::MAX; 12] },
        seed: round.into(),
    };
    let looping = Sampling { logit_bias: vec![(5, 100.0)], temperature: 0.0, ..Sampling::default() };
    let sliding = GenerateParams { sampling: looping, slide: true, ..GenerateParams::default() };
    let scoring =
        ScoreParams { set: Some((0..384).collect()), uncertainty: true, alternatives: 25, layers: Some([0, 2].into()) };
    let streaming =
        GenerateParams { sampling: everything, top_logprobs: Some(30), incremental: true, ..GenerateParams::default() };
    let constrained = GenerateParams { constrained: true, ..GenerateParams::default() };
    let sets = Some([(prompt.len(), (9..99).collect())].into());
    vec![
        (Operation::Generate(streaming.clone()), vec![input(&prompt, 20); 3]),
        (Operation::Score(scoring), vec![SequenceInput { score_from: 1, ..input(&prompt, 0) }]),
        (Operation::Embed([1, 0].into()), vec![SequenceInput::pooling(&prompt[9..], [0..5, 4..171].into())]),
        (Operation::Generate(constrained), vec![input(&prompt[..9], 1)]),
        (Operation::Generate(sliding.clone()), vec![input(&prompt, 120)]),
        (three_beams(replies(streaming)), vec![input(&prompt, 20)]),
        (three_beams(Goal::Phrases(Box::new(ThreeTokens((0..300).collect())))), vec![input(&prompt, 6)]),
        (Operation::Generate(GenerateParams::default()), vec![SequenceInput { sets, ..input(&prompt, 2) }]),
        // These fill the pool, so that sliding sequences have someone to yield to.
        (Operation::Generate(sliding.clone()), vec![input(&prompt, 90); 2]),
        (Operation::Generate(sliding), vec![input(&prompt, 90); 2]),
    ]
}

/// Phrases of up to three of these tokens, which are the same if they have the same length.
struct ThreeTokens(Vec<u32>);

impl PhraseRule for ThreeTokens {
    fn read(&self, reply: &[u32], token: Option<u32>) -> PhraseState<'_> {
        match reply.iter().chain(&token).count() as u64 {
            key @ ..3 => PhraseState::Open { next: &self.0, key: Some(key) },
            key => PhraseState::Whole { key },
        }
    }
}

fn count_allocations_in_steps(precision: Precision) -> usize {
    let mut checkpoint = testing::checkpoint("plain");
    let Architecture { context, width, vocab, .. } = checkpoint.architecture;
    let model = ModelConfig { context, width, vocab, tokens: vocab, sampler_sets: 2, ..config(40, 4).model };
    let config = Config { model, max_queue: 11, ..config(40, 4) };
    let capacity = capacity(config.max_batch, 3);
    let backend =
        BackendChoice::Native(precision).load(&mut checkpoint, capacity, config.kv_blocks, &[1, 2, 3]).unwrap();
    let draft =
        load_draft(backend.thread_pool().unwrap(), &mut checkpoint, DraftModel::capacity(3), &[1, 2, 3]).unwrap();
    let mut bench = Bench::new(config, backend, Some(DraftModel::new(draft, context, 0.1)));
    let (mut count, mut drafted) = (0, 0);
    // Enough rounds for the prefix cache to turn over many times.
    for round in 0..30 {
        let (requests, readers): (Vec<_>, Vec<_>) = requests(round + 1)
            .into_iter()
            .map(|(operation, inputs)| bench.request(operation, inputs).unwrap())
            .unzip();
        readers[3].allow(0, &[u32::MAX; 12]);
        let sampling = Sampling { no_repeat_ngram_size: 1, ..Sampling::default() };
        let operation = Operation::Generate(GenerateParams { sampling, ..GenerateParams::default() });
        let (alone, _reader) = bench.request(operation, vec![input(&[1], 40)]).unwrap();
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        requests.into_iter().for_each(|request| bench.worker.scheduler.enqueue(request));
        bench.drain();
        // A sequence that runs alone and never repeats itself gets its drafts from the draft model.
        bench.worker.scheduler.enqueue(alone);
        let drafted_before = bench.worker.scheduler.stats.draft_tokens.get();
        bench.drain();
        drafted += bench.worker.scheduler.stats.draft_tokens.get() - drafted_before;
        // In the first round, the kernel threads may still be starting.
        count += if round == 0 { 0 } else { ALLOCATIONS.load(Ordering::Relaxed) - before };
        let succeeded = |output: &SequenceOutput| matches!(output.finish(), Some(Finish::Length | Finish::StopToken));
        assert!(readers.iter().all(|reader| reader.outputs.iter().all(succeeded)));
    }
    assert!(drafted > 0);
    count
}

#[test]
fn warm_steps_allocate_nothing() {
    heap::run_alone(|| {
        assert_eq!(Precision::ALL.map(count_allocations_in_steps), [0; 5]);
        assert!(ALLOCATIONS.load(Ordering::Relaxed) > 0, "the counter is not installed");
    });
}

#[test]
fn steps_with_several_models_and_adapters_allocate_nothing() {
    heap::run_alone(|| {
        let mut checkpoint = testing::checkpoint("fine-tunes/base");
        let Architecture { context, width, vocab, .. } = checkpoint.architecture;
        let config = Config {
            model: ModelConfig { context, width, vocab, tokens: vocab, ..config(40, 4).model },
            ..config(40, 4)
        };
        let [first, second] = [Precision::F32, Precision::Int8].map(|precision| {
            BackendChoice::Native(precision).load(&mut checkpoint, capacity(4, 1), 40, &[1, 2]).unwrap()
        });
        let mut bench = Bench::new(config, first, None);
        let adapted = ["plain", "patterns"].map(|name| {
            let adapter =
                Unmerged::open(testing::fixture("fine-tunes/adapters").join(name).to_str().unwrap(), Freshness::Cached);
            let mut adapter = adapter.unwrap().over(checkpoint.architecture, checkpoint.text.clone(), None).unwrap();
            Arc::new(Variant { lora: Some(Arc::new(Lora::load(&mut adapter).unwrap())), ..(*bench.variant).clone() })
        });
        let variants = [&adapted[..], &[Arc::clone(&bench.variant), variant(config.model, second, None)]].concat();
        let readers = Vec::from_iter(variants.iter().map(|variant| {
            bench.variant = Arc::clone(variant);
            bench.generate(&[3; 20], 30).unwrap()
        }));
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        bench.drain();
        assert_eq!(ALLOCATIONS.load(Ordering::Relaxed), before);
        assert!(readers.iter().all(|reader| reader.outputs[0].len() == 30));
    });
}
