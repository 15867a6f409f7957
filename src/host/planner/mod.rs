//! Decides how to get from the models that are running to the ones that are wanted, within the memory limit.
//!
//! `plan` is a pure function from the two to the next steps, and `Reload` has an `Executor` carry those out. Nothing
//! here reads a file, allocates a tensor or looks at a clock, so all of it runs under seeded simulation.

#[cfg(test)]
mod tests;

mod reload;

mod plan;

mod running;
mod wanted;

mod ledger;
mod version;

pub use self::ledger::Ledger;
pub use self::reload::{Changes, Executor, Overdue, Reload, settle};
pub use self::running::{Running, Served, Status, Traffic};
pub use self::version::{Adapter, Piece, Version};
