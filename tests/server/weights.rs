//! Writes models and adapters that are too many, or too large, to be fixtures.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use candle_core::{Device, Tensor};
use serde_json::json;

/// The file is dated a little earlier, so that a reload does not wait to see whether it is still being written.
fn save(tensors: &HashMap<String, Tensor>, file: &Path) {
    candle_core::safetensors::save(tensors, file).unwrap();
    let written = std::fs::File::options().write(true).open(file).unwrap();
    written.set_modified(SystemTime::now() - Duration::from_secs(1)).unwrap();
}

/// Changes one element in the middle of a tensor.
pub fn set_weight(file: &Path, name: &str, value: f32) {
    change_tensors(file, name, |values| values[values.len() / 2] = value);
}

pub fn zero_tensors(file: &Path, ending: &str) {
    change_tensors(file, ending, |values| values.fill(0.0));
}

/// Changes each tensor whose name has this ending. The file is replaced in one step, as a careful deployment does it.
pub fn change_tensors(file: &Path, ending: &str, change: impl Fn(&mut [f32])) {
    let mut tensors = candle_core::safetensors::load(file, &Device::Cpu).unwrap();
    assert!(tensors.keys().any(|name| name.ends_with(ending)));
    for (_, tensor) in tensors.iter_mut().filter(|(name, _)| name.ends_with(ending)) {
        let mut values = tensor.to_dtype(candle_core::DType::F32).unwrap().flatten_all().unwrap().to_vec1().unwrap();
        change(&mut values);
        *tensor = Tensor::from_vec(values, tensor.shape(), &Device::Cpu).unwrap();
    }
    let next = file.with_extension("next");
    save(&tensors, &next);
    std::fs::rename(next, file).unwrap();
}

/// A LoRA of rank 8 on `c_attn`, whose factors differ for each seed.
pub fn save_adapter(folder: &Path, layers: usize, width: usize, seed: usize) {
    let mut tensors = HashMap::new();
    for layer in 0..layers {
        for (factor, shape) in [("A", (8, width)), ("B", (3 * width, 8))] {
            let values = (0..shape.0 * shape.1)
                .map(|index| ((index * 7919 + layer * 31 + seed * 577) % 1009) as f32 / 1e4 - 0.05);
            let name = format!("base_model.model.transformer.h.{layer}.attn.c_attn.lora_{factor}.weight");
            tensors.insert(name, Tensor::from_vec(values.collect(), shape, &Device::Cpu).unwrap());
        }
    }
    std::fs::create_dir_all(folder).unwrap();
    save(&tensors, &folder.join("adapter_model.safetensors"));
    std::fs::write(folder.join("adapter_config.json"), json!({"peft_type": "LORA", "lora_alpha": 16}).to_string())
        .unwrap();
}
