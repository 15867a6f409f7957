use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::toy::{self, Toy};
use super::*;
use crate::engine::scheduler::MAX_OVERTAKES;
use crate::sampling::{Sampling, SamplingError};

pub const CONTEXT: usize = 320;
pub const CONTEXT_BLOCKS: usize = CONTEXT / BLOCK_TOKENS;

pub fn config(kv_blocks: usize, max_batch: usize) -> Config {
    let (vocab, tokens) = (toy::VOCAB, toy::VOCAB);
    let model = ModelConfig {
        context: CONTEXT,
        width: 1,
        layers: 2,
        vocab,
        tokens,
        prefix_cache: true,
        samples_on_device: false,
        sampler_sets: 1,
    };
    Config { model, kv_blocks, max_batch, max_queue: 6, speculation: true }
}

pub fn bench(config: Config) -> Bench {
    Bench::new(config, Box::new(Toy::new(config.kv_blocks, step_rows(config.max_batch))), None)
}

/// The only token that a constrained sequence's mask allows. It changes at each position, so a stale mask shows.
fn forced_token(choice: usize, generated: usize) -> u32 {
    ((choice + 5 * generated) % 9) as u32
}

/// A input's records, worked out with no engine.
pub fn expected(index: usize, input: &SequenceInput, params: &GenerateParams) -> Vec<u32> {
    let (mut window, mut records) = (input.prompt.to_vec(), input.prompt[input.score_from..].to_vec());
    for generated in 0..input.max_tokens {
        let token = if params.constrained { forced_token(index, generated) } else { toy::next_token(&window) };
        window.push(token);
        records.push(token);
        if params.sampling.stop_tokens.contains(&token) {
            break;
        }
        if window.len() > CONTEXT {
            window.drain(..window.len() - CONTEXT / 2);
        }
    }
    records
}

struct Client {
    reader: MailboxReader,
    expected: Vec<Vec<u32>>,
    masks_given: Vec<usize>,
    /// What each output held when it was first seen to have ended.
    ended: Vec<Option<(Finish, usize)>>,
    arrived: usize,
}

fn random_request(generator: &mut ChaCha8Rng) -> (GenerateParams, Vec<SequenceInput>) {
    let params = GenerateParams {
        sampling: Sampling {
            stop_tokens: if generator.random() { vec![9] } else { Vec::new() },
            ..Sampling::default()
        },
        slide: generator.random_ratio(1, 8),
        constrained: generator.random_ratio(1, 8),
        ..GenerateParams::default()
    };
    let inputs = (0..generator.random_range(1..5)).map(|_| {
        // Few openings, so that prompts often share blocks.
        let length = if generator.random_ratio(1, 5) {
            generator.random_range(1..CONTEXT)
        } else {
            generator.random_range(1..60)
        };
        let mut prompt = vec![generator.random_range(0..3); length];
        prompt[generator.random_range(0..length)] = generator.random_range(0..9);
        let max_tokens = generator.random_range(0..60);
        let max_tokens = if params.slide { 3 * max_tokens } else { max_tokens.min(CONTEXT - length) };
        let score_from = if generator.random_ratio(1, 4) { generator.random_range(1..=length) } else { length };
        SequenceInput { score_from, ..input(&prompt, max_tokens) }
    });
    let inputs = inputs.collect();
    (params, inputs)
}

#[test]
fn a_seeded_simulation_conserves_blocks_ends_each_request_once_and_starves_none() {
    const BUSY_STEPS: usize = 6000;
    /// Well short of the busy period, so that a request which waits for a lull fails.
    const MAX_WAIT_STEPS: usize = 2500;
    for seed in 0..24 {
        let mut generator = ChaCha8Rng::seed_from_u64(seed);
        let mut config =
            config(generator.random_range(CONTEXT_BLOCKS..3 * CONTEXT_BLOCKS), generator.random_range(1..9));
        (config.model.prefix_cache, config.speculation) = (seed % 4 > 0, seed % 3 > 0);
        let (mut bench, mut clients, mut completed) = (bench(config), Vec::<Client>::new(), 0);
        for step in 0.. {
            if step < BUSY_STEPS && generator.random_ratio(1, 3) {
                let (params, inputs) = random_request(&mut generator);
                let expected: Vec<_> =
                    inputs.iter().enumerate().map(|(index, input)| expected(index, input, &params)).collect();
                let (masks_given, ended) = (vec![0; inputs.len()], vec![None; inputs.len()]);
                clients.extend(bench.submit(params, inputs).map(|reader| Client {
                    reader,
                    expected,
                    masks_given,
                    ended,
                    arrived: step,
                }));
            }
            if !clients.is_empty() && generator.random_ratio(1, 150) {
                clients.swap_remove(generator.random_range(0..clients.len()));
            }
            bench.step();
            assert!(bench.queue.len() <= config.max_queue + config.max_batch, "seed {seed}");
            clients.retain_mut(|client| {
                for (index, output) in client.reader.outputs.iter().enumerate() {
                    if output.awaits_mask(output.reply().len()) && generator.random() {
                        client.reader.allow(index, &[1 << forced_token(index, client.masks_given[index])]);
                        client.masks_given[index] += 1;
                    }
                    let now = output.finish().map(|finish| (finish, output.len()));
                    assert!(client.ended[index].is_none() || client.ended[index] == now, "seed {seed}: ended twice");
                    assert!(now.is_some() || step - client.arrived < MAX_WAIT_STEPS, "seed {seed}: starved");
                    client.ended[index] = now;
                }
                // A slow reader comes for its results long after they are ready.
                let leaves = client.ended.iter().all(Option::is_some) && generator.random_ratio(1, 40);
                if leaves {
                    assert_eq!(
                        client.reader.outputs.iter().map(tokens).collect::<Vec<_>>(),
                        client.expected,
                        "seed {seed}"
                    );
                    completed += 1;
                }
                !leaves
            });
            if step >= BUSY_STEPS && clients.is_empty() {
                break;
            }
        }
        assert_eq!(bench.drain(), 0);
        assert!(completed > 30, "seed {seed}: only {completed} completed");
        assert_eq!(bench.worker.scheduler.blocks.free(), config.kv_blocks, "seed {seed}");
        let stats = &bench.worker.scheduler.stats;
        assert_eq!([&stats.waiting, &stats.running, &stats.held_blocks].map(Counter::get), [0; 3], "seed {seed}");
        assert_eq!(bench.queue.len(), 0, "seed {seed}");
    }
}

#[test]
fn a_client_that_leaves_frees_its_place_within_a_step() {
    let mut bench = bench(config(CONTEXT_BLOCKS, 1));
    let running = bench.generate(&[1], 300);
    let queued = bench.generate(&[2], 300);
    bench.step();
    assert_eq!(bench.queue.len(), 1);
    drop(queued);
    bench.step();
    assert_eq!(bench.queue.len(), 0);
    drop(running);
    assert!(!bench.step());
    assert_eq!(bench.worker.scheduler.blocks.free(), CONTEXT_BLOCKS);
}

#[test]
fn a_long_prompt_stalls_neither_a_stream_nor_a_short_prompt() {
    let mut bench = bench(Config { speculation: false, ..config(3 * CONTEXT_BLOCKS, 4) });
    let stream = bench.generate(&[1], 50).unwrap();
    let long = bench.generate(&[2; 300], 1).unwrap();
    let short = bench.generate(&[3; 20], 1).unwrap();
    for step in 1..=3 {
        bench.step();
        assert_eq!([&stream, &long, &short].map(|reader| reader.outputs[0].len()), [step, 0, 1]);
    }
}

#[test]
fn a_short_request_starts_at_once_beside_a_large_batch() {
    // The batch runs out of places in the first two cases, and of blocks in the third.
    for (kv_blocks, max_batch, sequences) in
        [(100 * CONTEXT_BLOCKS, 4, 40), (100 * CONTEXT_BLOCKS, 4, 4), (2 * CONTEXT_BLOCKS, 8, 2)]
    {
        let mut bench = bench(config(kv_blocks, max_batch));
        let inputs = (0..sequences).map(|first| input(&[first % 4], CONTEXT - 1)).collect();
        let batch = bench.submit(GenerateParams::default(), inputs).unwrap();
        for _ in 0..3 * MAX_OVERTAKES {
            bench.step();
            let short = bench.generate(&[7], 1).unwrap();
            bench.step();
            assert_eq!(short.outputs[0].finish(), Some(Finish::Length));
        }
        bench.drain();
        assert!(batch.outputs.iter().all(|output| output.finish() == Some(Finish::Length)));
    }
}

#[test]
fn a_request_that_needs_the_whole_pool_is_overtaken_only_so_often() {
    let mut bench = bench(config(CONTEXT_BLOCKS, 4));
    let mut small = vec![bench.generate(&[1], 9).unwrap()];
    let large = bench.generate(&[2; CONTEXT - 1], 1).unwrap();
    for _ in 0..200 {
        small.extend(bench.generate(&[1], 9));
        bench.step();
        if large.outputs[0].finish().is_some() {
            break;
        }
    }
    assert_eq!(small.iter().filter(|reader| reader.outputs[0].finish().is_some()).count(), 1 + MAX_OVERTAKES);
}

#[test]
fn choices_and_later_turns_reuse_full_blocks_unless_they_are_scored() {
    let (mut bench, prompt) = (bench(config(2 * CONTEXT_BLOCKS, 4)), [5; 70]);
    let mut cached = |inputs: Vec<SequenceInput>| {
        let reader = bench.submit(GenerateParams::default(), inputs).unwrap();
        bench.drain();
        reader.outputs.iter().map(SequenceOutput::cached_tokens).collect::<Vec<_>>()
    };
    assert_eq!(cached(vec![input(&prompt, 2); 3]), [0, 64, 64]);
    assert_eq!(cached(vec![input(&prompt[..64], 2)]), [48]);
    assert_eq!(cached(vec![SequenceInput { score_from: 20, ..input(&prompt, 0) }]), [16]);
}

#[test]
fn drafting_saves_steps_on_repetitive_text() {
    let steps = |speculation| {
        let mut bench = bench(Config { speculation, ..config(CONTEXT_BLOCKS, 1) });
        let _reader = bench.generate(&[1], 200);
        bench.drain()
    };
    assert_eq!(steps(false), 200);
    assert!(steps(true) < 140, "{}", steps(true));
}

#[test]
fn broken_logits_fail_their_own_sequence_alone() {
    let mut bench = bench(config(CONTEXT_BLOCKS, 4));
    let reader = bench.submit(GenerateParams::default(), vec![input(&[toy::POISON], 5), input(&[1], 5)]).unwrap();
    bench.drain();
    let finishes: Vec<_> = reader.outputs.iter().filter_map(SequenceOutput::finish).collect();
    assert_eq!(finishes, [Finish::Failed(SamplingError::NotFinite.into()), Finish::Length]);
}

#[test]
fn a_failed_sequence_leaves_nothing_in_the_prefix_cache() {
    let mut bench = bench(config(2 * CONTEXT_BLOCKS, 4));
    // It takes three steps, so blocks are published before the failure is known.
    let sound = [5; 300];
    let mut run = |prompt: &[u32]| {
        let reader = bench.generate(prompt, 1).unwrap();
        bench.drain();
        (reader.outputs[0].finish().unwrap(), reader.outputs[0].cached_tokens())
    };
    run(&sound[..40]);
    assert_eq!(run(&[&sound[..], &[toy::POISON]].concat()), (Finish::Failed(SamplingError::NotFinite.into()), 32));
    assert_eq!(run(&sound), (Finish::Length, 32));
    assert_eq!(run(&sound), (Finish::Length, 288));
}

#[test]
fn a_sliding_sequence_lets_others_run_at_its_next_slide() {
    // The others lack blocks in the first case, and a slot in the batch in the second.
    for (kv_blocks, max_batch) in [(CONTEXT_BLOCKS, 4), (4 * CONTEXT_BLOCKS, 1)] {
        let mut bench = bench(Config { speculation: false, ..config(kv_blocks, max_batch) });
        let (params, long) = (GenerateParams { slide: true, ..GenerateParams::default() }, input(&[1], 10 * CONTEXT));
        let sliding = bench.submit(params.clone(), vec![long.clone()]).unwrap();
        for _ in 0..3 {
            bench.step();
            let short = bench.generate(&[2; 40], 1).unwrap();
            assert!(!short.has_started());
            (0..=CONTEXT).find(|_| bench.step() && short.has_started()).expect("it waited past a slide");
        }
        bench.drain();
        assert_eq!(tokens(&sliding.outputs[0]), expected(0, &long, &params));
        assert_eq!(bench.worker.scheduler.stats.prompt_tokens.get(), 1 + 3 * 40);
    }
}

#[test]
fn readers_hear_of_a_worker_that_is_gone() {
    let mut bench = bench(config(CONTEXT_BLOCKS, 1));
    let reader = bench.submit(GenerateParams::default(), vec![input(&[1], 50); 2]).unwrap();
    bench.step();
    drop(bench);
    assert!(reader.outputs.iter().all(|output| output.finish() == Some(Finish::Failed(Failure::WorkerGone))));
}
