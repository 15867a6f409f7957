//! An executor with no files and no tensors. It adds up what it holds by itself, and checks the limit at every call.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use backend::{BackendChoice, Precision};
use checkpoint::{Architecture, Stamp, stamp};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use crate::host::name_bytes::USUAL_NAME_BYTES;
use crate::host::planner::*;
use crate::host::result::Result;
use crate::host::roster::{Key, Listed, Roster, Source};
use crate::memory::{Limit, MIB, ModelNeeds, Plan, PlanInputs};

const TOKENIZER_BYTES: usize = 2 * MIB;
pub const PARSING_BYTES: usize = 5 * MIB;
const PROBING_BYTES: usize = MIB / 4;
/// How many ticks a wait may take. Every call is one tick.
const PATIENCE: u64 = 50;
pub const FAULT: &str = "an injected fault";

/// What lies at one source.
#[derive(Debug, Clone, Hash)]
pub enum Files {
    /// Tokenizers whose numbers differ only in the last bit are equal once they are built.
    Whole {
        revision: u32,
        layers: usize,
        tokenizer: u64,
    },
    Adapter {
        revision: u32,
        bytes: usize,
        base: Key,
    },
}

pub struct Toy {
    pub random: ChaCha8Rng,
    pub disk: HashMap<String, Files>,
    /// The chance that a step fails, and that a request never ends.
    pub trouble: f64,
    /// Whether requests keep the budget full, and how often a reload has had to claim a part of it from them.
    pub is_busy: bool,
    pub claims: usize,
    pub catalogue: Vec<Served>,
    pub loaded: BTreeMap<u64, Version>,
    /// The bytes of each tokenizer, adapter and set of weights.
    pub memory: HashMap<Stamp, usize>,
    pub plan: Plan,
    pub budget: usize,
    /// Each open request's version, and the tick at which it ends.
    pub requests: Vec<(u64, u64)>,
    pub clock: u64,
    /// Whether something that cannot be checked beforehand has gone wrong since an old version was freed.
    pub may_lose: bool,
    pub replacements_in_place: usize,
    has_freed: bool,
    vacated: Option<Plan>,
    /// The id of the tokenizer that each set of files gives.
    tokenizers: BTreeMap<u64, Stamp>,
    /// The last version of each model, and its tokenizer's files.
    records: HashMap<Key, (Version, u64)>,
    candidate: Option<(Version, u64)>,
    shape: Architecture,
    fixed_bytes: usize,
}

fn inputs(shape: Architecture, layers: usize) -> PlanInputs {
    let (context, width) = (128 * (1 + layers % 2), 256);
    let architecture = Architecture { vocab: 1000, context, width, mlp_width: 4 * width, layers, heads: 4, ..shape };
    PlanInputs { max_batch: 4, ..PlanInputs::new(architecture, BackendChoice::Native(Precision::F16), 0, 1) }
}

impl Toy {
    /// The limit leaves `spare_bytes` beyond one model with one layer.
    pub fn new(random: ChaCha8Rng, shape: Architecture, spare_bytes: usize) -> (Self, Running) {
        let first = inputs(shape, 1);
        let least = first.smallest_plan();
        let plan = first
            .plan(Limit::Chosen(least.total_bytes() + TOKENIZER_BYTES + PARSING_BYTES + spare_bytes), None)
            .unwrap();
        let (disk, catalogue, loaded, memory, requests, tokenizers, records) = Default::default();
        let toy = Self {
            random,
            disk,
            trouble: 0.0,
            is_busy: false,
            claims: 0,
            catalogue,
            loaded,
            memory,
            plan,
            budget: plan.request_bytes,
            requests,
            clock: 0,
            may_lose: false,
            replacements_in_place: 0,
            has_freed: false,
            vacated: None,
            tokenizers,
            records,
            candidate: None,
            shape,
            fixed_bytes: least.overhead_bytes - USUAL_NAME_BYTES,
        };
        (toy, Running::nothing(Ledger::new(PlanInputs { models: Vec::new(), ..first }), plan))
    }

    pub fn begin_reload(&mut self, trouble: f64) {
        (self.trouble, self.may_lose, self.has_freed) = (trouble, false, false);
    }

    fn check_limit(&self, passing_bytes: usize) {
        let held = self.memory.values().sum::<usize>() + self.catalogue.len() * USUAL_NAME_BYTES;
        let planned = self.plan.kv_bytes() + self.plan.scratch_bytes + self.budget + self.fixed_bytes;
        let (used, limit) = (held + planned + passing_bytes, self.plan.limit.bytes());
        assert!(used <= limit, "{used} bytes are in use, above the limit of {limit}");
    }

    /// Requests end, and one may begin.
    fn tick(&mut self) {
        self.clock += 1;
        self.check_limit(0);
        self.requests.retain(|&(_, end)| end > self.clock);
        let asked = self.catalogue.get(self.random.random_range(0..3 * self.catalogue.len() + 1));
        if let Some(Served { version, status: Status::Serving, .. }) = asked {
            let own = version.adapter.as_ref().map(|adapter| adapter.stamp);
            let mut needed = [version.weights, version.tokenizer.unwrap().id].into_iter().chain(own);
            assert!(needed.all(|id| self.memory.contains_key(&id)), "{version:?} serves with a piece missing");
            let is_endless = self.random.random_bool(self.trouble);
            let end = if is_endless { u64::MAX } else { self.clock + self.random.random_range(1..PATIENCE) };
            self.requests.push((version.id, end));
        }
    }

    fn risk(&mut self) -> Result<()> {
        self.tick();
        let fails = self.random.random_bool(self.trouble);
        self.may_lose |= fails && self.has_freed;
        if fails { Err(FAULT.into()) } else { Ok(()) }
    }

    /// A wait for the budget or the pool. Running out of time is no excuse for losing a model.
    fn wait_for_requests(&mut self) -> Result<()> {
        self.tick();
        if self.random.random_bool(self.trouble) { Err(Overdue(Duration::ZERO).into()) } else { Ok(()) }
    }

    fn held_tokenizer(&self, files: u64) -> Option<Piece> {
        self.tokenizers
            .get(&files)
            .filter(|id| self.memory.contains_key(id))
            .map(|&id| Piece::plain(id, TOKENIZER_BYTES))
    }

    pub fn read(&self, listed: &Listed, roster: &Roster, ahead: &[(Version, u64)]) -> Result<(Version, u64)> {
        let (source, aliases) = match &listed.source {
            Source::Whole(settings) => (&settings.source, &settings.aliases),
            Source::Lora(named) => (&named.source, &named.aliases),
        };
        let (files, key) = (&self.disk[source], listed.key.clone());
        let names = Vec::from_iter([key.clone().unwrap_or("main".into())].into_iter().chain(aliases.clone()));
        let own = stamp((source, files));
        let (weights, needs, adapter, tokenizer_files, base_stamp) = match files {
            &Files::Whole { layers, tokenizer, .. } => (own, inputs(self.shape, layers).models[0], None, tokenizer, 0),
            Files::Adapter { bytes, base: key, .. } => {
                let base = ahead.iter().find(|(version, _)| version.key == *key).or(self.records.get(key));
                let (base, tokenizer) =
                    base.filter(|_| roster.position(key).is_some()).ok_or("its base is not served")?;
                let adapter = Adapter { base: key.clone(), stamp: own, bytes: *bytes };
                (base.weights, base.needs, Some(adapter), *tokenizer, base.stamp)
            }
        };
        let (id, stamp, tokenizer) =
            (self.clock, stamp((own, &names, base_stamp)), self.held_tokenizer(tokenizer_files));
        let version = Version {
            id,
            key,
            names,
            stamp,
            weights,
            needs,
            adapter,
            tokenizer,
            own_bytes: 0,
            loading_bytes: 0,
            probing_bytes: PROBING_BYTES,
        };
        Ok((version, tokenizer_files))
    }

    fn candidate(&self) -> (Version, u64) {
        self.candidate.clone().unwrap()
    }
}

fn weight_bytes(ModelNeeds { backend, architecture, .. }: ModelNeeds) -> usize {
    backend.footprint(&architecture, inputs(architecture, 1).capacity()).weight_bytes
}

impl Executor for Toy {
    fn open(&mut self, listed: &Listed, roster: &Roster) -> Result<Version> {
        self.risk()?;
        self.candidate = Some(self.read(listed, roster, &[])?);
        Ok(self.candidate().0)
    }

    fn measure(&mut self) -> Result<(Piece, usize)> {
        self.risk()?;
        self.claims += usize::from(self.is_busy && self.plan.spare_bytes() < PROBING_BYTES);
        self.check_limit(self.plan.spare_bytes().min(PROBING_BYTES));
        let files = self.candidate().1;
        let new = (Piece::plain(stamp(("tokenizer", files)), TOKENIZER_BYTES), PARSING_BYTES);
        Ok(self.held_tokenizer(files).map_or(new, |held| (held, 0)))
    }

    fn read_text(&mut self) -> Result<Piece> {
        self.risk()?;
        let files = self.candidate().1;
        if self.held_tokenizer(files).is_none() {
            self.check_limit(TOKENIZER_BYTES + PARSING_BYTES);
            let id = self.held_tokenizer(files ^ 1).map_or(stamp(("tokenizer", files)), |equal| equal.id);
            self.tokenizers.insert(files, id);
            self.memory.insert(id, TOKENIZER_BYTES);
        }
        Ok(self.held_tokenizer(files).unwrap())
    }

    fn check(&mut self, dependents: &[Key], roster: &Roster) -> Result<Vec<Version>> {
        self.risk()?;
        let mut ahead = vec![self.candidate()];
        for key in dependents {
            ahead.push(self.read(roster.get(key).unwrap(), roster, &ahead)?);
        }
        Ok(ahead.drain(1..).map(|(version, _)| version).collect())
    }

    fn compare_tokenizers(&mut self, room_bytes: usize, _: &Roster) {
        self.check_limit(room_bytes);
    }

    fn load(&mut self) -> Result<()> {
        self.risk()?;
        let (version, files) = self.candidate();
        let own_pool = PlanInputs { models: vec![version.needs], ..inputs(self.shape, 1) }.smallest_plan();
        let (ours, theirs) = (self.plan.shared_memory(), own_pool.shared_memory());
        assert!(ours.kv.union(theirs.kv) == ours.kv && ours.kv_blocks >= theirs.kv_blocks, "the pool does not suit it");
        match &version.adapter {
            Some(adapter) => {
                assert!(self.memory.contains_key(&version.weights));
                self.memory.insert(adapter.stamp, adapter.bytes)
            }
            None => self.memory.insert(version.weights, weight_bytes(version.needs)),
        };
        self.check_limit(0);
        let version = Version { tokenizer: self.held_tokenizer(files), ..version };
        self.loaded.insert(version.id, version.clone());
        self.records.insert(version.key.clone(), (version, files));
        Ok(())
    }

    fn shrink_budget(&mut self, bytes: usize) -> Result<()> {
        if bytes < self.budget {
            self.wait_for_requests()?;
            self.budget = bytes;
        }
        Ok(())
    }

    fn vacate(&mut self, plan: &Plan) -> Result<()> {
        self.shrink_budget(plan.request_bytes)?;
        if plan.shared_memory() != self.plan.shared_memory() {
            self.wait_for_requests()?;
        }
        self.vacated = Some(*plan);
        Ok(())
    }

    fn arrange(&mut self, plan: &Plan) -> Result<()> {
        let vacated = self.vacated.take();
        if plan.shared_memory() != self.plan.shared_memory() {
            assert_eq!(vacated.map(|plan| plan.shared_memory()), Some(plan.shared_memory()));
            self.risk()?;
        }
        assert!(self.budget <= plan.request_bytes, "requests may hold more than the new budget");
        (self.plan, self.budget) = (*plan, plan.request_bytes);
        self.tick();
        Ok(())
    }

    fn traffic(&self) -> Traffic {
        Traffic { largest_sequence: 8, request_bytes: if self.is_busy { self.budget } else { 0 } }
    }

    fn is_idle(&self, versions: &[&Version], _: &[Piece]) -> bool {
        self.requests.iter().all(|&(id, _)| versions.iter().all(|version| version.id != id))
    }

    fn wait_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<(), Overdue> {
        for _ in 0..=PATIENCE {
            if is_done(self) {
                return Ok(());
            }
            self.tick();
        }
        Err(Overdue(Duration::ZERO))
    }

    fn free(&mut self, version: Option<&Version>, pieces: &[Piece]) {
        if let Some(version) = version {
            assert!(self.is_idle(&[version], pieces), "a request's version was freed");
            self.loaded.remove(&version.id).unwrap();
            if let Some(entry) = self.catalogue.iter_mut().find(|entry| entry.version.id == version.id) {
                assert_eq!(entry.status, Status::Withdrawn);
                (entry.status, self.has_freed) = (Status::Freed, true);
                self.replacements_in_place += 1;
            }
        }
        pieces.iter().for_each(|piece| _ = self.memory.remove(&piece.id));
        self.tokenizers.retain(|_, id| self.memory.contains_key(id));
    }

    fn publish(&mut self, served: &Served) {
        assert!(served.status != Status::Serving || self.loaded.contains_key(&served.version.id));
        match self.catalogue.iter_mut().find(|entry| entry.version.key == served.version.key) {
            Some(entry) => *entry = served.clone(),
            None => self.catalogue.push(served.clone()),
        }
        self.tick();
    }

    fn remove(&mut self, key: &Key) {
        assert_ne!(self.catalogue[0].version.key, *key, "the default was removed");
        self.catalogue.retain(|entry| entry.version.key != *key);
        self.records.remove(key);
    }

    fn order(&mut self, keys: &[Key]) {
        let positions = HashMap::<_, usize>::from_iter(keys.iter().zip(0..));
        self.catalogue.sort_by_cached_key(|entry| positions[&entry.version.key]);
    }
}
