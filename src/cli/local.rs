//! The engine in this process, for the commands that need no server.

use std::sync::Arc;

use super::{Error, Status, terminal};
use crate::api::ApiError;
use crate::config::{EngineSettings, ModelSettings, Patience};
use crate::platform;
use crate::service::{self, Caller, Service};

#[derive(clap::Args)]
pub struct Local {
    #[command(flatten)]
    pub model: ModelSettings,
    #[command(flatten)]
    pub engine: EngineSettings,
    #[command(flatten)]
    patience: Patience,
}

impl Local {
    /// Loads the model and runs `work`, unless the worker dies or hangs first.
    pub fn run(&self, work: impl AsyncFnOnce(&Arc<Service>) -> Result<(), Error>) -> Result<(), Error> {
        let (service, worker) = Service::start(&self.model, &self.engine, Caller::Program)?;
        let (service, runtime) = (Arc::new(service), service::runtime(1)?);
        let result = runtime.block_on(async {
            tokio::select! {
                fault = service.supervise(worker, self.patience.step_timeout) => Err(fault.into()),
                result = work(&service) => result,
            }
        });
        runtime.shutdown_background();
        result
    }
}

/// Ends the process at Ctrl-C or SIGTERM, from a thread of its own, because the caller's may be stuck in a write.
pub fn exit_when_stopped(consequence: &'static str) -> Result<(), Error> {
    let (mut stop, runtime) = (platform::stop_requests()?, tokio::runtime::Handle::current());
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(stop());
        terminal::remark(&format!("\ninterrupted; {consequence}\n"));
        std::process::exit(Status::Interrupted as i32)
    })?;
    Ok(())
}

/// A dead worker is no fault of the request's. This never returns for one, so that [`Local::run`] reports the cause.
pub async fn unless_worker_died(error: ApiError) -> ApiError {
    if error.is_worker_gone() { std::future::pending().await } else { error }
}
