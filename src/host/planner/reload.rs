//! The loop that carries out the planner's steps, and records what each has done.

use std::time::Duration;

use super::ledger::Ledger;
use super::plan::{Step, plan};
use super::running::{Running, Served, Status, Traffic};
use super::version::{Piece, Version};
use super::wanted::{Turn, Wanted};
use crate::host::result::{Error, Result};
use crate::host::roster::{Key, Listed, Roster};
use crate::memory::Plan;

/// What a reload did, by the models' names.
#[derive(Debug, Clone, Default)]
pub struct Changes {
    pub added: Vec<String>,
    pub replaced: Vec<String>,
    pub removed: Vec<String>,
    /// Settings that have changed, but take effect only at the next start.
    pub needs_restart: Vec<String>,
    pub errors: Vec<String>,
}

/// Every wait for requests has a deadline, and ends with this.
#[derive(Debug, thiserror::Error)]
#[error(
    "after {0:.1?}, open requests still hold the memory that this needs; reload again once they have ended, or raise \
     --drain-timeout or --memory-limit"
)]
pub struct Overdue(pub Duration);

/// Does the work of each [`Step`]. The methods from `measure` to `load` are about the model that was opened last.
pub trait Executor {
    fn open(&mut self, listed: &Listed, roster: &Roster) -> Result<Version>;
    /// Returns the tokenizer, and what building it takes for a moment beyond that.
    fn measure(&mut self) -> Result<(Piece, usize)>;
    /// Returns the tokenizer, which may turn out to be one that was already in memory.
    fn read_text(&mut self) -> Result<Piece>;
    fn check(&mut self, dependents: &[Key], roster: &Roster) -> Result<Vec<Version>>;
    fn compare_tokenizers(&mut self, room_bytes: usize, roster: &Roster);
    fn load(&mut self) -> Result<()>;

    fn shrink_budget(&mut self, bytes: usize) -> Result<()>;
    fn vacate(&mut self, plan: &Plan) -> Result<()>;
    /// Also undoes `shrink_budget` and `vacate`, when it is given the current plan.
    fn arrange(&mut self, plan: &Plan) -> Result<()>;
    fn traffic(&self) -> Traffic;
    /// Whether no request uses these versions, or the pieces that would be freed with them.
    fn is_idle(&self, versions: &[&Version], pieces: &[Piece]) -> bool;
    fn wait_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<(), Overdue>;
    fn free(&mut self, version: Option<&Version>, pieces: &[Piece]);

    fn publish(&mut self, served: &Served);
    fn remove(&mut self, key: &Key);
    fn order(&mut self, keys: &[Key]);
}

/// One pass over a roster. Start-up is a reload from [`Running::nothing`].
pub struct Reload<'a, 'r, E> {
    running: &'a mut Running,
    wanted: Wanted<'r>,
    executor: &'a mut E,
    /// The position in the roster of the model whose turn it is, or was last.
    position: usize,
    reserved: Vec<Piece>,
    changes: Changes,
}

impl<'a, 'r, E: Executor> Reload<'a, 'r, E> {
    pub fn new(running: &'a mut Running, roster: &'r Roster, executor: &'a mut E) -> Self {
        let wanted = Wanted::new(running, roster);
        Self { running, wanted, executor, position: 0, reserved: Vec::new(), changes: Changes::default() }
    }

    /// A model that cannot be loaded does not hold back the others.
    pub fn finish(mut self) -> Changes {
        while let Err((listed, error)) = self.run() {
            self.changes.errors.push(listed.blame(error));
        }
        self.changes
    }

    /// Runs to the end, or until a model fails.
    pub fn run(&mut self) -> Result<(), (&'r Listed, Error)> {
        loop {
            if self.wanted.turn.is_none() {
                free_retired(self.running, self.executor);
            }
            self.running.traffic = self.executor.traffic();
            let steps = plan(self.running, &self.wanted);
            if steps.is_empty() {
                return Ok(());
            }
            if let Err(error) = steps.into_iter().try_for_each(|step| self.carry_out(step)) {
                self.end_turn();
                restore_plan(self.running, self.executor);
                return Err((&self.wanted.roster.listed[self.position], error));
            }
        }
    }

    fn carry_out(&mut self, step: Step) -> Result<()> {
        if let Step::Open(position) = step {
            self.position = position;
        }
        let roster = self.wanted.roster;
        let _span = roster.listed[self.position].log_span();
        match step {
            Step::Open(position) => {
                self.wanted.pending.remove(&position);
                self.wanted.urgent.remove(&position);
                self.wanted.to_review.clear();
                let version = self.executor.open(&roster.listed[position], roster)?;
                self.wanted.turn = Some(Turn { version, parsing_bytes: None, has_text: false, dependents: None });
            }
            Step::Measure => {
                let (tokenizer, parsing_bytes) = self.executor.measure()?;
                let turn = self.turn();
                (turn.version.tokenizer, turn.parsing_bytes) = (Some(tokenizer), Some(parsing_bytes));
            }
            Step::ReadText => {
                let tokenizer = self.executor.read_text()?;
                self.reserve(vec![tokenizer]);
                let turn = self.turn();
                (turn.version.tokenizer, turn.has_text) = (Some(tokenizer), true);
            }
            Step::Check(dependents) => self.turn().dependents = Some(self.executor.check(&dependents, roster)?),
            Step::CompareTokenizers(room_bytes) => self.executor.compare_tokenizers(room_bytes, roster),
            Step::Load(names) => self.load(names)?,
            Step::EndTurn => self.end_turn(),
            Step::Refuse(problem) => return Err(problem.into()),

            Step::Reserve(pieces) => self.reserve(pieces),
            Step::ShrinkBudget(bytes) => self.executor.shrink_budget(bytes)?,
            Step::Vacate(plan) => self.executor.vacate(&plan)?,
            Step::Arrange(plan) => self.executor.arrange(&plan).map(|()| self.running.plan = *plan)?,
            Step::AwaitRetired => {
                let Running { retired, ledger, .. } = &*self.running;
                self.executor.wait_until(|executor| retired.iter().any(|old| is_idle(ledger, executor, old)))?;
                free_retired(self.running, self.executor);
            }
            Step::Drain(keys) => {
                tracing::info!(
                    "the old and the new version do not fit together, so requests wait while it is replaced"
                );
                let versions = Vec::from_iter(keys.iter().map(|key| &self.running.served[key].version));
                let pieces = Vec::from_iter(versions.iter().flat_map(|version| version.pieces()));
                let freed = self.running.ledger.freed_by(&pieces, &[]);
                self.executor.wait_until(|executor| executor.is_idle(&versions, &freed))?;
            }
            Step::Free(keys) => self.free(&keys),

            Step::Publish { key, names, status } => {
                let served = self.running.served.get_mut(&key).expect("only a served model is published");
                (served.names, served.status) = (names, status);
                self.executor.publish(served);
                self.wanted.to_review.extend((status == Status::Withdrawn).then_some(key));
            }
            Step::Remove(key) => self.remove(&key),
            Step::Order(keys) => {
                self.executor.order(&keys);
                self.running.order = keys;
            }
        }
        Ok(())
    }

    fn turn(&mut self) -> &mut Turn {
        self.wanted.turn.as_mut().expect("a model has been opened")
    }

    fn reserve(&mut self, pieces: Vec<Piece>) {
        self.running.ledger.hold(&pieces);
        self.reserved.extend(pieces);
    }

    fn load(&mut self, names: Vec<String>) -> Result<()> {
        self.executor.load()?;
        let version = self.turn().version.clone();
        let (key, name) = (version.key.clone(), version.names[0].clone());
        if version.adapter.as_ref().is_some_and(|adapter| self.wanted.awaits_turn(&adapter.base)) {
            // It went ahead of its base's turn, and must follow if the base changes.
            self.wanted.pending.insert(self.position);
        }
        self.running.ledger.hold(&version.pieces());
        let served = Served { version, names, status: Status::Serving };
        self.executor.publish(&served);
        match self.running.served.insert(key.clone(), served) {
            Some(old) => {
                self.running.retired.extend((old.status == Status::Serving).then_some(old.version));
                self.changes.replaced.push(name);
            }
            None => {
                // A name takes memory for as long as it is in the catalogue, even with no version.
                self.running.ledger.hold(&[Piece::name(&key)]);
                self.changes.added.push(name);
            }
        }
        Ok(())
    }

    fn free(&mut self, keys: &[Key]) {
        for key in keys {
            let served = self.running.served.get_mut(key).expect("only a served model is freed");
            served.status = Status::Freed;
            self.executor.free(Some(&served.version), &self.running.ledger.release(&served.version.pieces()));
        }
        let dependents = self.turn().dependents.take().unwrap_or_default();
        self.wanted.urgent.extend(dependents.iter().filter_map(|version| self.wanted.roster.position(&version.key)));
    }

    fn remove(&mut self, key: &Key) {
        let Some(Served { version, mut names, status }) = self.running.served.remove(key) else { return };
        self.executor.remove(key);
        self.running.ledger.release(&[Piece::name(key)]);
        self.running.retired.extend(matches!(status, Status::Serving | Status::Withdrawn).then_some(version));
        self.changes.removed.push(names.swap_remove(0));
    }

    fn end_turn(&mut self) {
        let key = &self.wanted.roster.listed[self.position].key;
        let predecessors = self.wanted.predecessors(key).to_vec();
        self.wanted.to_review.extend(predecessors.into_iter().chain([key.clone()]));
        self.wanted.turn = None;
        if self.wanted.urgent.is_empty() {
            self.executor.free(None, &self.running.ledger.release(&std::mem::take(&mut self.reserved)));
        }
    }
}

/// Once the retired versions' last requests have ended, gives their memory to the KV pool. Says whether that is done.
pub fn settle(running: &mut Running, executor: &mut impl Executor) -> Result<bool> {
    free_retired(running, executor);
    if !running.retired.is_empty() {
        return Ok(false);
    }
    let plan = running.plan_afresh(&[], &[])?;
    if let Err(error) = executor.vacate(&plan).and_then(|()| executor.arrange(&plan)) {
        restore_plan(running, executor);
        return if error.is::<Overdue>() { Ok(false) } else { Err(error) };
    }
    running.plan = plan;
    Ok(true)
}

/// The error that made this necessary is the one to report.
fn restore_plan(running: &Running, executor: &mut impl Executor) {
    _ = executor.arrange(&running.plan);
}

fn is_idle(ledger: &Ledger, executor: &impl Executor, retired: &Version) -> bool {
    executor.is_idle(&[retired], &ledger.freed_by(&retired.pieces(), &[]))
}

fn free_retired(Running { retired, ledger, .. }: &mut Running, executor: &mut impl Executor) {
    retired.retain(|version| {
        let is_idle = is_idle(ledger, executor, version);
        if is_idle {
            executor.free(Some(version), &ledger.release(&version.pieces()));
        }
        !is_idle
    });
}
