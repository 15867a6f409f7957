//! A draft model beside a served one that is far slower, so that timing cannot decide whether it runs.

use std::time::Duration;

use backend::{Batch, RowOutput, Sink};

use super::scheduling::{CONTEXT, CONTEXT_BLOCKS, config, expected};
use super::toy::{self, Toy};
use super::*;
use crate::sampling::Sampling;
use crate::testing::Hooked;

/// It gives the same logits whatever the text.
struct Constant([f32; toy::VOCAB]);

impl Backend for Constant {
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> Result<(), BackendError> {
        sink(0, batch.segments()[0].end_position() - 1, RowOutput::Logits(&self.0));
        Ok(())
    }
}

/// Also returns the count of the draft model's steps.
fn bench(draft: impl Backend + 'static, draft_context: usize) -> (Bench, Arc<Counter>) {
    let dawdle = |_: &Batch| {
        std::thread::sleep(Duration::from_millis(2));
        Ok(())
    };
    let served = Hooked(Box::new(Toy::new(3 * CONTEXT_BLOCKS, step_rows(4))), dawdle);
    let draft_steps = Arc::<Counter>::default();
    let counter = Arc::clone(&draft_steps);
    let count = move |_: &Batch| {
        counter.add(1);
        Ok(())
    };
    let draft = DraftModel::new(Box::new(Hooked(Box::new(draft), count)), draft_context, 0.02);
    (Bench::new(config(3 * CONTEXT_BLOCKS, 4), Box::new(served), Some(draft)), draft_steps)
}

fn toy_draft(context: usize) -> Toy {
    Toy::new(context.div_ceil(BLOCK_TOKENS), DraftModel::capacity(1).step_rows)
}

/// Checks every sequence's tokens, and returns how many steps they took.
fn run(bench: &mut Bench, params: &GenerateParams, inputs: &[SequenceInput]) -> usize {
    let reader = bench.submit(params.clone(), inputs.to_vec()).unwrap();
    let steps = bench.drain();
    assert!(reader.outputs.iter().map(tokens).eq(inputs.iter().map(|input| expected(0, input, params))));
    steps
}

#[test]
fn a_good_draft_saves_more_steps_than_ngrams() {
    let ngrams_only = Bench::new(config(CONTEXT_BLOCKS, 1), Box::new(Toy::new(CONTEXT_BLOCKS, step_rows(1))), None);
    let [without, with] = [ngrams_only, bench(toy_draft(CONTEXT), CONTEXT).0]
        .map(|mut bench| run(&mut bench, &GenerateParams::default(), &[input(&[1], 300)]));
    assert!(with < without, "{with} steps against {without}");
}

#[test]
fn the_draft_model_does_not_run_beside_a_second_sequence() {
    let (mut bench, draft_steps) = bench(toy_draft(CONTEXT), CONTEXT);
    let _first = bench.generate(&[1], 300);
    while draft_steps.get() == 0 {
        assert!(bench.step(), "it never ran for a lone sequence");
    }
    let (_second, alone) = (bench.generate(&[2], 300), draft_steps.get());
    assert!((0..60).all(|_| bench.step()));
    assert_eq!(draft_steps.get(), alone);
}

#[test]
fn no_draft_model_changes_the_output() {
    let (mut poison, broken) = ([0.0; toy::VOCAB], [f32::NAN; toy::VOCAB]);
    poison[toy::POISON as usize] = 100.0;
    let benches = [
        bench(toy_draft(CONTEXT), CONTEXT),
        bench(toy_draft(20), 20),
        bench(Constant(poison), 2),
        bench(Constant(broken), CONTEXT),
    ];
    for (index, (mut bench, draft_steps)) in benches.into_iter().enumerate() {
        let sampling = Sampling { stop_tokens: vec![9], ..Sampling::default() };
        run(&mut bench, &GenerateParams { slide: true, ..GenerateParams::default() }, &[input(&[1; 200], 400)]);
        for length in [1, 90, 3, CONTEXT - 4] {
            let input = SequenceInput { score_from: 1, ..input(&vec![2; length], 60.min(CONTEXT - length)) };
            run(&mut bench, &GenerateParams { sampling: sampling.clone(), ..GenerateParams::default() }, &[input]);
        }
        assert_eq!(bench.worker.scheduler.blocks.free(), 3 * CONTEXT_BLOCKS, "draft {index}");
        assert!(draft_steps.get() > 0, "draft {index} never ran");
    }
}

/// It gives the same logits for every row, whatever the text.
struct Steady([f32; toy::VOCAB]);

impl Backend for Steady {
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> Result<(), BackendError> {
        std::thread::sleep(Duration::from_millis(2));
        let wanting = batch.rows().iter().filter(|row| row.want == backend::Want::Logits);
        wanting.for_each(|row| sink(row.segment, row.position, RowOutput::Logits(&self.0)));
        Ok(())
    }
}

/// Unshifted, the penalty would ban every token that the draft model has seen, and the served model repeats them.
#[test]
fn a_draft_whose_logits_lie_far_lower_agrees_under_a_repetition_penalty() {
    let logits: [f32; toy::VOCAB] = std::array::from_fn(|token| if token < 3 { 12.0 } else { 0.0 });
    let draft = DraftModel::new(Box::new(Constant(logits.map(|logit| logit - 100.0))), CONTEXT, 0.02);
    let mut bench = Bench::new(config(CONTEXT_BLOCKS, 1), Box::new(Steady(logits)), Some(draft));
    let sampling = Sampling { repetition_penalty: 1.2, ..Sampling::default() };
    let _reader =
        bench.submit(GenerateParams { sampling, ..GenerateParams::default() }, vec![input(&[1], 200)]).unwrap();
    let steps = bench.drain();
    assert!(steps < 100, "{steps}");
}
