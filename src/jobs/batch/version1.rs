//! Recognises and checks results of version 1.
//!
//! Their ids cover only the first row of each tensor, and not the model's config. Later results of that version also
//! carry a `system_fingerprint`, which covers both. Earlier ones do not, so a few of their requests are run again.

use std::sync::Arc;

use serde_json::Value;

use super::request::Request;
use super::stored::StoredLine;
use crate::host::Host;
use crate::jobs::Item;
use crate::jobs::digests::figures_agree;
use crate::jobs::earlier_rules::Shown;
use crate::params::values::Texts;
use crate::service::{Scoring, ServedModel, digest};

const FINGERPRINT_START: &[u8] = br#""system_fingerprint":"fp_"#;
/// A fingerprint also covers the release and the instruction set, neither of which may stop a run from resuming.
const RELEASE: &str = "0.1.0";
const INSTRUCTION_SETS: [&str; 7] =
    ["AVX-512 with AMX", "AVX-512", "AVX2 with VNNI", "AVX2", "NEON with sdot", "NEON", "portable kernels"];
const REPLAYED_REQUESTS: usize = 8;
const MAX_REPLAYED_BYTES: usize = 64 * 1024;

/// Counts the requests that were run again.
#[derive(Default)]
pub struct Audit {
    replays: usize,
    with_texts: usize,
    with_other_texts: usize,
    with_other_figures: usize,
}

impl Audit {
    /// Whether `stored` has this request's id, and no other model's fingerprint.
    pub async fn accepts(&mut self, request: &Request, stored: &StoredLine, host: &Arc<Host>) -> bool {
        if !request.version_1_id.as_ref().is_some_and(|id| stored.has_id(id)) {
            return false;
        }
        if let Some(stored) = fingerprint_in(&stored.start).or_else(|| fingerprint_in(&stored.end)) {
            let mut arithmetics = [&*request.model.identity.arithmetic].into_iter().chain(INSTRUCTION_SETS);
            return arithmetics.any(|arithmetic| fingerprint(&request.model, arithmetic).as_bytes() == stored);
        }
        if self.replays < REPLAYED_REQUESTS
            && stored.is_success()
            && is_replayable(request)
            && let Ok(result) = serde_json::from_slice::<Value>(&stored.start)
        {
            self.replay(request, Answer::new(&result["response"]["body"]), host).await;
        }
        true
    }

    async fn replay(&mut self, request: &Request, stored: Answer, host: &Arc<Host>) {
        self.replays += 1;
        self.with_texts += usize::from(!stored.texts.is_empty());
        // A request that is refused now says nothing about the model.
        let (Ok(json), mut bytes) = (request.run(host).await, Vec::new()) else { return };
        let fresh = json.copy_to(&mut bytes).ok().and_then(|()| serde_json::from_slice(&bytes).ok());
        let fresh = Answer::new(&fresh.unwrap_or_default());
        if stored.texts != fresh.texts {
            self.with_other_texts += 1;
        } else if !figures_agree(stored.figures.into_iter().zip(fresh.figures), request.model.identity.precision) {
            self.with_other_figures += 1;
        }
    }

    /// Whether the replays got their stored figures, and at least half of them their stored texts. On another machine
    /// a few texts may differ.
    pub fn replayed_alike(&self) -> bool {
        self.with_other_figures == 0 && 2 * self.with_other_texts <= self.with_texts
    }
}

/// Why a request to `/v1/surprisal` would now get other figures than version 1 gave it.
pub fn changed_figure(request: &Request) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Body {
        input: Texts,
        context: Option<Texts>,
        separator: Option<String>,
        bow_correction: Option<bool>,
        summary_only: Option<bool>,
        entropy: Option<bool>,
    }
    let call = request.call.as_ref().ok().filter(|call| call.endpoint.path == "/v1/surprisal")?;
    let Body { input, context, separator, bow_correction, summary_only, entropy } =
        serde_json::from_str(call.body.get()).ok()?;
    let scoring = &Scoring { separator, correct_word_boundaries: bow_correction == Some(true), ..Scoring::default() };
    let (words, contexts) = (summary_only != Some(true), context.unwrap_or_default().0);
    let shown = Shown { scoring, is_grouped: false, words, ranks: words && entropy == Some(true) };
    input.0.chunks(1).enumerate().find_map(|(index, text)| {
        let context = contexts.get(index).or(contexts.first()).map_or("", String::as_str);
        Some(shown.first_change(context, text, &request.model.tokenizer)?.1)
    })
}

fn fingerprint_in(bytes: &[u8]) -> Option<&[u8]> {
    let start = bytes.windows(FINGERPRINT_START.len()).position(|window| window == FINGERPRINT_START)?;
    bytes[start + FINGERPRINT_START.len()..].get(..16)
}

/// The model's `system_fingerprint` as that release defined it, without its prefix.
fn fingerprint(model: &ServedModel, arithmetic: &str) -> String {
    let (identity, tokenizer) = (&model.identity, &model.tokenizer);
    let head = model.classifier.as_ref().map(|classifier| classifier.fingerprint());
    let bounds = (tokenizer.start_token, &tokenizer.named_end_tokens, tokenizer.spelled_end, &tokenizer.frame);
    let rest = format!("{:?}", (identity.loaded_weights, identity.architecture, head, bounds, arithmetic, RELEASE));
    let whole = digest([&identity.stored_fingerprint[..], rest.as_bytes()]);
    format!("{:016x}", u64::from_be_bytes(std::array::from_fn(|index| whole[index])))
}

/// Whether the request is small, and gets the same answer each time.
fn is_replayable(request: &Request) -> bool {
    let Some(call) = request.call.as_ref().ok().filter(|_| request.bytes() <= MAX_REPLAYED_BYTES) else { return false };
    let body: Value = serde_json::from_str(call.body.get()).unwrap_or_default();
    !call.endpoint.path.ends_with("completions") || body["temperature"].as_f64() == Some(0.0) || body["seed"].is_u64()
}

/// The parts of a reply that depend only on the model and the request.
struct Answer {
    texts: Vec<String>,
    figures: Vec<f64>,
}

impl Answer {
    fn new(body: &Value) -> Self {
        let items = |name: &str| body[name].as_array().into_iter().flatten();
        let texts =
            items("choices").filter_map(|choice| choice["text"].as_str().or(choice["message"]["content"].as_str()));
        let logprobs = items("choices").filter_map(|choice| choice["logprobs"]["token_logprobs"].as_array());
        let vectors = items("data").filter_map(|item| item["embedding"].as_array());
        let figures = logprobs.chain(vectors).flatten().chain(items("data").map(|item| &item["logprob"]));
        Self { texts: texts.map(str::to_owned).collect(), figures: figures.filter_map(Value::as_f64).collect() }
    }
}
