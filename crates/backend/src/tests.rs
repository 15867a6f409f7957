//! What every backend must do, on tiny models of awkward shapes.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use testing::{FIXTURES, Insides};

use super::cpu::Isa;
use super::*;

/// Those that every backend has.
pub const PRECISIONS: [Precision; 3] = [Precision::F32, Precision::F16, Precision::Int8];
pub const BLOCKS: usize = 24;
const STEP_ROWS: usize = 160;

#[derive(Debug, Clone, Copy)]
pub enum Target {
    Cpu(Isa),
    #[cfg(feature = "gpu")]
    Gpu,
}

impl Target {
    fn precisions(self) -> impl Iterator<Item = Precision> {
        Precision::ALL
            .into_iter()
            .filter(move |precision| matches!(self, Self::Cpu(_)) || PRECISIONS.contains(precision))
    }
}

/// Each instruction set that this machine has, and its first GPU adapter.
fn targets() -> impl Iterator<Item = Target> {
    let targets = Isa::available().map(Target::Cpu);
    #[cfg(feature = "gpu")]
    let targets = targets.chain([Target::Gpu]);
    targets
}

fn cases() -> impl Iterator<Item = (&'static str, Target)> {
    FIXTURES.into_iter().flat_map(|name| targets().map(move |target| (name, target)))
}

pub fn capacity(threads: usize) -> Capacity {
    Capacity { step_rows: STEP_ROWS, draws: STEP_ROWS, threads }
}

pub fn sample(name: &str) -> Vec<u32> {
    testing::tokenizer(name).encode(&text::SAMPLE_TEXT).unwrap()
}

pub fn native(name: &str, precision: Precision, target: Target, threads: usize) -> Box<dyn Backend> {
    let (checkpoint, sample) = (&mut testing::checkpoint(name), &sample(name));
    let capacity = capacity(threads);
    let loaded = match target {
        Target::Cpu(isa) => Runtime::Cpu(cpu::Runtime::new(isa, ThreadPool::new(threads).unwrap())).load_alone(
            BackendChoice::Native(precision),
            checkpoint,
            capacity,
            BLOCKS,
            sample,
        ),
        #[cfg(feature = "gpu")]
        Target::Gpu => {
            BackendChoice::Gpu(precision, Adapter::for_tests(usize::MAX)).load(checkpoint, capacity, BLOCKS, sample)
        }
    };
    loaded.unwrap()
}

fn reference(name: &str) -> Box<dyn Backend> {
    Box::new(candle::Gpt2::load(&mut testing::checkpoint(name)).unwrap())
}

/// Runs the texts side by side in scattered blocks, `chunks` rows of each at a time, and returns the first text's
/// output for each position.
pub fn run(backend: &mut dyn Backend, texts: &[&[u32]], chunks: &[usize], want: Want) -> Vec<Vec<f32>> {
    let (mut batch, mut outputs) = (Batch::new(STEP_ROWS, texts.len(), 256), Vec::new());
    let (mut done, mut sizes) = (vec![0; texts.len()], chunks.iter().cycle());
    while done[0] < texts[0].len() {
        batch.clear();
        // The first text goes last, so that its rows' place in the batch varies too.
        for (index, text) in texts.iter().enumerate().rev() {
            let table: Vec<u32> = (0..BLOCKS as u32).rev().skip(index).step_by(texts.len()).collect();
            let chunk = &text[done[index]..text.len().min(done[index] + sizes.next().unwrap())];
            if !chunk.is_empty() {
                batch.push(done[index], &table, chunk.iter().map(|&token| (token, want)));
                done[index] += chunk.len();
            }
        }
        let first = batch.segments().len() - 1;
        let mut keep_first = |segment, position, output: RowOutput| {
            if segment == first {
                assert_eq!(position, outputs.len());
                outputs.push(output.values().to_vec());
            }
        };
        backend.step(&batch, &mut keep_first).unwrap();
    }
    outputs
}

/// The mean and the worst distance of the true tokens' log-probabilities from transformers'.
fn errors(backend: &mut dyn Backend, name: &str) -> (f64, f64) {
    let expected = testing::expected(name);
    let logits = run(backend, &[&expected.ids], &[13], Want::Logits);
    let error = |((logits, &next), expected): ((&Vec<f32>, &u32), &f64)| {
        let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
        (f64::from(logits[next as usize]) - total.ln() - expected).abs()
    };
    let errors: Vec<f64> = logits.iter().zip(&expected.ids[1..]).zip(&expected.logprobs).map(error).collect();
    assert_eq!(errors.len(), expected.ids.len() - 1);
    (errors.iter().sum::<f64>() / errors.len() as f64, errors.into_iter().max_by(f64::total_cmp).unwrap())
}

fn assert_close(got: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(got.len(), expected.len());
    for (got, expected) in got.iter().zip(expected) {
        assert!((got - expected).abs() <= tolerance, "{got} is not {expected}");
    }
}

#[test]
fn f32_and_the_reference_match_transformers() {
    for name in FIXTURES {
        let expected = testing::expected(name);
        for mut backend in targets().map(|target| native(name, Precision::F32, target, 2)).chain([reference(name)]) {
            let (_, worst) = errors(&mut *backend, name);
            assert!(worst < 1e-4, "{name}: {worst}");
            let hidden = run(&mut *backend, &[&expected.ids], &[40], Want::Hidden);
            assert_close(hidden.last().unwrap(), &expected.last_hidden, 1e-4);
        }
    }
}

/// Random weights of this size are far more sensitive than trained ones; `tests/server/gpt2.rs` holds the real bounds.
#[test]
fn rounded_precisions_stay_near_transformers() {
    for (name, target) in cases() {
        for (precision, tolerance) in
            [(Precision::F16, 0.004), (Precision::Int12, 0.004), (Precision::Int8, 0.1), (Precision::W8a8, 0.15)]
        {
            let (mean, _) = errors(&mut *native(name, precision, target, 2), name);
            assert!(mean < tolerance, "{name} at {precision} on {target:?}: {mean}");
        }
    }
}

/// Penalties depend on a logit's sign, so the logits themselves must be right and not only their differences.
#[test]
fn raw_logits_match_the_reference() {
    for (name, target) in cases() {
        let ids = testing::expected(name).ids;
        let expected = run(&mut *reference(name), &[&ids], &[7], Want::Logits).concat();
        let got = run(&mut *native(name, Precision::F32, target, 2), &[&ids], &[7], Want::Logits).concat();
        assert_close(&got, &expected, 5e-4);
        let rounded = run(&mut *native(name, Precision::F16, target, 2), &[&ids], &[7], Want::Logits).concat();
        assert_close(&rounded, &expected, 0.1);
    }
}

pub fn bits(logits: Vec<Vec<f32>>) -> Vec<u32> {
    logits.concat().into_iter().map(f32::to_bits).collect()
}

#[test]
fn logits_are_bit_identical_for_any_company_chunking_and_threads() {
    let texts = prop::collection::vec(prop::collection::vec(0..384u32, 30..90), 1..4);
    let chunks = prop::collection::vec(prop_oneof![1..4usize, 1..50usize], 1..6);
    let all = cases().flat_map(|(name, target)| target.precisions().map(move |precision| (name, target, precision)));
    for ((name, target, precision), threads) in all.zip((2..7).cycle()) {
        let backends = std::cell::RefCell::new([1, threads].map(|threads| native(name, precision, target, threads)));
        let result = TestRunner::new(testing::seeded(6)).run(&(&texts, &chunks), |(texts, chunks)| {
            let ([single, many], texts) =
                (&mut *backends.borrow_mut(), Vec::from_iter(texts.iter().map(Vec::as_slice)));
            let alone = run(&mut **single, &texts[..1], &[1], Want::Logits);
            prop_assert!(bits(alone) == bits(run(&mut **many, &texts, &chunks, Want::Logits)));
            Ok(())
        });
        result.unwrap_or_else(|failure| panic!("{name} at {precision} on {target:?}: {failure}"));
    }
}

/// The last layer drops the rows that want nothing, and moves the others up.
#[test]
fn an_output_is_the_same_whatever_the_other_rows_want() {
    const WANTS: [Want; 3] = [Want::Nothing, Want::Hidden, Want::Logits];
    // Runs of rows with one want, so that whole tiles, segments and steps want nothing.
    let runs = prop::collection::vec((prop::sample::select(&WANTS[..]), 1..40usize), 1..6);
    for (name, precision) in FIXTURES.into_iter().cycle().zip(Precision::ALL) {
        let (mut backend, ids) = (native(name, precision, Target::Cpu(Isa::best()), 3), testing::expected(name).ids);
        let [hidden, logits] = [Want::Hidden, Want::Logits].map(|want| run(&mut *backend, &[&ids], &[50], want));
        let backend = std::cell::RefCell::new(backend);
        let result = TestRunner::new(testing::seeded(24)).run(&runs, |runs| {
            let mut wants = runs.iter().flat_map(|&(want, rows)| std::iter::repeat_n(want, rows)).cycle();
            let mut batch = Batch::new(STEP_ROWS, 2, 256);
            for rows in [0..20, 20..ids.len().min(70)] {
                batch.clear();
                for table in [[0, 1, 2, 3, 4], [9, 8, 7, 6, 5]] {
                    batch.push(rows.start, &table, ids[rows.clone()].iter().copied().zip(&mut wants));
                }
                let mut got = BTreeMap::new();
                let mut keep = |segment, position, output: RowOutput| {
                    drop(got.insert((segment, position), output.values().to_vec()))
                };
                backend.borrow_mut().step(&batch, &mut keep).unwrap();
                for row in batch.rows() {
                    let expected = match row.want {
                        Want::Hidden => Some(&hidden[row.position]),
                        Want::Logits => Some(&logits[row.position]),
                        _ => None,
                    };
                    prop_assert!(got.get(&(row.segment, row.position)) == expected, "{row:?}");
                }
            }
            Ok(())
        });
        result.unwrap_or_else(|failure| panic!("{name} at {precision}: {failure}"));
    }
}

/// Runs one text in two steps, once for each reader. The first rows want nothing, nor does the whole first step of a
/// reader that lists no layers. Returns the outputs by reader, layer and position.
fn read_layers(
    backend: &mut dyn Backend,
    ids: &[u32],
    readers: &[(Want, &[usize])],
) -> BTreeMap<(usize, usize, usize), Vec<f32>> {
    let (mut batch, mut outputs) = (Batch::new(STEP_ROWS, readers.len(), 256), BTreeMap::new());
    for rows in [0..5, 5..ids.len()] {
        batch.clear();
        for (reader, &(want, layers)) in (0..).zip(readers) {
            let first = if layers.is_empty() { 5 } else { 2 };
            let row = |position: usize| (ids[position], if position < first { Want::Nothing } else { want });
            batch.push(rows.start, &[3 * reader, 3 * reader + 1, 3 * reader + 2], rows.clone().map(row));
            if !layers.is_empty() {
                batch.read_at(&layers.into());
            }
        }
        let mut keep = |segment, position, output: RowOutput| {
            let layer = if let RowOutput::Hidden(layer, _) | RowOutput::Lens(layer, _) = output { layer } else { 3 };
            assert!(outputs.insert((segment, layer, position), output.values().to_vec()).is_none());
        };
        backend.step(&batch, &mut keep).unwrap();
    }
    outputs
}

#[test]
fn every_layer_s_states_and_lens_match_transformers() {
    let Insides { ids, states, lens } = testing::json("insides.json");
    for mut backend in targets().map(|target| native("odd", Precision::F32, target, 2)).chain([reference("odd")]) {
        let outputs = read_layers(&mut *backend, &ids, &[(Want::Hidden, &[3, 0, 1, 2]), (Want::Logits, &[0, 1, 2, 3])]);
        assert_eq!(outputs.len(), 2 * 4 * (ids.len() - 2));
        for ((reader, layer, position), values) in outputs {
            if reader == 0 {
                assert_close(&values, &states[layer][position], 1e-4);
            } else if let Some(&next) = ids.get(position + 1) {
                let total: f32 = values.iter().map(|logit| logit.exp()).sum();
                assert_close(&[values[next as usize] - total.ln()], &[lens.logprobs[layer][position]], 1e-4);
            }
        }
    }
}

#[test]
fn a_layer_gives_the_same_bits_whether_the_pass_stops_there_or_goes_on() {
    let ids = testing::json::<Insides>("insides.json").ids;
    for (target, precision) in
        targets().flat_map(|target| target.precisions().map(move |precision| (target, precision)))
    {
        let mut backend = native("odd", precision, target, 2);
        let readers: [(Want, &[usize]); 3] =
            [(Want::Hidden, &[0, 1, 2, 3]), (Want::Logits, &[3, 2, 1, 0]), (Want::Logits, &[])];
        let together = read_layers(&mut *backend, &ids, &readers);
        assert!((5..ids.len()).all(|position| together[&(1, 3, position)] == together[&(2, 3, position)]));
        for (layer, (reader, &(want, _))) in
            (0..4).flat_map(|layer| readers[..2].iter().enumerate().map(move |reader| (layer, reader)))
        {
            let alone = read_layers(&mut *backend, &ids, &[(want, &[layer])]);
            assert_eq!(alone.len(), ids.len() - 2);
            for ((_, _, position), values) in alone {
                assert!(values == together[&(reader, layer, position)], "layer {layer} at {precision} on {target:?}");
            }
        }
    }
}

#[test]
fn a_pass_ends_at_the_deepest_layer_that_is_read() {
    let stages = |segments: &[Option<&[usize]>]| {
        let mut batch = Batch::new(4, 4, 16);
        for layers in segments {
            batch.push(0, &[0], [(0, Want::Nothing)]);
            layers.iter().for_each(|&layers| batch.read_at(&layers.into()));
        }
        Vec::from_iter(batch.stages(12).map(|stage| (stage.layers, stage.is_last)))
    };
    assert_eq!(stages(&[None, None]), [(0..12, true)]);
    assert_eq!(stages(&[Some(&[6, 0, 6]), Some(&[2])]), [(0..0, false), (0..2, false), (2..6, true)]);
    assert_eq!(stages(&[Some(&[6]), None]), [(0..6, false), (6..12, true)]);
}

#[cfg(feature = "gpu")]
#[test]
fn a_gpu_runs_w8a8_as_int8_and_int12_as_f16() {
    let kind = Device::Gpu(None).backend(Precision::W8a8).unwrap();
    assert_eq!([kind, kind.at(Precision::W8a8)].map(BackendChoice::precision), [Precision::Int8; 2]);
    assert_eq!(kind.at(Precision::Int12).precision(), Precision::F16);
}
