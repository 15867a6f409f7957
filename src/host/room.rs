//! Moves the process from one memory plan to another while it serves, and waits for requests to let go of memory.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use backend::{Runtime, SharedMemory};

use super::catalogue::State;
use super::planner::Overdue;
use super::result::Result;
use super::state::Host;
use crate::engine;
use crate::memory::{BudgetError, Mebibytes, Plan, Reservation};

/// How often a reload looks whether requests have let go of what it waits for.
const POLL_TIME: Duration = Duration::from_millis(2);
/// After a wait has run out, the same reload's next wait gets this fraction of the time. So one endless request cannot
/// hold a reload up once for each of a thousand models.
const NEXT_WAIT_SHARE: u32 = 8;
const SHORTEST_WAIT: Duration = Duration::from_millis(250);
/// After this fraction of a wait for the budget, the requests that wait for the reload are turned away.
const EVICTION_SHARE: u32 = 5;
/// The budget is claimed in parts this small, as requests return them. A busy server never has it all free at once.
const CLAIM_BYTES: usize = 16 * 1024;

pub struct Room {
    pub host: Arc<Host>,
    pub runtime: Runtime,
    /// How long the next wait for requests may take.
    pub patience: Duration,
    /// What the runtime has allocated, unless its last attempt failed.
    allocated: Option<SharedMemory>,
    /// Whether weights have been dropped since then. A GPU frees their buffers when it is next arranged.
    pub has_garbage: bool,
    /// What the scheduler was last told.
    granted: engine::Room,
}

impl Room {
    pub fn new(host: Arc<Host>, runtime: Runtime) -> Self {
        let (allocated, has_garbage, granted) = Default::default();
        Self { host, runtime, patience: Duration::MAX, allocated, has_garbage, granted }
    }

    fn overdue(&mut self) -> Overdue {
        let next = SHORTEST_WAIT.max(self.patience / NEXT_WAIT_SHARE);
        Overdue(std::mem::replace(&mut self.patience, next))
    }

    /// Lets a moment pass in a wait, or ends the wait.
    pub fn pause(&mut self, began: Instant) -> Result<(), Overdue> {
        if began.elapsed() > self.patience {
            return Err(self.overdue());
        }
        std::thread::sleep(POLL_TIME);
        Ok(())
    }

    /// Calls `take` for each part of `bytes` of the request budget, until it is granted.
    fn claim(&mut self, mut bytes: usize, mut take: impl FnMut(&Host, usize) -> Result<(), BudgetError>) -> Result<()> {
        let began = Instant::now();
        while bytes > 0 {
            let part = bytes.min(CLAIM_BYTES);
            if take(&self.host, part).is_ok() {
                bytes -= part;
                continue;
            }
            self.pause(began)?;
            // Requests that wait for this reload would hold their part for ever.
            let is_replacing = || self.host.catalogue().0.iter().any(|entry| matches!(entry.state, State::Replacing));
            if began.elapsed() > self.patience / EVICTION_SHARE && is_replacing() {
                self.host.eviction.notify_waiters();
            }
        }
        Ok(())
    }

    /// Finds room for a moment's work: outside the plan if the limit leaves enough, or else in the request budget.
    pub fn borrow(&mut self, bytes: usize) -> Result<Vec<Reservation>> {
        let (needed, allowed) = (bytes.saturating_sub(self.host.plan().spare_bytes()), self.host.budget.total());
        if needed > allowed {
            return Err(
                format!("reading its files takes {} for a moment; raise --memory-limit", Mebibytes(bytes)).into()
            );
        }
        // Each part is a small request, and so may use the share of the budget that large requests leave.
        let mut parts = Vec::new();
        self.claim(needed, |host, part| {
            let memory = Reservation::new(&host.budget);
            memory.grow(part).map(|()| parts.push(memory))
        })?;
        Ok(parts)
    }

    pub fn shrink_budget(&mut self, bytes: usize) -> Result<()> {
        let excess = self.host.budget.total().saturating_sub(bytes);
        self.claim(excess, |host, part| host.budget.resize(host.budget.total() - part))
    }

    pub fn vacate(&mut self, plan: &Plan) -> Result<()> {
        self.shrink_budget(plan.request_bytes)?;
        if self.granted.usable_blocks == 0 || self.allocated == Some(plan.shared_memory()) {
            return Ok(());
        }
        let (engine, before) = (&self.host.shared.engine, self.granted);
        let usable_blocks = self.runtime.surviving_blocks(plan.shared_memory());
        let during = engine::Room { kv_blocks: plan.kv_blocks, usable_blocks, ..before };
        self.granted = during;
        let (done, until_done) = mpsc::channel();
        let vacated = std::thread::scope(|scope| {
            scope.spawn(move || done.send(engine.set_room(during)));
            // The worker stops waiting for one room when it is given another.
            until_done.recv_timeout(self.patience).inspect_err(|_| _ = engine.set_room(before))
        });
        Ok(vacated.map_err(|_| self.overdue())??)
    }

    /// Reallocates the KV pool and the shared scratch, which have been vacated for this plan.
    pub fn allocate(&mut self, plan: &Plan) -> Result<()> {
        if self.allocated != Some(plan.shared_memory()) || self.has_garbage {
            self.allocated = None;
            if std::mem::take(&mut self.has_garbage) {
                platform::release_freed_memory();
            }
            self.runtime.arrange(plan.shared_memory())?;
            self.allocated = Some(plan.shared_memory());
        }
        Ok(())
    }

    /// Lets requests use all that this plan has allocated.
    pub fn grant(&mut self, plan: &Plan) -> Result<()> {
        let has_several_variants = self.host.catalogue().0.len() > 1;
        let room = engine::Room { kv_blocks: plan.kv_blocks, usable_blocks: plan.kv_blocks, has_several_variants };
        if room != self.granted {
            self.host.shared.engine.set_room(room)?;
            self.granted = room;
        }
        self.host.budget.resize(plan.request_bytes)?;
        *self.host.plan.lock() = *plan;
        Ok(())
    }
}
