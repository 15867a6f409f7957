use std::sync::atomic::AtomicU32;

use candle_core::{Device, Tensor};
use candle_transformers::generation::{LogitsProcessor, Sampling as Strategy};
use serde_json::Value;

use super::*;
use crate::testing;

/// Distributions from transformers' logits processors.
#[derive(serde::Deserialize)]
struct Fixture {
    logits: Vec<f32>,
    history: Vec<u32>,
    generated: usize,
    stop_token: u32,
    cases: Vec<Case>,
}

#[derive(serde::Deserialize)]
struct Case {
    settings: Value,
    probabilities: Vec<f64>,
}

fn fixture() -> Fixture {
    testing::json("sampling.json")
}

fn draw(settings: &Sampling) -> Draw<'_> {
    Draw::new(settings, 0, &[], 0)
}

#[test]
fn each_filter_and_their_combinations_match_transformers() {
    let Fixture { logits, history, generated, stop_token, cases } = fixture();
    let mut sampler = Sampler::new(logits.len());
    for Case { settings: given, probabilities } in cases {
        let number = |key: &str, default: f32| given[key].as_f64().map_or(default, |value| value as f32);
        let settings = Sampling {
            temperature: number("temperature", 1.0),
            top_k: number("top_k", 0.0) as usize,
            top_p: number("top_p", 1.0),
            min_p: number("min_p", 0.0),
            typical_p: number("typical_p", 1.0),
            repetition_penalty: number("repetition_penalty", 1.0),
            repetition_range: number("repetition_penalty_range", f32::MAX) as usize,
            temperature_last: given["temperature_last"] == true,
            no_repeat_ngram_size: number("no_repeat_ngram_size", 0.0) as usize,
            min_tokens: number("min_tokens", 0.0) as usize,
            logit_bias: serde_json::from_value(given["logit_bias"].clone()).unwrap_or_default(),
            stop_tokens: vec![stop_token],
            ..Sampling::default()
        };
        let got = sampler.distribution(&logits, Draw { history: &history, generated, ..draw(&settings) });
        for (id, (got, expected)) in got.iter().zip(&probabilities).enumerate() {
            assert!((got - expected).abs() <= 1e-5 * expected, "{given}: token {id} has {got}, not {expected}");
        }
    }
}

/// OpenAI's definition: `logit - count * frequency_penalty - (count > 0) * presence_penalty`, over the reply.
#[test]
fn presence_and_frequency_count_the_reply_alone() {
    let settings = Sampling { presence_penalty: 0.5, frequency_penalty: 0.25, ..Sampling::default() };
    let got =
        Sampler::new(4).distribution(&[0.0; 4], Draw { history: &[0, 0, 1, 2, 2, 2], generated: 4, ..draw(&settings) });
    for (probability, expected) in got.iter().zip([0.0, -0.75, -1.25, 0.0]) {
        assert!(((probability / got[3]).ln() - expected).abs() < 1e-6);
    }
}

#[test]
fn draws_are_distributed_like_candles() -> candle_core::Result<()> {
    const DRAWS: usize = 20_000;
    let Fixture { logits, history, .. } = fixture();
    let penalised =
        candle_transformers::utils::apply_repeat_penalty(&Tensor::new(&*logits, &Device::Cpu)?, 1.2, &history)?;
    let base = Sampling { temperature: 0.8, repetition_penalty: 1.2, ..Sampling::default() };
    // candle does not renormalise between top-k and top-p, so the two together are left to transformers.
    for (settings, strategy) in [
        (Sampling { temperature: 0.0, ..base.clone() }, Strategy::ArgMax),
        (Sampling { top_k: 12, ..base.clone() }, Strategy::TopK { k: 12, temperature: 0.8 }),
        (Sampling { top_p: 0.7, ..base.clone() }, Strategy::TopP { p: 0.7, temperature: 0.8 }),
        (base, Strategy::All { temperature: 0.8 }),
    ] {
        let (mut sampler, mut processor) = (Sampler::new(logits.len()), LogitsProcessor::from_sampling(1, strategy));
        let mut counts = vec![(0.0_f64, 0.0_f64); logits.len()];
        for choice in 0..DRAWS {
            counts[sampler.sample(&logits, Draw { choice, history: &history, ..draw(&settings) }).unwrap() as usize]
                .0 += 1.0;
            counts[processor.sample(&penalised)? as usize].1 += 1.0;
        }
        for (ours, theirs) in counts {
            // Five standard deviations of the difference between two counts.
            assert!((ours - theirs).abs() <= 5.0 * (ours + theirs).sqrt(), "{settings:?}: {ours} against {theirs}");
        }
    }
    Ok(())
}

#[test]
fn a_draw_depends_on_seed_choice_and_position() {
    let mut sampler = Sampler::new(50_000);
    let mut token = |seed, choice, generated| {
        sampler
            .sample(&[0.0; 50_000], Draw { choice, generated, ..draw(&Sampling { seed, ..Sampling::default() }) })
            .unwrap()
    };
    let first = token(1, 0, 0);
    assert!([token(2, 0, 0), token(1, 1, 0), token(1, 0, 1)].iter().all(|&other| other != first));
    assert_eq!(token(1, 0, 0), first);
}

#[test]
fn padding_and_masks_rule_tokens_out() {
    let (mut sampler, greedy) = (Sampler::new(3), Sampling { temperature: 0.0, ..Sampling::default() });
    assert_eq!(sampler.sample(&[1.0, 2.0, 2.0, 9.0], draw(&greedy)), Ok(1));
    let mut masked =
        |bits| sampler.sample(&[1.0, 2.0, 0.0], Draw { allowed: Some(&[AtomicU32::new(bits)]), ..draw(&greedy) });
    assert_eq!((masked(0b101), masked(0)), (Ok(0), Err(SamplingError::NothingAllowed)));
}

#[test]
fn a_logit_that_is_not_finite_is_reported_even_where_it_is_banned() {
    const VOCAB: usize = 300;
    let (mut sampler, mut scorer) = (Sampler::new(VOCAB), Scorer::new(VOCAB));
    for broken in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for token in 0..VOCAB {
            let mut logits = [1.0; VOCAB];
            logits[token] = broken;
            let banning = Sampling { stop_tokens: vec![token as u32], min_tokens: 1, ..Sampling::default() };
            for settings in [Sampling { temperature: 0.0, ..Sampling::default() }, banning] {
                assert_eq!(sampler.sample(&logits, draw(&settings)), Err(SamplingError::NotFinite));
            }
            for set in [None, Some(&[0][..])] {
                assert_eq!(
                    scorer.score(&logits, 7, Extras { top: 1, set, uncertainty: false }).err(),
                    Some(SamplingError::NotFinite)
                );
            }
        }
    }
}

#[test]
fn logprobs_match_a_plain_log_softmax() {
    let logits = fixture().logits;
    let log_total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
    let near = |got: f32, logit: f32| (f64::from(got) - (f64::from(logit) - log_total)).abs() < 1e-5;
    let mut ranked: Vec<u32> = (0..logits.len() as u32).collect();
    ranked.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
    let mut scorer = Scorer::new(logits.len());
    let logprobs = logits.iter().map(|&logit| f64::from(logit) - log_total);
    let entropy = -logprobs.clone().map(|logprob| logprob.exp() * logprob).sum::<f64>();
    let variance: f64 = logprobs.map(|logprob| logprob.exp() * (logprob + entropy).powi(2)).sum();
    for count in [0, 1, 3, 21, logits.len()] {
        let got = scorer.score(&logits, 599, Extras { top: count, set: Some(&[1, 2]), uncertainty: true }).unwrap();
        let Uncertainty { rank, entropy: got_entropy, variance: got_variance } = got.uncertainty.unwrap();
        assert!((f64::from(got_variance) - variance).abs() < 1e-4);
        assert!(ranked[rank as usize - 1] == 599 && (f64::from(got_entropy) - entropy).abs() < 1e-5);
        assert!(near(got.of_token, logits[599]) && near(got.of_set, (logits[1].exp() + logits[2].exp()).ln()));
        assert_eq!(got.top.iter().map(|&(id, _)| id).collect::<Vec<_>>(), ranked[..count]);
        assert!(got.top.iter().all(|&(id, logprob)| near(logprob, logits[id as usize])));
    }
}
