//! `/metrics`, in the OpenMetrics text format. Label values come from fixed lists and the served names, so the number
//! of series is bounded.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use axum::body::Bytes;
use backend::{BLOCK_TOKENS, GpuUsage};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::model_metrics::ModelMetrics;
use super::pages::Snapshots;
use crate::host::{Catalogue, Host};
use crate::memory::{GpuPlan, Plan};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels<const COUNT: usize> = [(&'static str, String); COUNT];

pub struct Metrics {
    /// The write lock is taken only once, when the model is ready.
    registry: RwLock<Registry>,
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    reloads: Family<Labels<1>, Counter>,
    pub connections: Gauge,
    pages: [Snapshots; 2],
}

impl Default for Metrics {
    fn default() -> Self {
        let (requests, reloads, connections) = (Family::default(), Family::default(), Gauge::default());
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 10));
        let durations = Family::new_with_constructor(histogram);
        let mut registry = Registry::default();
        registry.register("gpt2_requests", "Requests that have ended", requests.clone());
        registry.register(
            "gpt2_request_duration_seconds",
            "From a request's head to its reply's end",
            durations.clone(),
        );
        registry.register("gpt2_reloads", "Reloads that have ended", reloads.clone());
        registry.register("gpt2_connections", "Open connections", connections.clone());
        registry.register_collector(Box::new(ProcessMetrics));
        Self { registry: RwLock::new(registry), requests, durations, reloads, connections, pages: Default::default() }
    }
}

impl Metrics {
    pub fn add_host(&self, host: &Arc<Host>) {
        let collector = Box::new(HostMetrics(Arc::clone(host)));
        self.registry.write().unwrap_or_else(PoisonError::into_inner).register_collector(collector);
    }

    /// `route` is a route's pattern, never a request's path.
    pub fn count_request(&self, route: &str, status: u16, time: Duration) {
        self.requests.get_or_create(&[("route", route.to_owned()), ("status", status.to_string())]).inc();
        self.durations.get_or_create(&[("route", route.to_owned())]).observe(time.as_secs_f64());
    }

    pub fn count_reload(&self, succeeded: bool) {
        self.reloads.get_or_create(&[("result", if succeeded { "ok" } else { "error" }.to_owned())]).inc();
    }

    /// The process's own series, and those of each model in `catalogue`.
    pub fn page(&self, catalogue: Option<&Catalogue>) -> Bytes {
        // Clients with no key have copies of their own, so they cannot keep a stale page from those that have one.
        self.pages[usize::from(catalogue.is_some())].take(|| {
            let (mut page, mut models) = (String::new(), Registry::default());
            catalogue.inspect(|&catalogue| models.register_collector(Box::new(ModelMetrics(catalogue.clone()))));
            text::encode_registry(&mut page, &self.registry.read().unwrap_or_else(PoisonError::into_inner))
                .and_then(|()| text::encode(&mut page, &models))
                .expect("writing to a string cannot fail");
            page
        })
    }
}

fn gauge(encoder: &mut DescriptorEncoder, name: &str, help: &str, value: f64) -> fmt::Result {
    encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
}

fn counter(encoder: &mut DescriptorEncoder, name: &str, help: &str, count: u64) -> fmt::Result {
    encoder.encode_descriptor(name, help, None, MetricType::Counter)?.encode_counter::<NoLabelSet, _, u64>(&count, None)
}

fn planned(encoder: &mut DescriptorEncoder, name: &str, help: &str, parts: &[usize]) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    let parts = ["weights", "kv_pool", "scratch", "requests", "overhead", "draft", "adapters"].into_iter().zip(parts);
    // Most servers have no draft model and no adapters.
    let is_shown = |&(part, &bytes): &(&str, &usize)| bytes > 0 || !["draft", "adapters"].contains(&part);
    parts
        .filter(is_shown)
        .try_for_each(|(part, &bytes)| family.encode_family(&[("part", part)])?.encode_gauge(&(bytes as f64)))
}

fn encode_gpu(encoder: &mut DescriptorEncoder, plan: &GpuPlan, usage: GpuUsage) -> fmt::Result {
    planned(encoder, "gpt2_gpu_memory_planned_bytes", "The GPU's memory plan", &plan.parts())?;
    for (name, help, value) in [
        ("gpt2_gpu_memory_limit_bytes", "The chosen limit", plan.limit),
        ("gpt2_gpu_buffers", "Buffers on the GPU", Some(usage.buffers)),
        ("gpt2_gpu_buffer_bytes", "Their size", usage.buffer_bytes),
        ("gpt2_gpu_reserved_bytes", "What was taken from the driver to hold them", usage.reserved_bytes),
    ] {
        value.map_or(Ok(()), |value| gauge(encoder, name, help, value as f64))?;
    }
    counter(encoder, "gpt2_gpu_steps", "Steps, each of one submission", usage.steps)?;
    counter(encoder, "gpt2_gpu_read_bytes", "What they read back", usage.read_bytes)
}

#[derive(Debug)]
struct ProcessMetrics;

impl Collector for ProcessMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, help, bytes) in [
            ("process_resident_memory_bytes", "Resident memory", platform::resident_bytes()),
            (
                "gpt2_heap_bytes",
                "Live heap memory, which leaves out weights, KV pool and scratch",
                platform::heap_bytes(),
            ),
        ] {
            bytes.map_or(Ok(()), |bytes| gauge(&mut encoder, name, help, bytes as f64))?;
        }
        Ok(())
    }
}

struct HostMetrics(Arc<Host>);

impl fmt::Debug for HostMetrics {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("HostMetrics")
    }
}

impl Collector for HostMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (stats, plan) = (self.0.stats(), self.0.plan());
        let kv_usage = stats.held_blocks.get() as f64 / plan.kv_blocks as f64;
        for (name, help, value) in [
            ("vllm:num_requests_waiting", "Sequences that have not started", stats.waiting.get() as f64),
            ("vllm:num_requests_running", "Sequences in the batch", stats.running.get() as f64),
            ("vllm:kv_cache_usage_perc", "The share of KV blocks that running sequences hold, from 0 to 1", kv_usage),
            ("gpt2_request_memory_bytes", "What requests in flight hold of their budget", self.0.budget.used() as f64),
        ] {
            gauge(&mut encoder, name, help, value)?;
        }
        if let Some(bytes) = plan.limit_bytes() {
            gauge(&mut encoder, "gpt2_memory_limit_bytes", "The chosen limit, or the container's", bytes as f64)?;
        }
        // This is a gauge, as in vLLM, because routers parse the older text format, which has no info type.
        let labels = [("block_size", BLOCK_TOKENS), ("num_gpu_blocks", plan.kv_blocks)];
        let mut info = encoder.encode_descriptor("vllm:cache_config_info", "The KV pool", None, MetricType::Gauge)?;
        info.encode_family(&labels)?.encode_gauge(&1.0)?;
        let Plan { weight_bytes, scratch_bytes, request_bytes, overhead_bytes, draft_bytes, adapter_bytes, .. } = plan;
        let parts =
            [weight_bytes, plan.kv_bytes(), scratch_bytes, request_bytes, overhead_bytes, draft_bytes, adapter_bytes];
        planned(&mut encoder, "gpt2_memory_planned_bytes", "The memory plan", &parts)?;
        if let (Some(plan), Some(gauge)) = (&plan.gpu, &self.0.gpu_gauge) {
            encode_gpu(&mut encoder, plan, gauge())?;
        }
        for (name, help, count) in [
            ("gpt2_prompt_tokens", "Prompt tokens of the sequences that have started", &stats.prompt_tokens),
            ("gpt2_cached_tokens", "Prompt tokens that came from the prefix cache", &stats.cached_tokens),
            ("gpt2_generated_tokens", "Tokens drawn", &stats.generated_tokens),
            ("gpt2_draft_tokens", "Tokens drafted by speculative decoding", &stats.draft_tokens),
            ("gpt2_accepted_draft_tokens", "Draft tokens that saved a step", &stats.accepted_draft_tokens),
        ] {
            counter(&mut encoder, name, help, count.get())?;
        }
        for (name, help, timings) in [
            ("gpt2_queue_time_seconds", "From joining the queue to starting", &stats.queue_time),
            ("gpt2_time_to_first_token_seconds", "From joining the queue to the first token", &stats.first_token_time),
            ("gpt2_token_gap_seconds", "Between the steps that give a sequence tokens", &stats.token_gap),
        ] {
            let buckets = timings.buckets();
            let count = buckets.iter().map(|(_, count)| count).sum();
            let mut histogram = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
            histogram.encode_histogram::<NoLabelSet>(timings.total_seconds(), count, &buckets, None)?;
        }
        Ok(())
    }
}
