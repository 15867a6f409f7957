//! What a `config.json` says about a sequence classifier's head.

use serde_json::{Map, Value, json};

/// The function from a classifier's logits to its scores, as transformers' pipeline chooses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScoreFunction {
    Softmax,
    Sigmoid,
    Identity,
}

#[derive(Debug, Clone, Default)]
pub struct ClassifierConfig {
    /// `id2label`, if the config has it.
    labels: Option<Map<String, Value>>,
    problem_type: Option<String>,
    /// The head reads the last token that is not this one.
    pub pad_token: Option<u32>,
}

impl ClassifierConfig {
    pub(crate) fn read(config: &Map<String, Value>) -> Self {
        let field = |key: &str| config.get(key).unwrap_or(&Value::Null);
        Self {
            labels: field("id2label").as_object().cloned(),
            problem_type: field("problem_type").as_str().map(str::to_owned),
            pad_token: field("pad_token_id").as_u64().and_then(|id| id.try_into().ok()),
        }
    }

    /// The names of a head's labels, or `None` if the config names another number of them.
    fn named_labels(&self, count: usize) -> Option<Vec<String>> {
        let labels = self.labels.as_ref().filter(|labels| labels.len() == count)?;
        let name = |label: &Value| label.as_str().map_or_else(|| label.to_string(), str::to_owned);
        (0..count).map(|id| labels.get(&id.to_string()).map(name)).collect()
    }

    /// Names such as `LABEL_0` say nothing, and many a language model's config has one.
    pub(crate) fn misnames(&self, count: usize) -> bool {
        let is_own = |label: &Value| !label.as_str().is_some_and(|name| name.starts_with("LABEL_"));
        self.labels.iter().flat_map(Map::values).any(is_own) && self.named_labels(count).is_none()
    }

    /// A base's settings, for a head that an adapter brings. Labels that do not fit were for another head.
    pub(crate) fn for_new_head(self, count: usize) -> Self {
        Self { labels: self.named_labels(count).and(self.labels), ..self }
    }

    pub fn labels(&self, count: usize) -> Vec<String> {
        self.named_labels(count).unwrap_or_else(|| (0..count).map(|id| format!("LABEL_{id}")).collect())
    }

    pub fn score_function(&self, labels: usize) -> ScoreFunction {
        match self.problem_type.as_deref() {
            Some("regression") => ScoreFunction::Identity,
            Some("multi_label_classification") => ScoreFunction::Sigmoid,
            _ if labels == 1 => ScoreFunction::Sigmoid,
            _ => ScoreFunction::Softmax,
        }
    }

    /// Adds the keys that describe a head with this many labels to a `config.json`.
    pub fn write(&self, count: usize, config: &mut Value) {
        let labels = self.labels(count).into_iter().enumerate();
        config["architectures"] = json!(["GPT2ForSequenceClassification"]);
        config["id2label"] = labels.clone().map(|(id, label)| (id.to_string(), label)).collect();
        config["label2id"] = labels.map(|(id, label)| (label, id)).collect();
        config["problem_type"] = json!(self.problem_type);
        config["pad_token_id"] = json!(self.pad_token);
    }
}

impl ScoreFunction {
    /// Turns logits into scores.
    pub fn apply(self, logits: &mut [f64]) {
        let largest = logits.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = logits.iter().map(|logit| (logit - largest).exp()).sum();
        for logit in logits {
            *logit = match self {
                Self::Softmax => (*logit - largest).exp() / total,
                Self::Sigmoid => (1.0 + (-*logit).exp()).recip(),
                Self::Identity => *logit,
            };
        }
    }
}
