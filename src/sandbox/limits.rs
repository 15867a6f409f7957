//! What a sandbox call may use, and how it fails.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::memory::{Budget, BudgetError, MIB, Mebibytes, Reservation};

/// The limit for one call. CPU time is used so that a busy machine fails no call that an idle one would finish.
pub const CPU_TIME_LIMIT: Duration = Duration::from_secs(2);
const MAX_GRAMMAR_ALLOWANCE: usize = 32 * MIB;
/// Memory for the server's copies of one mask call, and of the forced text that it tokenises for that call.
const MESSAGE_BYTES: usize = MIB / 2;

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    /// The grammar or the template is at fault, and says why.
    #[error("{0}")]
    Refused(String),
    #[error("it needs more than the {} of memory that it may use", Mebibytes(*.0))]
    OutOfMemory(usize),
    #[error("it needs more than the {} s of CPU time that one step may take", CPU_TIME_LIMIT.as_secs())]
    OutOfTime,
    #[error(transparent)]
    Budget(#[from] BudgetError),
    #[error("the sandbox for grammars and templates failed: {0}")]
    Broken(#[from] io::Error),
}

pub type Result<T> = std::result::Result<T, SandboxError>;

/// The part of the request budget that all grammars share while any is in use. Its size is fixed, so whether a grammar
/// fits does not depend on the load.
pub struct GrammarMemory {
    pub(super) allowance: usize,
    _reservation: Reservation,
}

impl GrammarMemory {
    pub fn bytes(budget: &Budget) -> usize {
        (budget.total() / 2).min(MAX_GRAMMAR_ALLOWANCE) + MESSAGE_BYTES
    }

    pub fn reserve(budget: &Arc<Budget>) -> std::result::Result<Self, BudgetError> {
        let (bytes, reservation) = (Self::bytes(budget), Reservation::new(budget));
        reservation.grow(bytes)?;
        Ok(Self { allowance: bytes - MESSAGE_BYTES, _reservation: reservation })
    }
}
