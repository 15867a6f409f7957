//! Reloads a running server at SIGHUP or at `/admin/reload`, one reload at a time.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::Receiver;
use tokio::task::{JoinSet, spawn_blocking};

use super::Error;
use super::flags::ServeFlags;
use crate::host::{Changes, Loader};
use crate::http::{App, Keys, ReloadRequest};
use crate::text_file;

/// How often the server looks whether a replaced model's last request has ended.
const SETTLING_TIME: Duration = Duration::from_millis(20);
/// A reload waits for open requests for as long as `--drain-timeout` says, but at least this many seconds.
const LEAST_PATIENCE_SECONDS: u64 = 5;

pub type Reread = fn() -> Result<ServeFlags, String>;

pub struct Reloader {
    pub app: Arc<App>,
    pub loader: Loader,
    /// The flags that the server started with.
    pub flags: ServeFlags,
    pub reread: Reread,
}

pub fn keys(flags: &ServeFlags) -> Result<Keys, String> {
    Keys::new(&flags.api_key, flags.api_key_file.as_deref(), flags.admin_key.as_deref())
}

/// The settings that are fixed at start, by their keys in the config file.
fn fixed_settings(flags: &ServeFlags) -> Vec<(&'static str, String)> {
    let host = flags.host.settings();
    let values: [(&str, &dyn std::fmt::Debug); 18] = [
        ("allow_host", &flags.allow_host),
        ("backend", &host.backend),
        ("client_timeout", &flags.client_timeout),
        ("cors_origin", &flags.cors_origin),
        ("device", &host.device),
        ("drain_timeout", &flags.drain_timeout),
        ("gpu_memory_limit", &host.gpu_memory_limit),
        ("host", &flags.address.host),
        ("log_format", &flags.log_format),
        ("max_batch", &host.max_batch),
        ("max_queue", &host.max_queue),
        ("memory_limit", &host.memory_limit),
        ("no_draft", &host.speculation),
        ("no_prefix_cache", &host.prefix_cache),
        ("port", &flags.address.port),
        ("queue_timeout", &flags.queue_timeout),
        ("step_timeout", &flags.step_timeout.seconds),
        ("threads", &flags.host.model.threads),
    ];
    values.map(|(key, value)| (key, format!("{value:?}"))).into()
}

/// The settings as they are now, and why the old keys stay if they do.
type Reading = Result<(ServeFlags, Option<String>), String>;

/// Rereads the settings, and replaces the keys at once.
#[derive(Clone)]
struct Rereader {
    app: Arc<App>,
    reread: Reread,
    config: Option<PathBuf>,
    /// Whether the config file has set anything so far.
    is_configured: bool,
}

impl Rereader {
    async fn read(&mut self) -> Result<Reading, Error> {
        let this = self.clone();
        let reading = spawn_blocking(move || this.read_now()).await?;
        self.is_configured |= reading.as_ref().is_ok_and(|(flags, _)| flags.is_configured);
        Ok(reading)
    }

    fn read_now(&self) -> Reading {
        let flags = text_file::unless_changing(self.config.as_deref(), self.reread)?;
        if let Some(path) = self.config.as_ref().filter(|_| self.is_configured && !flags.is_configured) {
            let problem = "is empty or has only comments, as when it is still being written";
            return Err(format!("{}: {problem}; to run with no settings, restart the server", path.display()));
        }
        let keys = text_file::unless_changing(flags.api_key_file.as_deref(), || keys(&flags));
        let replaced = keys.and_then(|keys| self.app.access.replace_keys(keys));
        Ok((flags, replaced.err().map(|problem| format!("the old keys stay: {problem}"))))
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
        let (config, is_configured) = (self.flags.host.model.source.config.clone(), self.flags.is_configured);
        let mut rereader = Rereader { app: Arc::clone(&self.app), reread: self.reread, config, is_configured };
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
            Ok((flags, about_keys)) => {
                let patience = Duration::from_secs(self.flags.drain_timeout.max(LEAST_PATIENCE_SECONDS));
                let mut changes = self.loader.reload(&flags.names.settings(&flags.host), patience);
                let settings = fixed_settings(&self.flags).into_iter().zip(fixed_settings(&flags));
                changes.needs_restart = settings.filter(|(old, new)| old != new).map(|((key, _), _)| key).collect();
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
