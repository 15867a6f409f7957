//! Says what a loaded model is, and makes its fingerprints.

use backend::BackendChoice;
use text::Tokenizer;

use super::candidate::Candidate;
use super::inventory::Weights;
use super::parts::Parts;
use super::result::Result;
use crate::service::{self, Classifier, Identity, Stated, TokenizerOrigin};

pub fn identify(
    Candidate { checkpoint, record, .. }: &Candidate,
    parts: &Parts,
    tokenizer: &Tokenizer,
    weights: &Weights,
    lora_digest: Option<u64>,
    classifier: Option<&Classifier>,
) -> Result<Identity> {
    let (backend, architecture) = (record.version.needs.backend, checkpoint.architecture);
    let (vocabulary, precision) = (&tokenizer.vocabulary, backend.precision());
    let first_rows = lora_digest
        .map_or(weights.first_rows, |digest| service::digest([&weights.first_rows[..], &digest.to_le_bytes()]));
    let stored_fingerprint =
        service::stored_fingerprint(&first_rows, precision, &parts.template, vocabulary, &parts.described);
    let (arithmetic, head) = (backend.arithmetic(), classifier.map(Classifier::fingerprint));
    let bounds = (tokenizer.start_token, &tokenizer.end_tokens, tokenizer.spelled_end, &tokenizer.frame);
    let rest = format!("{:?}", (weights.digest, architecture, head, bounds, &arithmetic, env!("CARGO_PKG_VERSION")));
    let mut defaults = serde_json::json!(parts.stated_defaults);
    defaults.sort_all_objects();
    let defaults = Some(defaults.to_string()).filter(|_| !parts.stated_defaults.is_empty());
    let whole = service::digest(
        [&stored_fingerprint[..], rest.as_bytes()].into_iter().chain(defaults.as_deref().map(str::as_bytes)),
    );
    let portable = format!("{:?}", (weights.digest, architecture, head, bounds, &defaults));
    let portable = service::digest([&stored_fingerprint[..], portable.as_bytes()]);
    let file = checkpoint.tokenizer_files()?.file.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Identity {
        name: record.version.names[0].clone(),
        source: record.settings.source.clone(),
        revision: checkpoint.revision.clone(),
        base: None,
        precision,
        device: if matches!(backend, BackendChoice::Gpu(..)) { "gpu" } else { "cpu" },
        arithmetic,
        context: architecture.context,
        tokenizer: TokenizerOrigin { kind: vocabulary.kind, tokens: vocabulary.len(), file },
        template: parts.template_origin.clone(),
        defaults: parts.stated_defaults.clone(),
        stated: Stated::read(checkpoint, tokenizer)?,
        architecture,
        loaded_weights: weights.digest,
        stored_fingerprint,
        system_fingerprint: format!("fp_{:016x}", u64::from_be_bytes(std::array::from_fn(|index| whole[index]))),
        digest: format!("{:032x}", u128::from_be_bytes(std::array::from_fn(|index| portable[index]))),
    })
}
