//! The handle through which a host's models are changed.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use checkpoint::{Checkpoint, stamp};
use tracing::subscriber::{NoSubscriber, with_default};

use super::candidate::Candidate;
use super::live::LiveExecutor;
use super::planner::{self, Changes, Reload, Running};
use super::result::Result;
use super::roster::Roster;
use super::state::Host;
use crate::service::ServedModel;
use crate::settings::HostSettings;

/// Growing the KV pool holds new sequences back while it waits. After a wait has run out, this many times as long passes
/// before the next.
const SETTLING_PAUSES: u32 = 20;

/// The only thing that changes a host's models and its memory plan. Its methods block.
pub struct Loader {
    pub host: Arc<Host>,
    pub(super) running: Running,
    pub(super) executor: LiveExecutor,
    pub(super) next_settling: Instant,
}

impl Loader {
    /// Serves the models of these settings, while requests go on. No wait for open requests takes longer than
    /// `patience`. Call [`Self::settle`] afterwards.
    pub fn reload(&mut self, settings: &HostSettings, patience: Duration) -> Changes {
        let Self { host, running, executor, next_settling } = self;
        *next_settling = Instant::now();
        let HostSettings { model, named, lora_dirs, .. } = settings.clone();
        let roster = match Roster::new(&HostSettings { model, named, lora_dirs, ..executor.settings.clone() }) {
            Ok(roster) => roster,
            Err(problem) => return Changes { errors: vec![problem], ..Changes::default() },
        };
        let old_default = running.order[0].clone();
        executor.room.patience = patience;
        executor.chooser.compiled =
            host.catalogue().0.iter().filter_map(|entry| Some(stamp(entry.model()?.template.source()))).collect();
        let changes = Reload::new(running, &roster, executor).finish();
        (executor.room.patience, executor.candidate, executor.chooser.said) = (patience, None, HashSet::new());
        executor.inventory.forget_files(&executor.records);
        platform::release_freed_memory();
        if running.order[0] != old_default {
            tracing::warn!("the default model is now {:?}", running.served[&running.order[0]].names[0]);
        }
        changes
    }

    /// Once the old versions' last requests have ended, gives their memory to the KV pool. Says whether that is done.
    pub fn settle(&mut self) -> Result<bool> {
        if Instant::now() < self.next_settling {
            return Ok(false);
        }
        let patience = self.executor.room.patience;
        let is_settled = planner::settle(&mut self.running, &mut self.executor);
        let has_run_out = std::mem::replace(&mut self.executor.room.patience, patience) < patience;
        if has_run_out {
            self.next_settling = Instant::now() + patience * SETTLING_PAUSES;
        }
        is_settled
    }

    /// The chat templates that the settings name.
    pub fn template_files(&self) -> impl Iterator<Item = PathBuf> {
        self.executor.records.values().filter_map(|record| record.settings.chat_template.clone())
    }

    /// Passes each model of a host that has not been reloaded to `visit`, with its files opened again. A base comes
    /// before its adapters. Fails unless the files are the ones that were loaded.
    pub fn reopen(&self, mut visit: impl FnMut(&ServedModel, &mut Checkpoint) -> Result<()>) -> Result<()> {
        let (catalogue, LiveExecutor { settings, device, records, .. }) = (self.host.catalogue(), &self.executor);
        // Loading has logged every remark about these files.
        with_default(NoSubscriber::new(), || {
            let roster = Roster::new(settings)?;
            let changed = "a model's files changed while it was loaded; run the command again";
            if roster.listed.len() != records.len() {
                return Err(changed.into());
            }
            for (listed, entry) in roster.listed.iter().zip(&catalogue.0) {
                let mut candidate = Candidate::open(listed, &roster, *device, records)?;
                let is_same = candidate.record.version.stamp == records[&entry.key].version.stamp;
                visit(entry.model().filter(|_| is_same).ok_or(changed)?, &mut candidate.checkpoint)?;
            }
            Ok(())
        })
    }
}
