//! A fine-tune with outlying weights is as faithful at the default precision as at f16.

use std::path::Path;

use serde_json::json;

use crate::harness::*;
use crate::weights::change_tensors;

/// The width of `plain`.
const WIDTH: usize = 48;

fn logprobs(model: &Path, flags: &[&str]) -> Vec<f64> {
    let mut command = binary();
    command.arg("--model").arg(model).args(flags);
    let body = json!({"prompt": expected("plain/expected.json")["ids"], "max_tokens": 0, "echo": true, "logprobs": 0});
    numbers(&list(&Server::start(command).choice(body)["logprobs"]["token_logprobs"])[1..])
}

#[track_caller]
fn assert_as_close_as_f16(model: &Path, exact: &[f64]) {
    let [default, f16] = [&[][..], &["--precision", "f16"]].map(|flags| {
        let errors = logprobs(model, flags).into_iter().zip(exact).map(|(got, exact)| (got - exact).abs());
        errors.sum::<f64>() / exact.len() as f64
    });
    assert!(default < 2.5 * f16 && default < 0.004, "{default} against {f16}");
}

/// Each change moves a factor from one layer to the next, so transformers' figures for `plain` still hold.
#[test]
fn channels_whose_weights_are_a_thousand_times_the_others_or_a_thousandth_lose_nothing() {
    let folder = tempfile::tempdir().unwrap();
    copy_fixture("plain", folder.path());
    let file = folder.path().join("model.safetensors");
    let factor = |channel: usize| [1000.0, 0.001].get(channel % 11).copied().unwrap_or(1.0);
    let divide_rows = |values: &mut [f32]| {
        let rows = values.chunks_mut(values.len() / WIDTH).enumerate();
        rows.for_each(|(input, row)| row.iter_mut().for_each(|weight| *weight /= factor(input)));
    };
    let multiply =
        |values: &mut [f32]| values.iter_mut().enumerate().for_each(|(channel, value)| *value *= factor(channel));
    ["ln_2.weight", "ln_2.bias"].iter().for_each(|name| change_tensors(&file, name, multiply));
    change_tensors(&file, "c_fc.weight", divide_rows);
    // A value's channel is an output of one matrix and an input of the next.
    let multiply_values =
        |values: &mut [f32]| values.chunks_mut(3 * WIDTH).for_each(|row| multiply(&mut row[2 * WIDTH..]));
    ["c_attn.weight", "c_attn.bias"].iter().for_each(|name| change_tensors(&file, name, multiply_values));
    change_tensors(&file, "attn.c_proj.weight", divide_rows);
    assert_as_close_as_f16(folder.path(), &numbers(list(&expected("plain/expected.json")["logprobs"])));
}

/// Nothing reads the unit that it feeds, so its own rounding cannot hide that of the other weights.
#[test]
fn a_lone_weight_ten_thousand_times_the_others_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    copy_fixture("plain", folder.path());
    let file = folder.path().join("model.safetensors");
    change_tensors(&file, "mlp.c_proj.weight", |values| values[7 * WIDTH..][..WIDTH].fill(0.0));
    change_tensors(&file, "c_fc.weight", |values| values[5 * values.len() / WIDTH + 7] = 3000.0);
    assert_as_close_as_f16(folder.path(), &logprobs(folder.path(), &["--precision", "f32"]));
}
