//! One request from the command line, and its reply as it comes.

use super::status::refusal;
use super::{Error, Status, local};
use crate::host::Host;
use crate::service::{Delta, Generation, Reply, ServiceError};

/// It first waits for the reply before this one, which may have been stopped, to give its memory back.
pub async fn start(host: &Host, generation: Generation) -> Result<Reply, Error> {
    host.until_idle().await;
    let ticket = host.admit_text(generation.input.bytes())?;
    host.default_model().generate(ticket, generation).await.map_err(refusal)
}

/// Starts a request only to find a mistake in the flags, before a person has typed anything.
pub async fn check_flags(host: &Host, generation: Generation) -> Result<(), Error> {
    start(host, generation).await.err().filter(|error| Status::of(error) == Status::Usage).map_or(Ok(()), Err)
}

pub async fn next(reply: &mut Reply) -> Result<Option<Delta>, Error> {
    let next = reply.next().await;
    local::wait_if(matches!(next, Err(ServiceError::WorkerGone))).await;
    next.map_err(refusal)
}
