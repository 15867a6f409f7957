//! Brings the served models in line with new settings and files, one model at a time, while requests go on.

use std::collections::HashSet;
use std::sync::Arc;

use super::candidate::{Candidate, Record};
use super::catalogue::{Entry, State};
use super::inventory::{Incoming, ids_of};
use super::loader::Loader;
use super::parts::{Parts, Remark};
use super::preflight::Compiled;
use super::roster::{Key, Roster, Wanted};
use super::{Result, room};
use crate::engine;
use crate::memory::Mebibytes;
use crate::platform;
use crate::settings::HostSettings;

/// What a reload did, by the models' names.
#[derive(Debug, Clone, Default)]
pub struct Changes {
    pub added: Vec<String>,
    pub replaced: Vec<String>,
    pub removed: Vec<String>,
    /// Settings that have changed, but take effect only at the next start.
    pub needs_restart: Vec<&'static str>,
    pub errors: Vec<String>,
}

/// One reload's state.
struct Pass<'a> {
    roster: &'a Roster,
    /// Keeps adapters from repeating their base's remarks.
    said: HashSet<Remark>,
    compiled: Compiled,
}

impl Loader {
    /// A model that cannot be loaded does not hold back the others. Call [`Self::settle`] afterwards.
    pub fn reload(&mut self, settings: &HostSettings) -> Changes {
        let HostSettings { model, named, lora_dirs, .. } = settings.clone();
        let roster = match Roster::new(&HostSettings { model, named, lora_dirs, ..self.settings.clone() }) {
            Ok(roster) => roster,
            Err(problem) => return Changes { errors: vec![problem], ..Changes::default() },
        };
        let mut pass = Pass { roster: &roster, said: HashSet::new(), compiled: self.served_templates() };
        let (mut changes, mut pending) = (Changes::default(), Vec::from_iter(&roster.wanted));
        let old_default = self.records[0].key.clone();
        // The models that go leave room for those that come.
        self.remove_unlisted(&roster, &mut changes);
        while let Some(wanted) = self.first_replacing(&roster).or(pending.first().copied()) {
            pending.retain(|other| other.name() != wanted.name());
            let (_span, key) = (wanted.log_span(), wanted.name().cloned());
            let was_served = self.records.iter().any(|record| record.key == key);
            match self.refresh(wanted, &mut pass) {
                Ok(name) if was_served => changes.replaced.extend(name),
                Ok(name) => changes.added.extend(name),
                Err(error) => {
                    changes.errors.push(wanted.blame(error));
                    let has_no_successor = |entry: &Entry| entry.key == key || roster.position(&entry.key).is_none();
                    self.set_states(&roster, State::Failed, |entry| entry.is_replacing() && has_no_successor(entry));
                }
            }
            self.remove_unlisted(&roster, &mut changes);
        }
        self.set_states(&roster, State::Failed, Entry::is_replacing);
        if self.records[0].key != old_default {
            tracing::warn!("the default model is now {:?}", self.records[0].names[0]);
        }
        self.inventory.forget_files(&self.records);
        changes
    }

    /// Once the old versions' last requests have ended, gives their memory to the KV pool. Says whether that is done.
    pub fn settle(&mut self) -> Result<bool> {
        self.sweep();
        if self.inventory.holds_any_but(&self.ids_in_use(|_| true)) {
            return Ok(false);
        }
        let inputs = self.plan_inputs(|_| true, Incoming::default());
        if !inputs.models.is_empty() {
            platform::release_freed_memory();
            self.adopt(inputs.plan(self.limit, self.gpu_limit)?, inputs.lora_slots())?;
        }
        Ok(true)
    }

    /// The default stays until another has taken its place, and so does a model that has a name to hand on.
    fn remove_unlisted(&mut self, roster: &Roster, changes: &mut Changes) {
        let catalogue = self.host.catalogue();
        let is_done = |entry: &&Arc<Entry>| {
            roster.position(&entry.key).is_none()
                && entry.names.iter().all(|name| catalogue.heir(name, roster).is_none())
        };
        let done = Vec::from_iter(catalogue.0[1..].iter().filter(is_done));
        if !done.is_empty() {
            changes.removed.extend(done.iter().map(|entry| entry.names[0].clone()));
            self.publish(roster, |entries| entries.retain(|entry| done.iter().all(|gone| gone.key != entry.key)));
        }
    }

    /// A model whose requests are waiting goes ahead of those that still serve.
    fn first_replacing<'a>(&self, roster: &'a Roster) -> Option<&'a Wanted> {
        let catalogue = self.host.catalogue();
        let replacing = catalogue.0.iter().filter(|entry| entry.is_replacing());
        replacing.filter_map(|entry| roster.position(&entry.key)).min().map(|index| &roster.wanted[index])
    }

    fn set_states(&mut self, roster: &Roster, state: State, is_chosen: impl Fn(&Entry) -> bool) {
        self.publish(roster, |entries| {
            entries
                .iter_mut()
                .filter(|entry| is_chosen(entry))
                .for_each(|entry| Arc::make_mut(entry).state = state.clone());
        });
    }

    fn is_ready(&self, key: &Key) -> bool {
        self.host.catalogue().get(key).is_some_and(|entry| entry.model().is_some())
    }

    /// The ids of the pieces that some of the ready models use.
    fn ids_in_use(&self, counts: impl Fn(&Key) -> bool) -> HashSet<u32> {
        let catalogue = self.host.catalogue();
        let models = catalogue.0.iter().filter(|entry| counts(&entry.key)).filter_map(|entry| entry.model());
        models.flat_map(|model| ids_of(model)).collect()
    }

    /// Returns the model's name, unless it was unchanged.
    fn refresh(&mut self, wanted: &Wanted, pass: &mut Pass) -> Result<Option<String>> {
        let mut candidate = Candidate::open(wanted, pass.roster, self.device, &Vec::from_iter(&self.records))?;
        let record = candidate.record.clone();
        if self.records.iter().any(|old| old.key == record.key && old.stamp == record.stamp && self.is_ready(&old.key))
        {
            return Ok(None);
        }
        self.check_written(&candidate)?;
        self.sweep();
        let room = self.measure_tokenizers(&candidate)?;
        // The tokenizer is read first if there is room, so that a mistake in it leaves the old model serving.
        let extra_bytes = room.kept_bytes + room.parsing_bytes;
        let has_room = extra_bytes == 0 || self.fit_beside(Incoming { candidates: &[], extra_bytes })?;
        if !has_room && record.base().is_some() {
            let problem = format!(
                "its tokenizer's files are new, and reading them takes {} for a moment, which the memory limit does \
                 not leave; restart the server, or if they are a copy of its base's, delete them",
                Mebibytes(extra_bytes)
            );
            return Err(problem.into());
        }
        let parts = has_room.then(|| self.read_parts(&candidate, room, &mut pass.compiled)).transpose()?;
        // Otherwise it is parsed in the room that the weights will take, as at start-up.
        let weight_bytes = self.new_weight_bytes(&candidate);
        let extra_bytes = if has_room { 0 } else { room.kept_bytes + room.parsing_bytes.saturating_sub(weight_bytes) };
        self.make_room(&mut candidate, parts.as_ref(), extra_bytes, pass)?;
        let mut parts = parts.map_or_else(|| self.read_parts(&candidate, room, &mut pass.compiled), Ok)?;
        let weight_bytes = self.new_weight_bytes(&candidate);
        if weight_bytes > 0 {
            self.match_tokenizers(&record, pass.roster, weight_bytes);
        }
        parts.log_remarks(&record, &mut pass.said);
        self.install(&mut candidate, &parts, pass.roster)?;
        Ok(Some(record.names[0].clone()))
    }

    fn new_weight_bytes(&self, candidate: &Candidate) -> usize {
        let capacity = engine::capacity(self.settings.max_batch, self.settings.threads);
        let needs = candidate.needs().filter(|_| self.inventory.weights(candidate.record.weights_stamp).is_none());
        needs.map_or(0, |needs| needs.backend.footprint(&needs.architecture, capacity).weight_bytes)
    }

    /// Tries, in this order: to shrink the KV pool, to wait for old versions to be freed, and to free the model's own.
    fn make_room(
        &mut self,
        candidate: &mut Candidate,
        parts: Option<&Parts>,
        extra_bytes: usize,
        pass: &mut Pass,
    ) -> Result<()> {
        let mut outgoing = self.outgoing(&candidate.record, pass.roster);
        loop {
            self.sweep();
            let incoming = Incoming { candidates: std::slice::from_ref(candidate), extra_bytes };
            if self.fit_beside(incoming)? {
                return Ok(());
            }
            let with_tokenizer = |mut ids: HashSet<u32>| {
                ids.extend(parts.map(|parts| parts.encoder.id));
                ids
            };
            let staying = with_tokenizer(self.ids_in_use(|key| !outgoing.contains(key)));
            let inputs = self.plan_inputs(|id| staying.contains(&id), incoming);
            let plan = inputs.plan(self.limit, self.gpu_limit)?;
            let in_use = with_tokenizer(self.ids_in_use(|_| true));
            if self.inventory.holds_any_but(&in_use) {
                room::pause();
            } else if in_use == staying {
                return self.adopt(plan, inputs.lora_slots());
            } else {
                self.check(candidate, &mut pass.compiled)?;
                for (wanted, adapter) in self.open_adapters(&candidate.record, pass.roster) {
                    let key = wanted.name().cloned();
                    if outgoing.contains(&key) && self.is_ready(&key) {
                        let checked = adapter.and_then(|mut adapter| self.check(&mut adapter, &mut pass.compiled));
                        checked.map_err(|error| format!("replacing it would lose {}", wanted.blame(error)))?;
                    }
                }
                // From here on, requests that wait keep their part of the budget.
                self.shrink_budget(plan.request_bytes)?;
                tracing::info!(
                    "the old and the new version do not fit together, so requests wait while it is replaced"
                );
                let keys = std::mem::take(&mut outgoing);
                self.set_states(pass.roster, State::Replacing, |entry| keys.contains(&entry.key));
            }
        }
    }

    /// The models that must let go for a model's old version to be freed: itself, those that it succeeds, other names
    /// for the same files, and the adapters on any of those.
    fn outgoing(&self, new: &Record, roster: &Roster) -> Vec<Key> {
        let (catalogue, old) = (self.host.catalogue(), self.records.iter().find(|old| old.key == new.key));
        let is_succeeded = |record: &Record| {
            let mut heirs = record.names.iter().filter_map(|name| catalogue.heir(name, roster));
            let is_default = record.key == self.records[0].key;
            roster.position(&record.key).is_none()
                && (!is_default || roster.position(&new.key) == Some(0))
                && heirs.all(|heir| heir == new.key)
        };
        let is_twin = |record: &Record| {
            let will_be_equal = |wanted: &Wanted| match wanted {
                Wanted::Whole(_, own) => own.source == new.settings.source && own.precision == new.settings.precision,
                Wanted::Lora(_) => false,
            };
            old.is_some_and(|old| old.base().is_none() && record.weights_stamp == old.weights_stamp)
                && roster.position(&record.key).is_some_and(|index| will_be_equal(&roster.wanted[index]))
        };
        let own = self.records.iter().filter(|record| record.key == new.key || is_succeeded(record) || is_twin(record));
        let own = Vec::from_iter(own.map(|record| record.key.clone()));
        let adapters = self.records.iter().filter(|record| record.base().is_some_and(|base| own.contains(base)));
        adapters.map(|record| record.key.clone()).chain(own.iter().cloned()).collect()
    }
}
