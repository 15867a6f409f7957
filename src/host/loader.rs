//! Loads a candidate's weights and publishes it. Start-up and reloads both end here, once there is room.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use tracing::subscriber::{NoSubscriber, with_default};

use super::candidate::{Candidate, Kind, Record, about_draft};
use super::catalogue::{Catalogue, Entry, State};
use super::inventory::{Inventory, Weights};
use super::parts::Parts;
use super::roster::{Key, Roster};
use super::{Host, Result, loading};
use crate::backend::{Backend, BackendChoice, LoraSlots, Runtime};
use crate::checkpoint::Checkpoint;
use crate::engine::{self, Model, ModelConfig, Variant};
use crate::memory::Limit;
use crate::service::{self, Classifier, Identity, ServedModel, Stated, TokenizerOrigin};
use crate::settings::HostSettings;

pub type Wrap = Box<dyn FnOnce(Box<dyn Backend>) -> Box<dyn Backend> + Send>;

/// The only thing that changes a host's models and its memory plan. Its methods block.
pub struct Loader {
    pub host: Arc<Host>,
    /// Those that the process started with. A reload uses only their limits.
    pub(super) settings: HostSettings,
    pub(super) device: BackendChoice,
    pub(super) runtime: Runtime,
    pub(super) limit: Limit,
    pub(super) gpu_limit: Option<usize>,
    pub(super) lora_slots: LoraSlots,
    pub(super) inventory: Inventory,
    /// One for each entry of the catalogue, in its order.
    pub(super) records: Vec<Record>,
    /// Wraps the first backend in another, for tests.
    pub(super) wrap: Option<Wrap>,
}

impl Loader {
    /// The chat templates that the settings name.
    pub fn template_files(&self) -> impl Iterator<Item = PathBuf> {
        self.records.iter().filter_map(|record| record.settings.chat_template.clone())
    }

    /// Passes each model of a host that has not been reloaded to `visit`, with its files opened again. A base comes
    /// before its adapters. Fails unless the files are the ones that were loaded.
    pub fn reopen(&self, mut visit: impl FnMut(&ServedModel, &mut Checkpoint) -> Result<()>) -> Result<()> {
        let (catalogue, served) = (self.host.catalogue(), Vec::from_iter(&self.records));
        // Loading has logged every remark about these files.
        with_default(NoSubscriber::new(), || {
            let roster = Roster::new(&self.settings)?;
            let changed = "a model's files changed while it was loaded; run the command again";
            if roster.wanted.len() != served.len() {
                return Err(changed.into());
            }
            for ((wanted, loaded), entry) in roster.wanted.iter().zip(&served).zip(&catalogue.0) {
                let mut candidate = Candidate::open(wanted, &roster, self.device, &served)?;
                let model = entry.model().filter(|_| candidate.record.stamp == loaded.stamp).ok_or(changed)?;
                visit(model, &mut candidate.checkpoint)?;
            }
            Ok(())
        })
    }

    pub(super) fn install(&mut self, candidate: &mut Candidate, parts: &Parts, roster: &Roster) -> Result<()> {
        let held = self.inventory.weights(candidate.record.weights_stamp);
        let (weights, lora, base) = match candidate.record.kind.clone() {
            Kind::Whole(_) => (held.map_or_else(|| self.load_weights(candidate, parts), Ok)?, None, None),
            Kind::Lora { base, stamp, .. } => {
                let base = self.host.catalogue().get(&base.key).and_then(|entry| entry.model().cloned());
                let (base, weights) = base.zip(held).ok_or("its base model is not being served")?;
                let [ours, theirs] = [parts.encoder.tokenizer.vocabulary.len(), weights.model.config.tokens];
                if ours != theirs {
                    return Err(
                        format!("it has {ours} tokens and its base {theirs}; serve it merged, with --serve").into()
                    );
                }
                self.inventory.expect_adapters(weights.stamp);
                self.inventory.reserve_loras(self.lora_slots)?;
                (weights, Some(self.inventory.read_lora(candidate, stamp)?), Some(base))
            }
        };
        let classifier = Classifier::read(&mut candidate.checkpoint)?.map(Arc::new);
        let classifier = classifier.or_else(|| base.as_ref()?.classifier.clone());
        let mut identity =
            identify(candidate, parts, &weights, lora.as_ref().map(|lora| lora.digest), classifier.as_deref())?;
        identity.base = base.map(|base| base.identity.name.clone());
        let Record { key, mut names, .. } = candidate.record.clone();
        let (old_names, stats) =
            self.host.catalogue().get(&key).map(|old| (old.names.clone(), Arc::clone(&old.stats))).unwrap_or_default();
        // `publish` keeps those that another model has yet to take over.
        names.extend(old_names.into_iter().filter(|name| !candidate.record.names.contains(name)));
        let model = ServedModel {
            identity: Arc::new(identity),
            tokenizer: Arc::clone(&parts.encoder.tokenizer),
            encoder: Arc::clone(&parts.encoder),
            template: parts.template.clone(),
            defaults: parts.defaults.clone(),
            classifier,
            variant: Arc::new(Variant { model: weights.model, lora, stats: Arc::clone(&stats) }),
            shared: Arc::clone(&self.host.shared),
        };
        let (identity, loaded_at) = (Arc::clone(&model.identity), SystemTime::now());
        let entry = Entry { key, names, identity, loaded_at, stats, state: State::Ready(Arc::new(model)) };
        self.records.retain(|record| record.key != entry.key);
        self.records.push(candidate.record.clone());
        self.publish(roster, |entries| {
            entries.retain(|old| old.key != entry.key);
            entries.push(Arc::new(entry));
        });
        Ok(())
    }

    fn load_weights(&mut self, candidate: &mut Candidate, parts: &Parts) -> Result<Weights> {
        let needs = candidate.needs().expect("only a whole model has weights");
        let (Candidate { checkpoint, draft, record }, tokenizer) = (candidate, &parts.encoder.tokenizer);
        let capacity = engine::capacity(self.settings.max_batch, self.settings.threads);
        let first_rows = service::hash_first_rows(checkpoint)?;
        checkpoint.take_digest();
        let sample = loading::sample_for(needs.backend, tokenizer);
        let mut backend = self.runtime.load(needs.backend.precision(), checkpoint, capacity, &sample)?;
        if let Some(wrap) = self.wrap.take() {
            backend = wrap(backend);
        }
        let draft = draft.as_mut().zip(backend.thread_pool());
        let draft = draft.map(|(draft, pool)| loading::load_draft(draft, checkpoint, tokenizer, pool));
        let config = ModelConfig {
            context: needs.architecture.context,
            width: needs.architecture.width,
            vocab: needs.architecture.vocab,
            tokens: tokenizer.vocabulary.len(),
            prefix_cache: self.settings.prefix_cache,
            samples_on_device: backend.samples_on_device(),
            sampler_sets: self.host.plan().sampler_sets,
        };
        let model = Arc::new(Model::new(config, backend, draft.transpose().map_err(about_draft)?));
        let weights =
            Weights { model, stamp: record.weights_stamp, needs, first_rows, digest: checkpoint.take_digest() };
        self.inventory.add_weights(weights.clone());
        Ok(weights)
    }

    /// Publishes a changed catalogue, in the roster's order. The default and each alias stay with their model until the
    /// one that is to have them is served.
    pub(super) fn publish(&mut self, roster: &Roster, change: impl FnOnce(&mut Vec<Arc<Entry>>)) {
        let mut changed = Catalogue::clone(&self.host.catalogue());
        let old_default = changed.0.first().map(|entry| entry.key.clone());
        change(&mut changed.0);
        let default = changed.get(&roster.wanted[0].name().cloned()).map(|entry| entry.key.clone()).or(old_default);
        let rank = |key: &Key| (Some(key) != default.as_ref(), roster.position(key).unwrap_or(usize::MAX));
        changed.0.sort_by_cached_key(|entry| rank(&entry.key));
        self.records.retain(|record| changed.get(&record.key).is_some());
        self.records.sort_by_cached_key(|record| rank(&record.key));
        let with_aliases = |(entry, record): (&Arc<Entry>, &Record)| {
            let is_kept = |alias: &String| match roster.owner(alias) {
                Some(owner) => owner == entry.key || changed.heir(alias, roster).is_some(),
                None => record.names.contains(alias),
            };
            let mut entry = Arc::clone(entry);
            let lost = Vec::from_iter(entry.names[1..].iter().filter(|alias| !is_kept(alias)).cloned());
            if !lost.is_empty() {
                Arc::make_mut(&mut entry).names.retain(|name| !lost.contains(name));
            }
            entry
        };
        let entries = changed.0.iter().zip(&self.records).map(with_aliases).collect();
        self.host.catalogue.send_replace(Arc::new(Catalogue(entries)));
    }
}

fn identify(
    Candidate { checkpoint, record, .. }: &Candidate,
    parts: &Parts,
    weights: &Weights,
    lora_digest: Option<u64>,
    classifier: Option<&Classifier>,
) -> Result<Identity> {
    let (vocabulary, precision) = (&parts.encoder.tokenizer.vocabulary, record.backend.precision());
    let first_rows = lora_digest
        .map_or(weights.first_rows, |digest| service::digest([&weights.first_rows[..], &digest.to_le_bytes()]));
    let stored_fingerprint =
        service::stored_fingerprint(&first_rows, precision, &parts.template, vocabulary, &parts.described);
    let (arithmetic, head) = (record.backend.arithmetic(), classifier.map(Classifier::fingerprint));
    let tokenizer = &parts.encoder.tokenizer;
    let bounds = (tokenizer.start_token, &tokenizer.end_tokens, tokenizer.spelled_end, &tokenizer.frame);
    let rest =
        format!("{:?}", (weights.digest, record.architecture, head, bounds, &arithmetic, env!("CARGO_PKG_VERSION")));
    let mut defaults = serde_json::json!(parts.stated_defaults);
    defaults.sort_all_objects();
    let defaults = Some(defaults.to_string()).filter(|_| !parts.stated_defaults.is_empty());
    let whole = service::digest(
        [&stored_fingerprint[..], rest.as_bytes()].into_iter().chain(defaults.as_deref().map(str::as_bytes)),
    );
    let file = checkpoint.tokenizer_files()?.file.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Identity {
        name: record.names[0].clone(),
        source: record.settings.source.clone(),
        revision: checkpoint.revision.clone(),
        base: None,
        precision,
        device: if matches!(record.backend, BackendChoice::Gpu(..)) { "gpu" } else { "cpu" },
        arithmetic,
        context: record.architecture.context,
        tokenizer: TokenizerOrigin { kind: vocabulary.kind, tokens: vocabulary.len(), file },
        template: parts.template_origin.clone(),
        defaults: parts.stated_defaults.clone(),
        stated: Stated::read(checkpoint, tokenizer)?,
        architecture: record.architecture,
        loaded_weights: weights.digest,
        stored_fingerprint,
        system_fingerprint: format!("fp_{:016x}", u64::from_be_bytes(std::array::from_fn(|index| whole[index]))),
    })
}
