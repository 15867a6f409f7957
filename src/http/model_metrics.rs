//! The metrics that have a series for each served model. A model's series go when it does.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::engine::{Counter, VariantStats};
use crate::host::{Catalogue, Entry};

type Series = (&'static str, &'static str, fn(&VariantStats) -> &Counter);

const GAUGES: [Series; 2] = [
    ("gpt2_model_sequences_waiting", "Sequences that have not started", |stats| &stats.waiting),
    ("gpt2_model_sequences_running", "Sequences in the batch", |stats| &stats.running),
];
const COUNTERS: [Series; 4] = [
    ("gpt2_model_requests", "Requests that were admitted", |stats| &stats.requests),
    ("gpt2_model_prompt_tokens", "Prompt tokens of the sequences that have started", |stats| &stats.prompt_tokens),
    ("gpt2_model_cached_tokens", "Prompt tokens that came from the prefix cache", |stats| &stats.cached_tokens),
    ("gpt2_model_generated_tokens", "Tokens drawn", |stats| &stats.generated_tokens),
];

fn label(entry: &Entry) -> [(&'static str, &str); 1] {
    [("model", &entry.names[0])]
}

pub struct ModelMetrics(pub Catalogue);

impl fmt::Debug for ModelMetrics {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("ModelMetrics")
    }
}

impl Collector for ModelMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        encode(&mut encoder, &self.0)
    }
}

fn encode(encoder: &mut DescriptorEncoder, catalogue: &Catalogue) -> fmt::Result {
    let mut family =
        encoder.encode_descriptor("gpt2_model_info", "1 for each model that is ready", None, MetricType::Gauge)?;
    for entry in &catalogue.0 {
        let (identity, precision) = (&entry.identity, entry.identity.precision.to_string());
        let labels = [
            label(entry)[0],
            ("version", env!("CARGO_PKG_VERSION")),
            ("revision", identity.revision.as_deref().unwrap_or_default()),
            ("precision", &precision),
            ("device", identity.device),
            ("fingerprint", &identity.system_fingerprint),
        ];
        family.encode_family(&labels)?.encode_gauge(&f64::from(entry.model().is_some()))?;
    }
    for (name, help, value) in GAUGES {
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for entry in &catalogue.0 {
            family.encode_family(&label(entry))?.encode_gauge(&(value(&entry.stats).get() as f64))?;
        }
    }
    for (name, help, value) in COUNTERS {
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        for entry in &catalogue.0 {
            family
                .encode_family(&label(entry))?
                .encode_counter::<NoLabelSet, _, u64>(&value(&entry.stats).get(), None)?;
        }
    }
    Ok(())
}
