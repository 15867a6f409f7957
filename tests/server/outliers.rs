//! A fine-tune with outlying weights is as faithful at the default precision as at f16.

use std::path::Path;

use serde_json::json;

use crate::harness::*;
use crate::weights::change_tensors;

/// The width of `plain`.
const WIDTH: usize = 48;

fn mean_error(model: &Path, flags: &[&str]) -> f64 {
    let (mut command, expected) = (binary(), expected("plain/expected.json"));
    command.arg("--model").arg(model).args(flags);
    let choice =
        Server::start(command).choice(json!({"prompt": expected["ids"], "max_tokens": 0, "echo": true, "logprobs": 0}));
    let (got, expected) =
        (numbers(&list(&choice["logprobs"]["token_logprobs"])[1..]), numbers(list(&expected["logprobs"])));
    got.iter().zip(&expected).map(|(got, expected)| (got - expected).abs()).sum::<f64>() / expected.len() as f64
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
    let (default, f16) = (mean_error(folder.path(), &[]), mean_error(folder.path(), &["--precision", "f16"]));
    assert!(default < 2.5 * f16 && default < 0.004, "{default} against {f16}");
}
