//! Runs grammars and chat templates in a child process, under hard limits on memory and CPU time.
//!
//! Their cost depends on their content, and a thread can be neither killed nor refused memory safely. The child is this
//! same program and keeps nothing that cannot be rebuilt, so when a call kills it, only that call fails.

mod exchange;
mod process;

pub mod child;
mod grammars;
mod lookahead;

mod limits;
mod protocol;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use text::{Encoder, Rendering};
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use self::exchange::{Exchange, Purpose};
use self::limits::Result;
pub use self::limits::{GrammarMemory, SandboxError};
use self::process::Process;
use self::protocol::Command;
pub use self::protocol::{ARGUMENT, MaskCall, Sharing, Source};
use crate::memory::{Loan, Reservation};

/// How long a call may continue after its caller has gone. Most finish within this, which avoids a restart.
const GRACE: Duration = Duration::from_millis(200);

pub struct Mask {
    /// One bit for each token.
    pub words: Vec<u32>,
    /// Whether the call failed beside the other grammars, and was rerun in a fresh child.
    pub needed_restart: bool,
    /// How long the call kept others from the sandbox.
    pub time: Duration,
}

/// A handle to the child process. Dropping a call's future cancels that call.
#[derive(Default)]
pub struct Sandbox {
    /// The child, which the first call starts. Calls take the lock in arrival order.
    process: Arc<Mutex<Option<Process>>>,
}

impl Sandbox {
    pub async fn mask(&self, call: MaskCall<'_>, memory: &Arc<GrammarMemory>, encoder: &Arc<Encoder>) -> Result<Mask> {
        let process = self.take_turn().await;
        let (began, purpose) = (Instant::now(), Purpose::Mask(Arc::clone(memory), Arc::clone(encoder)));
        let answer = run(process, Exchange::new(&Command::Mask(call), memory.allowance, purpose)?).await?;
        Ok(Mask {
            words: bytemuck::pod_collect_to_vec(&answer.bytes),
            needed_restart: answer.needed_restart,
            time: began.elapsed(),
        })
    }

    /// Frees one sequence's parser, or all of a grammar's. This cannot fail, because a child that dies frees them too.
    pub async fn forget(&self, grammar: u64, sequence: Option<usize>, memory: &Arc<GrammarMemory>) {
        let process = self.take_turn().await;
        if process.is_some()
            && let Ok(exchange) =
                Exchange::new(&Command::Forget { grammar, sequence }, 0, Purpose::Forget(Arc::clone(memory)))
        {
            let _ = run(process, exchange).await;
        }
    }

    /// Renders a chat template. The returned loan covers the text's memory.
    pub async fn render(&self, rendering: Rendering<'_>, memory: &Arc<Reservation>) -> Result<(String, Option<Loan>)> {
        let process = self.take_turn().await;
        let (allowance, call) = (rendering.usual_bytes(), Command::Render(rendering));
        // There is a copy of the call on each side of the pipe.
        let loan = memory.borrow(allowance + 2 * call.length()?)?;
        let answer = run(process, Exchange::new(&call, allowance, Purpose::Render(Arc::clone(memory), loan))?).await?;
        Ok((String::from_utf8(answer.bytes).map_err(io::Error::other)?, answer.loan))
    }

    /// Kills the child and waits until its memory is free. The next call starts another.
    pub async fn stop(&self) {
        exchange::stop(&mut *self.take_turn().await).await;
    }

    async fn take_turn(&self) -> OwnedMutexGuard<Option<Process>> {
        Arc::clone(&self.process).lock_owned().await
    }
}

/// Runs the call in its own task, so that a cancelled caller does not leave the child in the middle of a message.
async fn run(mut process: OwnedMutexGuard<Option<Process>>, exchange: Exchange) -> Result<exchange::Outcome> {
    let (mut sender, receiver) = oneshot::channel();
    tokio::spawn(async move {
        let abandoned = async {
            sender.closed().await;
            tokio::time::sleep(GRACE).await;
        };
        let result = tokio::select! {
            result = exchange.run(&mut process) => Some(result),
            () = abandoned => None,
        };
        if result.is_none() {
            exchange::stop(&mut process).await;
        }
        // The exchange's memory is returned before its caller, or the next one, can ask for more.
        drop(exchange);
        let _ = result.map(|result| sender.send(result));
    });
    receiver.await.map_err(io::Error::other)?
}
