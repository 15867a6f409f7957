//! Carries out the planner's steps on real files, real memory and the running host.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use backend::{self, Backend, BackendChoice, Lora};
use checkpoint::Checkpoint;
use text::Tokenizer;
use tracing::subscriber::{NoSubscriber, with_default};

use super::candidate::{Candidate, Records, about_draft};
use super::catalogue::{Catalogue, Entry, State};
use super::identify::identify;
use super::inventory::{Inventory, Weights};
use super::loading::{self, measuring_bytes, parsing_bytes, tokenizer_bytes};
use super::parts::Chooser;
use super::planner::{Executor, Overdue, Piece, Served, Status, Traffic, Version};
use super::result::Result;
use super::room::Room;
use super::roster::{Key, Listed, Roster};
use crate::engine::{self, Model, ModelConfig, Variant};
use crate::memory::Plan;
use crate::service::{self, Classifier, ServedModel};
use crate::settings::HostSettings;

pub type Wrap = Box<dyn FnOnce(Box<dyn Backend>) -> Box<dyn Backend> + Send>;

pub struct LiveExecutor {
    /// The settings that the process started with. A reload uses only their limits.
    pub settings: HostSettings,
    pub device: BackendChoice,
    pub room: Room,
    pub inventory: Inventory,
    pub chooser: Chooser,
    /// One for each entry of the catalogue.
    pub records: Records,
    /// Each version that is in memory, by its id, as the catalogue would serve it.
    pub loaded: HashMap<u64, Entry>,
    /// The models that start-up has opened, and whose text it has read.
    pub prepared: HashMap<Key, Candidate>,
    /// The model that was opened last, until it is loaded.
    pub candidate: Option<Candidate>,
    /// Wraps the first backend in another, for tests.
    pub wrap: Option<Wrap>,
}

const OPENED: &str = "the planner opens a model first";

impl Executor for LiveExecutor {
    fn open(&mut self, listed: &Listed, roster: &Roster) -> Result<Version> {
        self.candidate = None;
        let prepared = self.prepared.remove(&listed.key);
        let candidate = prepared.map_or_else(|| Candidate::open(listed, roster, self.device, &self.records), Ok)?;
        Ok(self.inventory.version_of(self.candidate.insert(candidate)))
    }

    fn measure(&mut self) -> Result<(Piece, usize)> {
        let candidate = self.candidate.as_mut().expect(OPENED);
        let files = candidate.record.tokenizer_files;
        let held = self.inventory.tokenizer(files).map(|held| held.piece);
        // Start-up replaces no working model, so it accepts weights that were ablated.
        if let Some(held) = held.filter(|_| candidate.parts.is_some()) {
            return Ok((held, 0));
        }
        check_written(&self.inventory, candidate)?;
        let mut measure = |checkpoint: &Checkpoint| -> Result<_> {
            let _memory = self.room.borrow(measuring_bytes(checkpoint)?)?;
            Ok((tokenizer_bytes(checkpoint)?, parsing_bytes(checkpoint)?))
        };
        let (kept, parsing) = if held.is_none() { measure(&candidate.checkpoint)? } else { (0, 0) };
        let for_draft = candidate.draft.as_ref().map(measure).transpose()?.map_or(0, |(kept, parsing)| kept + parsing);
        candidate.tokenizer_bytes = kept;
        Ok((held.unwrap_or(Piece::plain(files, kept)), parsing.max(for_draft)))
    }

    fn read_text(&mut self) -> Result<Piece> {
        let candidate = self.candidate.as_mut().expect(OPENED);
        if let Some(held) =
            self.inventory.tokenizer(candidate.record.tokenizer_files).filter(|_| candidate.parts.is_some())
        {
            return Ok(held.piece);
        }
        self.inventory.read_text(candidate, &self.records, &mut self.chooser, &mut |bytes| self.room.borrow(bytes))
    }

    fn check(&mut self, dependents: &[Key], roster: &Roster) -> Result<Vec<Version>> {
        let Self { inventory, chooser, room, candidate, .. } = self;
        let mut check = |candidate: &mut Candidate| -> Result<Version> {
            check_written(inventory, candidate)?;
            let Candidate { record, checkpoint, .. } = candidate;
            chooser.check(checkpoint, &record.settings, &mut |bytes| room.borrow(bytes))?;
            match record.version.adapter {
                Some(_) => Lora::check(checkpoint)?,
                None => backend::check_storable(checkpoint, record.version.needs.backend.precision())?,
            }
            Ok(inventory.version_of(candidate))
        };
        let candidate = candidate.as_mut().expect(OPENED);
        check(candidate)?;
        if dependents.is_empty() {
            return Ok(Vec::new());
        }
        let mut records = with_record(self.records.clone(), candidate);
        let check_dependent = |listed: &Listed| -> Result<Version> {
            let checked = open_quietly(listed, roster, self.device, &records).and_then(|mut dependent| {
                records.insert(listed.key.clone(), Arc::clone(&dependent.record));
                check(&mut dependent)
            });
            Ok(checked.map_err(|error| format!("replacing it would lose {}", listed.blame(error)))?)
        };
        dependents.iter().filter_map(|key| roster.get(key)).map(check_dependent).collect()
    }

    /// An adapter's folder often has its own copy of its base's tokenizer, and only building it shows that the two are
    /// equal. A fault is reported in the adapter's own turn.
    fn compare_tokenizers(&mut self, room_bytes: usize, roster: &Roster) {
        let base = self.candidate.as_ref().expect(OPENED);
        let (records, mut seen) = (with_record(self.records.clone(), base), HashSet::new());
        let may_be_on_base = |listed: &&Listed| {
            let before = records.get(&listed.key).and_then(|record| record.version.adapter.as_ref());
            listed.whole().is_none() && before.is_none_or(|adapter| adapter.base == base.record.version.key)
        };
        let has_room = |checkpoint: &Checkpoint| -> Result<bool> {
            Ok(measuring_bytes(checkpoint)? <= room_bytes
                && tokenizer_bytes(checkpoint)? + parsing_bytes(checkpoint)? <= room_bytes)
        };
        for listed in roster.listed.iter().filter(may_be_on_base) {
            if let Ok(adapter) = open_quietly(listed, roster, self.device, &records)
                && self.inventory.tokenizer(adapter.record.tokenizer_files).is_none()
                && seen.insert(adapter.record.tokenizer_files)
                && has_room(&adapter.checkpoint).unwrap_or(false)
            {
                _ = self.inventory.match_tokenizer(&adapter);
                platform::release_freed_memory();
            }
        }
    }

    fn load(&mut self) -> Result<()> {
        let mut candidate = self.candidate.take().expect(OPENED);
        let model = self.assemble(&mut candidate);
        let record = Arc::clone(&candidate.record);
        // Start-up tries again if a GPU has refused the weights.
        let model = model.inspect_err(|_| self.candidate = Some(candidate))?;
        let Version { id, key, names, .. } = record.version.clone();
        let (identity, stats) = (Arc::clone(&model.identity), Arc::clone(&model.variant.stats));
        let (loaded_at, state) = (SystemTime::now(), State::Ready(Arc::new(model)));
        self.loaded.insert(id, Entry { key: key.clone(), names, identity, loaded_at, stats, state });
        self.records.insert(key, record);
        Ok(())
    }

    fn shrink_budget(&mut self, bytes: usize) -> Result<()> {
        self.room.shrink_budget(bytes)
    }

    fn vacate(&mut self, plan: &Plan) -> Result<()> {
        self.room.vacate(plan)
    }

    fn arrange(&mut self, plan: &Plan) -> Result<()> {
        if plan.lora_slots.bytes() < self.room.host.plan().lora_slots.bytes() {
            self.inventory.reserve_loras(plan.lora_slots)?;
        }
        self.room.allocate(plan)?;
        self.inventory.reserve_loras(plan.lora_slots)?;
        self.room.grant(plan)
    }

    fn traffic(&self) -> Traffic {
        let host = &self.room.host;
        Traffic {
            largest_sequence: host.shared.engine.stats.most_blocks.get() as usize,
            request_bytes: host.budget.used(),
        }
    }

    /// A request holds its model, a sequence its variant, and a reply its tokenizer, so this counts references.
    fn is_idle(&self, versions: &[&Version], pieces: &[Piece]) -> bool {
        let models = || versions.iter().filter_map(|version| self.loaded[&version.id].model());
        let mut freed =
            self.inventory.tokenizers.iter().filter(|held| pieces.iter().any(|piece| piece.id == held.piece.id));
        models().all(|model| Arc::strong_count(model) == 1 && Arc::strong_count(&model.variant) == 1)
            && freed.all(|held| {
                let ours = 1 + models().filter(|model| Arc::ptr_eq(&model.encoder, &held.encoder)).count();
                Arc::strong_count(&held.encoder) == ours && Arc::strong_count(&held.encoder.tokenizer) == ours
            })
    }

    fn wait_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<(), Overdue> {
        let began = Instant::now();
        while !is_done(self) {
            self.room.pause(began)?;
        }
        Ok(())
    }

    fn free(&mut self, version: Option<&Version>, pieces: &[Piece]) {
        let (tokenizers, weights) = (self.inventory.tokenizers.len(), self.inventory.weights.len());
        version.inspect(|version| _ = self.loaded.remove(&version.id));
        pieces.iter().for_each(|piece| self.inventory.free(piece));
        self.room.has_garbage |= self.inventory.weights.len() < weights;
        if self.inventory.tokenizers.len() < tokenizers {
            // The sandbox has a trie of each vocabulary. It builds again those that are still needed.
            pollster::block_on(self.room.host.shared.sandbox.stop());
            platform::release_freed_memory();
        }
    }

    fn publish(&mut self, Served { version, names, status }: &Served) {
        self.change_catalogue(|loaded, catalogue| {
            let last = loaded.get(&version.id).or_else(|| Some(catalogue.get(&version.key)?));
            let mut entry = Entry { names: names.clone(), ..last.expect("the version was loaded").clone() };
            match status {
                Status::Serving => {}
                Status::Withdrawn | Status::Freed => entry.state = State::Replacing,
                Status::Lost => entry.state = State::Failed,
            }
            catalogue.put(entry);
        });
    }

    fn remove(&mut self, key: &Key) {
        self.records.remove(key);
        self.change_catalogue(|_, catalogue| catalogue.0.retain(|entry| entry.key != *key));
    }

    fn order(&mut self, keys: &[Key]) {
        let positions = HashMap::<_, usize>::from_iter(keys.iter().zip(0..));
        self.change_catalogue(|_, catalogue| catalogue.0.sort_by_cached_key(|entry| positions[&entry.key]));
    }
}

impl LiveExecutor {
    /// The catalogue is copied only if a request is reading it.
    fn change_catalogue(&self, change: impl FnOnce(&HashMap<u64, Entry>, &mut Catalogue)) {
        self.room.host.catalogue.send_modify(|catalogue| change(&self.loaded, Arc::make_mut(catalogue)));
    }

    /// Reads whichever of the candidate's weights are not in memory, and puts its model together.
    fn assemble(&mut self, candidate: &mut Candidate) -> Result<ServedModel> {
        let (record, host) = (Arc::clone(&candidate.record), Arc::clone(&self.room.host));
        let Version { key, weights, adapter, .. } = &record.version;
        let encoder = Arc::clone(&self.inventory.tokenizer(record.tokenizer_files).expect("its text was read").encoder);
        if !self.inventory.weights.contains_key(weights) {
            let new = self.load_weights(candidate, &encoder.tokenizer)?;
            self.inventory.weights.insert(*weights, new);
        }
        let (mut lora, mut base) = (None, None);
        if let Some(adapter) = adapter {
            self.inventory.weights.entry(*weights).and_modify(|weights| _ = weights.slots.get_or_insert_default());
            self.inventory.reserve_loras(host.plan().lora_slots)?;
            lora = Some(self.inventory.read_lora(&mut candidate.checkpoint, adapter.stamp)?);
            base = self.loaded[&self.records[&adapter.base].version.id].model();
        }
        let classifier =
            Classifier::read(&mut candidate.checkpoint)?.map(Arc::new).or_else(|| base?.classifier.clone());
        let (parts, weights) = (candidate.parts.as_ref().expect("its text was read"), &self.inventory.weights[weights]);
        let lora_digest = lora.as_ref().map(|lora| lora.digest);
        let mut identity = identify(candidate, parts, &encoder.tokenizer, weights, lora_digest, classifier.as_deref())?;
        identity.base = base.map(|base| base.identity.name.clone());
        let stats = host.catalogue().get(key).map(|old| Arc::clone(&old.stats)).unwrap_or_default();
        Ok(ServedModel {
            identity: Arc::new(identity),
            tokenizer: Arc::clone(&encoder.tokenizer),
            encoder,
            template: parts.template.clone(),
            defaults: parts.defaults.clone(),
            classifier,
            variant: Arc::new(Variant { model: Arc::clone(&weights.model), lora, stats }),
            shared: Arc::clone(&host.shared),
        })
    }

    fn load_weights(&mut self, candidate: &mut Candidate, tokenizer: &Tokenizer) -> Result<Weights> {
        let Candidate { checkpoint, draft, record, .. } = candidate;
        let (needs, capacity) =
            (record.version.needs, engine::capacity(self.settings.max_batch, self.settings.threads));
        let first_rows = service::hash_first_rows(checkpoint)?;
        checkpoint.take_digest();
        let sample = loading::sample_for(needs.backend, tokenizer);
        let mut backend = self.room.runtime.load(needs.backend.precision(), checkpoint, capacity, &sample)?;
        if let Some(wrap) = self.wrap.take() {
            backend = wrap(backend);
        }
        let draft = draft.as_mut().zip(backend.thread_pool());
        let draft = draft.map(|(draft, pool)| loading::load_draft(draft, checkpoint, tokenizer, pool));
        let config = ModelConfig {
            context: needs.architecture.context,
            width: needs.architecture.width,
            layers: needs.architecture.layers,
            vocab: needs.architecture.vocab,
            tokens: tokenizer.vocabulary.len(),
            prefix_cache: self.settings.prefix_cache,
            samples_on_device: backend.samples_on_device(),
            sampler_sets: self.room.host.plan().sampler_sets,
        };
        let model = Arc::new(Model::new(config, backend, draft.transpose().map_err(about_draft)?));
        Ok(Weights { model, first_rows, digest: checkpoint.take_digest(), slots: None })
    }
}

/// Refuses new weights whose files are still being copied.
fn check_written(inventory: &Inventory, Candidate { record, checkpoint, draft, .. }: &Candidate) -> Result<()> {
    if !inventory.has_weights_of(&record.version) {
        checkpoint.check_completely_written()?;
        draft.iter().try_for_each(Checkpoint::check_completely_written).map_err(about_draft)?;
    }
    Ok(())
}

fn with_record(mut records: Records, Candidate { record, .. }: &Candidate) -> Records {
    records.insert(record.version.key.clone(), Arc::clone(record));
    records
}

/// A model's warnings are logged in its own turn.
fn open_quietly(listed: &Listed, roster: &Roster, device: BackendChoice, served: &Records) -> Result<Candidate> {
    with_default(NoSubscriber::new(), || Candidate::open(listed, roster, device, served))
}
