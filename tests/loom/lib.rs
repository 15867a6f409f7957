//! Runs the server's own thread pool and mailbox under loom, which tries the ways in which their threads can interleave
//! and the stale values that their atomic orderings allow. It is a crate of its own so that the server is not rebuilt.

#![cfg(test)]

#[allow(dead_code, reason = "only a part of the server is compiled here")]
#[path = "../../src/engine/mailbox.rs"]
mod mailbox;
#[allow(dead_code, reason = "only a part of the server is compiled here")]
#[path = "../../src/engine/output.rs"]
mod output;
#[path = "../../crates/backend/src/cpu/pool.rs"]
mod pool;

mod mailbox_tests;
mod pool_tests;

mod modelled;
mod sampling;

use output::SequenceOutput;

/// The mailbox carries an operation, and never reads it.
type Operation = ();

/// Runs `test` in every schedule that has at most this many preemptions.
fn explore(preemptions: usize, test: impl Fn() + Send + Sync + 'static) {
    let mut explorer = loom::model::Builder::new();
    explorer.preemption_bound = Some(preemptions);
    explorer.check(test);
}
