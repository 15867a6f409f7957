//! Maps each format's tensor names to Hugging Face's, without the `transformer.` prefix.

use super::architecture::{CLASSIFIER_HEAD, LINEARS, POSITION_TABLE, UNTIED_HEAD};
use super::stored::Tensors;

/// The name components that `torch.compile` and data-parallel training insert.
const WRAPPERS: [&str; 2] = ["_orig_mod", "module"];

const USUAL_HOLDERS: [&str; 4] = ["transformer", "model", "state_dict", "model_state_dict"];

const GGUF_MODULES: [(&str, &str); 10] = [
    ("token_embd", "wte"),
    ("position_embd", "wpe"),
    ("output_norm", "ln_f"),
    ("output", "lm_head"),
    ("attn_norm", "ln_1"),
    ("attn_qkv", "attn.c_attn"),
    ("attn_output", "attn.c_proj"),
    ("ffn_norm", "ln_2"),
    ("ffn_up", "mlp.c_fc"),
    ("ffn_down", "mlp.c_proj"),
];

/// Expands OpenAI's one-letter parameter names, which some PyTorch ports kept.
fn spelled_out(parameter: &str) -> Option<&'static str> {
    match parameter {
        "w" | "g" => Some("weight"),
        "b" => Some("bias"),
        _ => None,
    }
}

/// Strips the prefixes of modules that wrap the model, and drops the tensors outside it.
pub fn from_torch(tensors: Tensors) -> Tensors {
    let tidy = |name: &str| {
        let parts = name.split('.').filter(|part| !WRAPPERS.contains(part));
        let name = parts.map(|part| spelled_out(part).unwrap_or(part)).collect::<Vec<_>>().join(".");
        name.replace("lm_head.decoder.", "lm_head.")
    };
    let tensors: Tensors = tensors.into_iter().map(|(name, tensor)| (tidy(&name), tensor)).collect();
    let prefixes = tensors.keys().filter_map(|name| name.strip_suffix(POSITION_TABLE));
    // A trainer may keep a second copy, such as a moving average, under a name of its own.
    let is_unusual = |prefix: &str| !prefix.split_terminator('.').all(|part| USUAL_HOLDERS.contains(&part));
    let first = prefixes.min_by_key(|prefix| (is_unusual(prefix), prefix.len(), *prefix));
    let Some(body) = first.map(str::to_owned) else { return tensors };
    let model = body.strip_suffix("transformer.").unwrap_or(&body);
    let heads = [UNTIED_HEAD, CLASSIFIER_HEAD].map(|head| head.trim_end_matches("weight"));
    let rename = |name: &str| {
        let beside = name.strip_prefix(model).filter(|name| heads.iter().any(|head| name.starts_with(head)));
        beside.or(name.strip_prefix(&body)).map(str::to_owned)
    };
    tensors.into_iter().filter_map(|(name, tensor)| Some((rename(&name)?, tensor))).collect()
}

/// Strips what PEFT's wrappers add. Returns `None` for the unused original of a module that was trained whole.
pub fn from_peft(name: &str) -> Option<String> {
    const PEFT_WRAPPERS: [&str; 6] = ["base_model", "model", "transformer", "base_layer", "modules_to_save", "default"];
    let parts =
        Vec::from_iter(name.split('.').filter(|part| !WRAPPERS.contains(part) && !PEFT_WRAPPERS.contains(part)));
    (!parts.contains(&"original_module")).then(|| parts.join("."))
}

/// Returns `None` for a variable that is not the model's, such as an optimiser's.
pub fn from_tensorflow(name: &str) -> Option<String> {
    let name = name.strip_prefix("model/")?;
    if matches!(name, "wte" | "wpe") {
        return Some(format!("{name}.weight"));
    }
    let (module, parameter) = name.rsplit_once('/')?;
    let module = module.strip_prefix('h').map_or(module.to_owned(), |rest| format!("h.{rest}"));
    Some(format!("{}.{}", module.replace('/', "."), spelled_out(parameter)?))
}

pub fn from_gguf(name: &str) -> String {
    let rename =
        |part| GGUF_MODULES.iter().chain(&[("blk", "h")]).find(|names| names.0 == part).map_or(part, |names| names.1);
    name.split('.').map(rename).collect::<Vec<_>>().join(".")
}

/// Marks the layers' matrices as transposed, for formats that store them as `[out, in]`.
pub fn transpose_linears(tensors: &mut Tensors) {
    for (name, tensor) in tensors {
        if name.strip_suffix(".weight").is_some_and(|module| LINEARS.iter().any(|linear| module.ends_with(linear))) {
            tensor.transpose();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Encoding, Folder, Stored};
    use super::*;

    #[test]
    fn a_moving_average_in_a_tensorflow_checkpoint_is_not_the_model() {
        for (variable, name) in [("model/wte", "wte.weight"), ("model/h3/attn/c_attn/w", "h.3.attn.c_attn.weight")] {
            assert_eq!(from_tensorflow(variable).as_deref(), Some(name));
            for copy in [format!("{variable}/ExponentialMovingAverage"), format!("ema/{variable}")] {
                assert_eq!(from_tensorflow(&copy), None, "{copy}");
            }
        }
    }

    #[test]
    fn a_pytorch_trainer_s_own_weights_outrank_their_moving_average() {
        let blob = Folder::on_disk(&testing::fixture("plain")).require("model.safetensors", "").unwrap();
        for (own, average) in [("model.", "ema."), ("state_dict.transformer.", "ema."), ("", "model_ema.")] {
            let copy = |prefix: &str, offset| {
                let tensor = Stored::new(&blob, offset, Encoding::F32, Vec::new());
                [POSITION_TABLE, "ln_f.bias"].map(|name| (format!("{prefix}{name}"), tensor.clone()))
            };
            let chosen = from_torch(copy(own, 1).into_iter().chain(copy(average, 2)).collect());
            assert_eq!([chosen[POSITION_TABLE].offset, chosen["ln_f.bias"].offset], [1, 1], "{own}");
        }
    }
}
