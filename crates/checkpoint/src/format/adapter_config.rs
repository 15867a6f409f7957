//! Reads PEFT's `adapter_config.json`, and refuses the adapters that are more than a sum of low-rank products.

use regex::RegexBuilder;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::blob::Blob;
use super::doubt::{Assumption, Doubt};
use super::error::{Result, quoted};

const MERGE_ELSEWHERE: &str = "merge it with PEFT's merge_and_unload(), and serve the result";
const CANNOT_MERGE: &str = "it cannot be merged either, so run it with PEFT, or train a plain LoRA in its place";
const MAY_MERGE: &str = "if PEFT can merge it into its base, serve the result, and otherwise run it with PEFT";
const MAX_PATTERNS: usize = 4096;
const MAX_PATTERN_BYTES: usize = 1 << 20;

/// The kinds that add virtual tokens to each prompt, and change no weight.
const PROMPT_KINDS: [&str; 6] =
    ["PROMPT_TUNING", "MULTITASK_PROMPT_TUNING", "P_TUNING", "PREFIX_TUNING", "CPT", "CARTRIDGE"];
/// The kinds, starts and settings that PEFT is known to merge into a plain GPT-2, and those that it refuses to.
const MERGEABLE: [&str; 8] =
    ["ADALORA", "FOURIERFT", "IA3", "LN_TUNING", "VERA", "olora", "pissa", "trainable_token_indices"];
const UNMERGEABLE: [&str; 3] = ["alora_invocation_tokens", "arrow_config", "layer_replication"];

/// The values of `init_lora_weights` that leave the base model's weights as they were.
const PLAIN_STARTS: [&str; 4] = ["gaussian", "eva", "orthogonal", "mica"];
/// The settings that change the base model or the arithmetic when they are on.
const REFUSED: [&str; 15] = [
    "alora_invocation_tokens",
    "arrow_config",
    "astra_config",
    "corda_config",
    "kasa_config",
    "layer_replication",
    "loftq_config",
    "lora_ga_config",
    "megatron_config",
    "monteclora_config",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
    "velora_config",
];
/// The settings that matter only in training, or that the saved tensors show.
const HARMLESS: [&str; 24] = [
    "auto_mapping",
    "bias",
    "enable_lora",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_bias",
    "lora_dropout",
    "megatron_core",
    "merge_weights",
    "modules_to_tie",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "runtime_config",
    "target_modules",
    "target_modules_to_tie",
    "task_type",
    "use_dora",
];

/// Defaults are those of PEFT's `LoraConfig`.
#[derive(Deserialize)]
pub struct AdapterConfig {
    peft_type: Option<String>,
    pub base_model_name_or_path: Option<String>,
    pub revision: Option<String>,
    lora_alpha: Option<f64>,
    alpha_pattern: Option<Map<String, Value>>,
    use_rslora: Option<bool>,
    #[serde(default)]
    init_lora_weights: Value,
    modules_to_save: Option<Vec<String>>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

fn is_on(value: &Value) -> bool {
    let is_empty = value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty);
    !(is_empty || value.is_null() || *value == false || *value == 0)
}

fn advice(feature: &str) -> &'static str {
    match feature {
        _ if MERGEABLE.contains(&feature) => MERGE_ELSEWHERE,
        _ if UNMERGEABLE.contains(&feature) => CANNOT_MERGE,
        _ => MAY_MERGE,
    }
}

impl AdapterConfig {
    pub fn read(file: &Blob) -> Result<Self> {
        let config: Self = file.json()?;
        let refuse = |what: String, advice: &str| Err(file.error(format!("{what}; {advice}")));
        match config.peft_type.as_deref() {
            Some("LORA") => {}
            None => return refuse("peft_type is missing".to_owned(), "use the config that PEFT saved"),
            Some(kind) if PROMPT_KINDS.contains(&kind) => {
                let what = format!("this is a {kind} adapter, which learns virtual tokens, and only LORA is supported");
                return refuse(what, CANNOT_MERGE);
            }
            Some(kind) => {
                return refuse(format!("peft_type is {}, and only LORA is supported", quoted(kind)), advice(kind));
            }
        }
        if let Some(start) = config.init_lora_weights.as_str().filter(|start| !PLAIN_STARTS.contains(start)) {
            let what = format!("init_lora_weights is {}, so it was trained on altered weights", quoted(start));
            return refuse(what, advice(start));
        }
        if let Some(key) = config.settings_on().find(|key| REFUSED.contains(key)) {
            return refuse(format!("it sets {key}, which is not supported"), advice(key));
        }
        if config.alpha_pattern.as_ref().is_some_and(|patterns| patterns.len() > MAX_PATTERNS) {
            return Err(file.error(format!("alpha_pattern has more than {MAX_PATTERNS} entries; {MERGE_ELSEWHERE}")));
        }
        Ok(config)
    }

    fn settings_on(&self) -> impl Iterator<Item = &str> {
        self.others.iter().filter(|(_, value)| is_on(value)).map(|(key, _)| key.as_str())
    }

    /// A later PEFT may have a setting that changes the arithmetic.
    pub fn doubt(&self, file: &Blob) -> Option<Doubt> {
        let key = quoted(self.settings_on().find(|key| !HARMLESS.contains(key))?);
        let problem = format!("the setting {key} is not known, and may change the answers; {MAY_MERGE}");
        Some(Doubt::new(Assumption::PlainLora, file, problem))
    }

    pub fn uses_dora(&self) -> bool {
        self.others.get("use_dora").is_some_and(is_on)
    }

    /// Each module's alpha. `modules` have the names that PEFT matches, such as `transformer.h.0.attn.c_attn`.
    pub fn alphas(&self, modules: &[String]) -> std::result::Result<Vec<f64>, String> {
        let mut alphas = vec![None; modules.len()];
        for (pattern, alpha) in self.alpha_pattern.iter().flatten() {
            let matcher = RegexBuilder::new(&format!(r"^(.*\.)?({pattern})$")).size_limit(MAX_PATTERN_BYTES).build();
            let (Ok(matcher), Some(alpha)) = (matcher, alpha.as_f64()) else {
                return Err(format!(
                    "the entry {} of alpha_pattern cannot be used; {MERGE_ELSEWHERE}",
                    quoted(pattern)
                ));
            };
            for (_, chosen) in modules.iter().zip(&mut alphas).filter(|(module, _)| matcher.is_match(module)) {
                chosen.get_or_insert(alpha);
            }
        }
        Ok(alphas.into_iter().map(|alpha| alpha.or(self.lora_alpha).unwrap_or(8.0)).collect())
    }

    pub fn scale(&self, alpha: f64, rank: usize) -> f32 {
        (alpha / if self.use_rslora == Some(true) { (rank as f64).sqrt() } else { rank as f64 }) as f32
    }

    /// Whether PEFT trained a copy of the module, which has lost any tie to another.
    pub fn trains_a_copy_of(&self, module: &str) -> bool {
        self.modules_to_save.iter().flatten().any(|listed| module.ends_with(listed))
    }
}
