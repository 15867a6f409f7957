//! Runs grammars and chat templates in a child process, under hard limits on memory and CPU time.
//!
//! What they cost depends on what they say, and a thread can be neither stopped nor refused memory safely. The child
//! is this same program. It keeps nothing that cannot be rebuilt, so when a call kills it, only that call fails.

mod job;
mod process;

pub mod child;
mod grammars;

mod protocol;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use self::job::{PendingCall, Purpose};
use self::process::Process;
use self::protocol::Call;
pub use self::protocol::{ARGUMENT, MaskCall, Sharing, Source};
use crate::memory::{Budget, BudgetError, Loan, MIB, Mebibytes, Reservation};
use crate::text::{Encoder, Rendering};

/// For one call. It counts CPU time, so that a busy machine fails no call that an idle one would finish.
const CPU_TIME_LIMIT: Duration = Duration::from_secs(2);
/// How long a call may go on after its caller has left. Most end well within it, which saves a restart.
const GRACE: Duration = Duration::from_millis(200);

const MAX_GRAMMAR_ALLOWANCE: usize = 32 * MIB;
/// The server's copies of one mask's call, and of the forced text that it tokenises for that call.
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

type Result<T> = std::result::Result<T, SandboxError>;

/// The part of the request budget that all grammars share while any is in use. Its size is fixed, so whether a grammar
/// fits does not depend on the load.
pub struct GrammarMemory {
    allowance: usize,
    _reservation: Reservation,
}

impl GrammarMemory {
    pub fn reserve(budget: &Arc<Budget>) -> std::result::Result<Self, BudgetError> {
        let (allowance, reservation) = ((budget.total() / 2).min(MAX_GRAMMAR_ALLOWANCE), Reservation::new(budget));
        reservation.grow(allowance + MESSAGE_BYTES)?;
        Ok(Self { allowance, _reservation: reservation })
    }
}

pub struct Mask {
    /// One bit for each token.
    pub words: Vec<u32>,
    /// The call did not fit beside the other grammars, and was run again without them.
    pub needed_restart: bool,
}

/// Dropping the future of any call stops that call.
#[derive(Default)]
pub struct Sandbox {
    /// Started at the first call. Calls take the lock in the order they came.
    process: Arc<Mutex<Option<Process>>>,
}

impl Sandbox {
    pub async fn mask(&self, call: MaskCall<'_>, memory: &Arc<GrammarMemory>, encoder: &Arc<Encoder>) -> Result<Mask> {
        let process = self.take_turn().await;
        let purpose = Purpose::Mask(Arc::clone(memory), Arc::clone(encoder));
        let answer = run(process, PendingCall::new(&Call::Mask(call), memory.allowance, purpose)?).await?;
        Ok(Mask { words: bytemuck::pod_collect_to_vec(&answer.bytes), needed_restart: answer.needed_restart })
    }

    /// Frees the parser of one sequence, or all of a grammar's. It cannot fail, because a child that dies frees them too.
    pub async fn forget(&self, grammar: u64, sequence: Option<usize>, memory: &Arc<GrammarMemory>) {
        let process = self.take_turn().await;
        if process.is_some()
            && let Ok(job) =
                PendingCall::new(&Call::Forget { grammar, sequence }, 0, Purpose::Forget(Arc::clone(memory)))
        {
            let _ = run(process, job).await;
        }
    }

    /// The loan is for the text.
    pub async fn render(&self, rendering: Rendering<'_>, memory: &Arc<Reservation>) -> Result<(String, Option<Loan>)> {
        let process = self.take_turn().await;
        let (allowance, call) = (rendering.usual_bytes(), Call::Render(rendering));
        // There is a copy of the call on each side of the pipe.
        let loan = memory.borrow(allowance + 2 * call.length()?)?;
        let answer =
            run(process, PendingCall::new(&call, allowance, Purpose::Render(Arc::clone(memory), loan))?).await?;
        Ok((String::from_utf8(answer.bytes).map_err(io::Error::other)?, answer.loan))
    }

    /// Returns once the child's memory is free.
    pub async fn stop(self) {
        job::stop(&mut *self.take_turn().await).await;
    }

    async fn take_turn(&self) -> OwnedMutexGuard<Option<Process>> {
        Arc::clone(&self.process).lock_owned().await
    }
}

/// The job has a task of its own, so that a caller who leaves does not leave the child in the middle of a call.
async fn run(mut process: OwnedMutexGuard<Option<Process>>, job: PendingCall) -> Result<job::Answer> {
    let (mut sender, receiver) = oneshot::channel();
    tokio::spawn(async move {
        let abandoned = async {
            sender.closed().await;
            tokio::time::sleep(GRACE).await;
        };
        let result = tokio::select! {
            result = job.run(&mut process) => Some(result),
            () = abandoned => None,
        };
        if result.is_none() {
            job::stop(&mut process).await;
        }
        // The job's memory is returned before its caller, or the next one, can ask for more.
        drop(job);
        let _ = result.map(|result| sender.send(result));
    });
    receiver.await.map_err(io::Error::other)?
}
