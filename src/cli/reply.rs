//! Submits one request from the command line and reads its reply.

use super::status::refusal;
use super::{Error, Status, local};
use crate::host::Host;
use crate::service::{Delta, Generation, Reply, ServiceError};

/// Submits a request, once the previous one, which may have been interrupted, has returned its memory.
pub async fn start(host: &Host, generation: Generation) -> Result<Reply, Error> {
    host.until_idle().await;
    // No text is certain to be the best until every candidate has ended.
    let streamed = generation.streamed && generation.overrides.best_of.is_none();
    let bytes = generation.input.bytes();
    host.run(Generation { streamed, ..generation }, bytes).await.map_err(refusal)
}

/// Submits a trial request, so that a bad flag is reported before the user has typed anything.
pub async fn check_flags(host: &Host, generation: Generation) -> Result<(), Error> {
    start(host, generation).await.err().filter(|error| Status::of(error) == Status::Usage).map_or(Ok(()), Err)
}

pub async fn next(reply: &mut Reply) -> Result<Option<Delta>, Error> {
    let next = reply.next().await;
    local::wait_if(matches!(next, Err(ServiceError::WorkerGone))).await;
    next.map_err(refusal)
}
