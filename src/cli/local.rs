//! Runs the engine in this process, for the commands that need no server.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use backend::Precision;
use checkpoint::with_model_files;

use super::name_flags::NameFlags;
use super::status::Error;
use crate::host::{self, Caller, Host, Loader};
use crate::memory::{MIB, Mebibytes};
use crate::settings::{BackendName, DefaultsSource, LoadedConfig, flags, section};

#[derive(clap::Args)]
#[command(args = flags(&[section::MODEL, section::INFERENCE, section::ENGINE]))]
pub struct Local {
    #[command(flatten)]
    settings: LoadedConfig,
}

impl Local {
    /// Passes over the models' own generation settings, unless a flag asks for them.
    pub fn pass_over_model_defaults(&mut self) {
        let chosen = &mut self.settings.config.engine.model.generation_defaults;
        if *chosen == DefaultsSource::Auto {
            *chosen = DefaultsSource::Server;
        }
    }

    /// Takes f16, the default of earlier releases, unless a precision is chosen.
    pub fn default_to_f16(&mut self) {
        let engine = &mut self.settings.config.engine;
        if engine.backend == BackendName::Native {
            engine.model.precision.get_or_insert(Precision::F16);
        }
    }

    /// Plans a small KV pool, for a command that generates nothing.
    pub fn only_read(&mut self) {
        self.settings.config.engine.only_reads = true;
    }

    /// Plans the model for less than `--memory-limit`, so that the command's own table fits in the rest.
    pub fn set_aside(&mut self, bytes: usize) {
        // A small table fits in the memory that the plan keeps for a server's connections.
        if let Some(limit) = self.settings.config.engine.memory_limit.as_mut().filter(|_| bytes > MIB) {
            *limit = limit.saturating_sub(bytes);
            tracing::info!("the table takes {}, which leaves {} for the model", Mebibytes(bytes), Mebibytes(*limit));
        }
    }

    /// Loads the model and runs `work`, unless the worker dies or hangs first.
    pub fn run(&self, names: &NameFlags, work: impl AsyncFnOnce(&Arc<Host>) -> Result<(), Error>) -> Result<(), Error> {
        self.run_after(names, |_, _| Ok(()), async |host, ()| work(host).await)
    }

    pub fn config_file(&self) -> Option<&Path> {
        self.settings.config.file.as_deref()
    }

    /// As [`Self::run`]. `work` is given what `prepare` makes of the loaded models and the files that they came from.
    pub fn run_after<T, R>(
        &self,
        names: &NameFlags,
        prepare: impl FnOnce(&Loader, BTreeSet<PathBuf>) -> Result<T, Error>,
        work: impl AsyncFnOnce(&Arc<Host>, T) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let settings = names.settings(&self.settings)?;
        let (started, model_files) = with_model_files(|| Loader::start(&settings, Caller::Program, None));
        let (loader, worker) = started?;
        let (prepared, host) = (prepare(&loader, model_files)?, Arc::clone(&loader.host));
        drop(loader);
        let runtime = host::runtime(1)?;
        let result = runtime.block_on(async {
            tokio::select! {
                fault = host.supervise(worker, self.settings.config.step_timeout) => Err(fault.into()),
                result = work(&host, prepared) => result,
            }
        });
        runtime.shutdown_background();
        result
    }
}

/// Never returns if the worker has died, so that [`Local::run`] reports the real cause and not the request's error.
pub async fn wait_if(worker_is_gone: bool) {
    if worker_is_gone {
        std::future::pending().await
    }
}
