//! Several models under one scheduler, and a KV pool that changes size.

use std::time::Duration;

use backend::Batch;

use super::scheduling::{CONTEXT, CONTEXT_BLOCKS, bench, config, expected};
use super::toy::Toy;
use super::*;
use crate::testing::Hooked;

fn give_room(bench: &mut Bench, kv_blocks: usize, usable_blocks: usize) {
    bench.worker.scheduler.set_room(Room { kv_blocks, usable_blocks, has_several_variants: true });
}

/// Another model, each of whose steps takes this long.
fn another(config: Config, step_time: Duration) -> Arc<Variant> {
    let dawdle = move |_: &Batch| {
        std::thread::sleep(step_time);
        Ok(())
    };
    let toy = Toy::new(config.kv_blocks, step_rows(config.max_batch));
    variant(config.model, Box::new(Hooked(Box::new(toy), dawdle)), None)
}

#[test]
fn a_short_request_starts_at_once_beside_a_crowd_at_another_model() {
    // The crowd runs out of places in the first case, and of blocks in the second.
    for (kv_blocks, max_batch) in [(100 * CONTEXT_BLOCKS, 4), (2 * CONTEXT_BLOCKS, 8)] {
        let config = Config { max_queue: 40, ..config(kv_blocks, max_batch) };
        let mut bench = bench(config);
        give_room(&mut bench, kv_blocks, kv_blocks);
        let crowd = Vec::from_iter((0..30).flat_map(|_| bench.generate(&[1], CONTEXT - 1)));
        bench.step();
        bench.variant = another(config, Duration::ZERO);
        for _ in 0..20 {
            let short = bench.generate(&[7], 1).unwrap();
            while short.outputs[0].finish().is_none() {
                assert!(bench.step() && short.has_started());
            }
            bench.step();
        }
        bench.drain();
        assert!(crowd.iter().all(|reader| reader.outputs[0].finish() == Some(Finish::Length)));
    }
}

#[test]
fn models_share_time_and_not_steps() {
    let config = Config { speculation: false, ..config(3 * CONTEXT_BLOCKS, 4) };
    let mut bench = bench(config);
    let quick = bench.generate(&[1], 100).unwrap();
    bench.variant = another(config, Duration::from_millis(50));
    let slow = bench.generate(&[1], 100).unwrap();
    while quick.outputs[0].finish().is_none() {
        bench.step();
    }
    assert!((1..50).contains(&slow.outputs[0].len()), "{}", slow.outputs[0].len());
}

#[test]
fn a_prefix_is_reused_only_by_the_model_that_computed_it() {
    let (config, prompt) = (config(2 * CONTEXT_BLOCKS, 4), [5; 70]);
    let mut bench = bench(config);
    let models = [Arc::clone(&bench.variant), another(config, Duration::ZERO)];
    let cached = [0, 1, 0, 1].map(|index| {
        bench.variant = Arc::clone(&models[index]);
        let reader = bench.generate(&prompt, 2).unwrap();
        bench.drain();
        reader.outputs[0].cached_tokens()
    });
    assert_eq!(cached, [0, 0, 64, 64]);
}

#[test]
fn the_pool_shrinks_once_its_end_is_free_and_no_answer_changes() {
    let (all, params) = (3 * CONTEXT_BLOCKS, GenerateParams { slide: true, ..GenerateParams::default() });
    let mut bench = bench(config(all, 4));
    let inputs = [input(&[1; 40], 3 * CONTEXT), input(&[2; 90], 200), input(&[2; 90], 210)];
    let readers = inputs.clone().map(|input| bench.submit(params.clone(), vec![input]).unwrap());
    for usable in [CONTEXT_BLOCKS, all, 0, 2 * CONTEXT_BLOCKS] {
        (0..5).for_each(|_| _ = bench.step());
        let held = bench.worker.scheduler.blocks.held();
        give_room(&mut bench, all, usable);
        assert!(held <= usable || !bench.worker.scheduler.blocks.has_shrunk());
        (0..2 * CONTEXT).find(|_| !bench.step() || bench.worker.scheduler.blocks.has_shrunk()).unwrap();
        assert!(bench.worker.scheduler.blocks.has_shrunk());
    }
    bench.drain();
    for (reader, input) in readers.iter().zip(&inputs) {
        assert_eq!(tokens(&reader.outputs[0]), expected(0, input, &params));
    }
    assert_eq!(bench.worker.scheduler.blocks.free(), 2 * CONTEXT_BLOCKS);
}

#[test]
fn a_search_that_no_longer_fits_the_pool_is_told_so() {
    let mut bench = bench(config(3 * CONTEXT_BLOCKS, 4));
    let search = three_beams(replies(GenerateParams::default()));
    let (request, reader) = bench.request(search, vec![input(&[1], CONTEXT - 1)]).unwrap();
    bench.worker.scheduler.enqueue(request);
    give_room(&mut bench, CONTEXT_BLOCKS, CONTEXT_BLOCKS);
    assert_eq!(bench.drain(), 0);
    assert!(reader.outputs.iter().all(|output| output.finish() == Some(Finish::Failed(Failure::PoolShrank))));
}
