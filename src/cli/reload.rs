//! Reloads a running server at SIGHUP or at `/admin/reload`, one reload at a time.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use platform::text_file;
use tokio::sync::mpsc::Receiver;
use tokio::task::{JoinSet, spawn_blocking};

use super::Error;
use crate::host::{Changes, Loader};
use crate::http::{App, Keys, ReloadRequest};
use crate::settings::{Config, LoadedConfig};

/// How often the server looks whether a replaced model's last request has ended.
const SETTLING_TIME: Duration = Duration::from_millis(20);
/// A reload waits for open requests for as long as `--drain-timeout` says, but at least this many seconds.
const LEAST_PATIENCE_SECONDS: u64 = 5;

pub struct Reloader {
    pub app: Arc<App>,
    pub loader: Loader,
    /// The settings that the server started with.
    pub started: LoadedConfig,
}

pub fn keys(config: &Config) -> Result<Keys, String> {
    Keys::new(&config.api_key, config.api_key_file.as_deref(), config.admin_key.as_deref())
}

/// The settings as they are now, and why the old keys stay if they do.
type Reading = Result<(LoadedConfig, Option<String>), String>;

/// Rereads the settings, and replaces the keys at once.
#[derive(Clone)]
struct Rereader {
    app: Arc<App>,
    started: LoadedConfig,
    /// Whether the config file has set anything so far.
    is_configured: bool,
}

impl Rereader {
    async fn read(&mut self) -> Result<Reading, Error> {
        let this = self.clone();
        let reading = spawn_blocking(move || this.read_now()).await?;
        self.is_configured |= reading.as_ref().is_ok_and(|(now, _)| now.is_configured);
        Ok(reading)
    }

    fn read_now(&self) -> Reading {
        let file = self.started.config.file.as_deref();
        let now = text_file::unless_changing(file, || self.started.reread())?;
        if let Some(path) = file.filter(|_| self.is_configured && !now.is_configured) {
            let problem = "is empty or has only comments, as when it is still being written";
            return Err(format!("{}: {problem}; to run with no settings, restart the server", path.display()));
        }
        let keys = text_file::unless_changing(now.config.api_key_file.as_deref(), || keys(&now.config));
        let replaced = keys.and_then(|keys| self.app.access.replace_keys(keys));
        Ok((now, replaced.err().map(|problem| format!("the old keys stay: {problem}"))))
    }
}

impl Reloader {
    /// All the requests that wait when a reload begins get its result. The keys are reread even during another reload,
    /// so that a client cannot put off losing its key by keeping a request open.
    pub async fn run(
        self,
        mut hangups: impl AsyncFnMut(),
        mut requests: Receiver<ReloadRequest>,
    ) -> Result<Infallible, Error> {
        let (started, is_configured) = (self.started.clone(), self.started.is_configured);
        let mut rereader = Rereader { app: Arc::clone(&self.app), started, is_configured };
        let (mut idle, mut busy, mut is_settled) = (Some(self), JoinSet::new(), true);
        let (mut reading, mut waiting) = (None, Vec::<ReloadRequest>::new());
        loop {
            let mut is_due = false;
            tokio::select! {
                () = hangups() => reading = Some(rereader.read().await?),
                Some(request) = requests.recv() => {
                    waiting.retain(|request| !request.is_closed());
                    waiting.push(request);
                    reading = Some(rereader.read().await?);
                }
                Some(done) = busy.join_next() => (idle, is_settled) = done?,
                () = tokio::time::sleep(SETTLING_TIME), if idle.is_some() && !is_settled => is_due = true,
            }
            if let Some(mut this) = idle.take_if(|_| is_due || reading.is_some()) {
                let (reading, waiting) = (reading.take(), std::mem::take(&mut waiting));
                busy.spawn_blocking(move || {
                    if let Some(changes) = reading.map(|reading| Arc::new(this.reload(reading))) {
                        waiting.into_iter().for_each(|request| _ = request.send(Arc::clone(&changes)));
                    }
                    let settled = this
                        .loader
                        .settle()
                        .inspect_err(|error| tracing::error!("the KV pool keeps its size: {error}"));
                    (Some(this), settled.unwrap_or(true))
                });
            }
        }
    }

    fn reload(&mut self, reading: Reading) -> Changes {
        tracing::info!("reloading");
        let began = Instant::now();
        let changes = match reading {
            Ok((now, about_keys)) => {
                let patience = Duration::from_secs(self.started.config.drain_timeout.max(LEAST_PATIENCE_SECONDS));
                let mut changes = self.loader.reload(&now.all_models(), patience);
                changes.needs_restart = self.started.needs_restart(&now);
                changes.errors.extend(about_keys);
                changes
            }
            Err(problem) => Changes { errors: vec![problem], ..Changes::default() },
        };
        let Changes { added, replaced, removed, needs_restart, errors } = &changes;
        needs_restart.iter().for_each(|key| tracing::warn!("`{key}` has changed, but that takes a restart"));
        errors.iter().for_each(|problem| tracing::error!("not reloaded: {problem}"));
        let seconds = began.elapsed().as_secs_f64();
        tracing::info!("reloaded after {seconds:.2} s: added {added:?}, replaced {replaced:?}, removed {removed:?}");
        self.app.count_reload(errors.is_empty());
        changes
    }
}
