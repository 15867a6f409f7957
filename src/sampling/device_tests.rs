//! The GPU samples as the host does.

use backend::{Batch, Capacity, Device, Precision, RowOutput, Want};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::testing;

/// More than one slice of logits.
const ROWS: usize = 80;
/// The `odd` model pads its vocabulary beyond this.
const TOKENS: usize = 384;

fn any_settings(random: &mut ChaCha8Rng) -> Sampling {
    let mut pick = |values: &[f32]| *values.choose(random).unwrap();
    Sampling {
        temperature: pick(&[0.0, 1e-5, 0.7, 1.0, 1.0, 3.0, 100.0]),
        top_k: pick(&[0.0, 0.0, 1.0, 5.0, 300.0, 9999.0]) as usize,
        top_p: pick(&[1.0, 1.0, 0.0, 1e-12, 0.5, 0.9, 0.999_999_9]),
        min_p: pick(&[0.0, 0.0, 0.05, 1.0]),
        repetition_penalty: pick(&[1.0, 0.2, 1.5]),
        presence_penalty: pick(&[0.0, -2.0, 1.0]),
        frequency_penalty: pick(&[0.0, -1.0]),
        no_repeat_ngram_size: pick(&[0.0, 0.0, 1.0, 2.0]) as usize,
        logit_bias: vec![(3, pick(&[0.0, 6.0, -100.0])), (383, pick(&[0.0, 4.0]))],
        stop_tokens: (0..pick(&[1.0, 1.0, 1.0, 200.0, 384.0]) as u32).collect(),
        min_tokens: pick(&[0.0, 1000.0]) as usize,
        bans: Bans {
            always: vec![pick(&[1.0, 9.0]) as u32],
            at_start: vec![3],
            phrases: (0..30).map(|first| vec![first, 383]).collect(),
            ..Bans::default()
        },
        seed: random.random(),
        ..Sampling::default()
    }
}

/// The sampler is itself held to transformers. Only a draw within rounding of a boundary could differ.
#[test]
fn the_gpu_draws_and_scores_as_the_sampler_does() {
    let (mut checkpoint, capacity) =
        (testing::checkpoint("odd"), Capacity { step_rows: ROWS, draws: ROWS, threads: 1 });
    let mut backend =
        Device::Gpu(None).backend(Precision::F32).unwrap().load(&mut checkpoint, capacity, 5, &[1, 2]).unwrap();
    let (mut sampler, mut scorer) = (Sampler::new(TOKENS), Scorer::new(checkpoint.architecture.vocab));
    let (mut device_sampler, mut random, mut refusals) = (DeviceSampler::new(TOKENS), ChaCha8Rng::seed_from_u64(1), 0);
    for _ in 0..8 {
        let text: Vec<u32> = (0..ROWS).map(|_| random.random_range(0..30)).collect();
        let (mut batch, mut logits) = (Batch::new(ROWS, 1, ROWS), Vec::new());
        batch.push(0, &[0, 1, 2, 3, 4], text.iter().map(|&token| (token, Want::Logits)));
        backend.step(&batch, &mut |_, _, values| logits.push(values.values().to_vec())).unwrap();
        let (mut expected, mut wants) = (Vec::new(), [Want::Logits; ROWS]);
        batch.clear();
        for row in 0..ROWS {
            let (settings, top) =
                (any_settings(&mut random), *[None, Some(0), Some(3), Some(20)].choose(&mut random).unwrap());
            let draw = Draw::new(&settings, row % 3, &text[..=row], row / 2);
            let token = match row % 8 {
                0 => None,
                1 => Some(Ok(text[row]))
                    .inspect(|_| wants[row] = batch.add_query(device_sampler.score(text[row], top), &[])),
                _ => {
                    let (query, edits) = device_sampler.draw(draw, top);
                    wants[row] = batch.add_query(query, edits);
                    Some(sampler.sample(&logits[row], draw))
                }
            };
            expected.push((token, top, settings));
        }
        batch.push(0, &[0, 1, 2, 3, 4], text.iter().copied().zip(wants));
        let mut check = |_, row: usize, output: RowOutput| {
            let (Some(token), top, settings) = &expected[row] else {
                return assert_eq!(output.values(), logits[row]);
            };
            let RowOutput::Sample(sample) = output else { panic!("row {row} was not sampled") };
            let got = device_sampler.read(sample, *top);
            assert_eq!(got.as_ref().map(|got| got.0).map_err(|error| *error), *token, "{settings:?}");
            refusals += usize::from(got.is_err());
            let Ok((token, Some(got))) = got else { return };
            let expected =
                scorer.score(&logits[row], token, Extras { top: top.unwrap(), ..Extras::default() }).unwrap();
            assert!((got.of_token - expected.of_token).abs() < 1e-5 && got.top.len() == expected.top.len());
            assert!(got.top.iter().zip(expected.top).all(|(a, b)| a.0 == b.0 && (a.1 - b.1).abs() < 1e-5));
        };
        backend.step(&batch, &mut check).unwrap();
    }
    assert!(refusals > 0);
}
