//! Runs the engine in this process, for the commands that need no server.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::files::{DRAFTING, Destination, SAVE_INTERVAL};
use super::flags::{HostFlags, StepTimeout};
use super::name_flags::NameFlags;
use super::{Error, Status, terminal};
use crate::checkpoint::with_model_files;
use crate::host::{self, Caller, Host, Loader};
use crate::platform;
use crate::settings::DefaultsSource;

#[derive(clap::Args)]
pub struct Local {
    #[command(flatten)]
    host: HostFlags,
    #[command(flatten)]
    step_timeout: StepTimeout,
}

impl Local {
    /// Passes over the models' own generation settings, unless a flag asks for them.
    pub fn pass_over_model_defaults(&mut self) {
        let chosen = &mut self.host.model.source.generation_defaults;
        if *chosen == DefaultsSource::Auto {
            *chosen = DefaultsSource::Server;
        }
    }

    /// Loads the model and runs `work`, unless the worker dies or hangs first.
    pub fn run(&self, names: &NameFlags, work: impl AsyncFnOnce(&Arc<Host>) -> Result<(), Error>) -> Result<(), Error> {
        self.run_after(names, |_, _| Ok(()), async |host, ()| work(host).await)
    }

    /// As [`Self::run`], once `destination` is known to be none of the files that the models and the settings come
    /// from. `work` is given what `inspect` makes of the loaded models.
    pub fn run_into<T>(
        &self,
        names: &NameFlags,
        mut destination: Destination,
        inspect: impl FnOnce(&Loader) -> Result<T, Error>,
        work: impl AsyncFnOnce(&Arc<Host>, Destination, T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let prepare = |loader: &Loader, model_files: BTreeSet<PathBuf>| {
            let Destination { protected, path, .. } = &mut destination;
            protected.add_model_files(model_files.into_iter().chain(loader.template_files()));
            protected.add_config_file(self.host.model.source.config.as_deref());
            protected.check(path.as_deref())?;
            Ok((destination, inspect(loader)?))
        };
        self.run_after(names, prepare, async |host, (destination, found)| work(host, destination, found).await)
    }

    fn run_after<T>(
        &self,
        names: &NameFlags,
        prepare: impl FnOnce(&Loader, BTreeSet<PathBuf>) -> Result<T, Error>,
        work: impl AsyncFnOnce(&Arc<Host>, T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let settings = names.settings(&self.host);
        let (started, model_files) = with_model_files(|| Loader::start(&settings, Caller::Program, None));
        let (loader, worker) = started?;
        let (prepared, host) = (prepare(&loader, model_files)?, Arc::clone(&loader.host));
        drop(loader);
        let runtime = host::runtime(1)?;
        let result = runtime.block_on(async {
            tokio::select! {
                fault = host.supervise(worker, self.step_timeout.seconds) => Err(fault.into()),
                result = work(&host, prepared) => result,
            }
        });
        runtime.shutdown_background();
        result
    }
}

/// Exits the process at Ctrl-C or SIGTERM. A separate thread waits, because the caller's may be stuck in a write.
pub fn exit_when_stopped(consequence: &'static str) -> Result<(), Error> {
    let (mut stop, runtime) = (platform::stop_requests()?, tokio::runtime::Handle::current());
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(stop());
        let _no_draft = DRAFTING.try_lock_for(SAVE_INTERVAL);
        terminal::remark(&format!("\ninterrupted; {consequence}\n"));
        std::process::exit(Status::Interrupted as i32)
    })?;
    Ok(())
}

/// Never returns if the worker has died, so that [`Local::run`] reports the real cause and not the request's error.
pub async fn wait_if(worker_is_gone: bool) {
    if worker_is_gone {
        std::future::pending().await
    }
}
