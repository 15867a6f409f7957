//! Runs a job on a local model, with a progress bar, until it ends or a signal stops it.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use encoding_rs::Encoding;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::local::Local;
use super::name_flags::NameFlags;
use super::status::{Error, Status};
use super::terminal;
use crate::host::{Host, Loader};
use crate::jobs::{self, Destination, Job, Observer, Run, Served};

pub struct Launch<'a> {
    pub local: &'a Local,
    pub names: &'a NameFlags,
    pub destination: &'a Destination,
    /// Whether the job needs the models' digests, for which their weights are read again.
    pub needs_digests: bool,
    /// What the user is told after an interruption.
    pub advice: &'static str,
}

impl Launch<'_> {
    /// Returns the finished job, and the time that its new work took.
    pub fn run<J: Job>(
        self,
        start: impl AsyncFnOnce(&Arc<Host>, Served) -> Result<Run<J>, Error>,
    ) -> Result<(J, Duration), Error> {
        let Self { local, names, destination, needs_digests, advice } = self;
        let prepare = |loader: &Loader, model_files: BTreeSet<PathBuf>| {
            let model_files = model_files.into_iter().chain(loader.template_files());
            destination.protect(model_files, "one of a model's files").map_err(usage)?;
            destination.protect(local.config_file(), "the config file").map_err(usage)?;
            if needs_digests { Served::read(loader) } else { Ok(Served::default()) }
        };
        local.run_after(names, prepare, async |host, served| {
            let run = start(host, served).await?;
            exit_when_stopped(advice)?;
            let progress = Progress::new(J::RECORDS, run.total, destination.path.is_none());
            run.finish(host, destination, &progress).await
        })
    }
}

pub fn usage(problem: impl ToString) -> Error {
    Status::Usage.error(problem)
}

pub fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a name such as windows-1252, utf-16le or shift_jis")
}

/// Exits the process at Ctrl-C or SIGTERM. A separate thread waits, because the caller's may be stuck in a write.
fn exit_when_stopped(advice: &'static str) -> Result<(), Error> {
    let (mut stop, runtime) = (platform::stop_requests()?, tokio::runtime::Handle::current());
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(stop());
        let _no_drafts = jobs::hold_off_drafts();
        terminal::remark(&format!("\ninterrupted; {advice}\n"));
        std::process::exit(Status::Interrupted as i32)
    })?;
    Ok(())
}

/// A progress bar on standard error, if that is a terminal and the results are going elsewhere.
struct Progress(ProgressBar);

impl Progress {
    fn new(unit: &str, total: Option<u64>, results_on_stdout: bool) -> Self {
        if results_on_stdout && std::io::stdout().is_terminal() {
            return Self(ProgressBar::hidden());
        }
        let (bar, template) = match total {
            Some(total) => {
                (ProgressBar::new(total), format!("{{wide_bar}} {{human_pos}}/{{human_len}} {unit}, {{eta}} left"))
            }
            None => (ProgressBar::no_length(), format!("{{spinner}} {{human_pos}} {unit} in {{elapsed}}")),
        };
        let style = ProgressStyle::with_template(&template).expect("the template is valid");
        Self(bar.with_style(style).with_finish(ProgressFinish::AndClear))
    }
}

impl Observer for Progress {
    fn begin(&self, records: u64) {
        self.0.set_position(records);
        self.0.reset_elapsed();
        self.0.tick();
    }

    fn reach(&self, records: u64) {
        self.0.set_position(records);
    }

    /// Prints a warning above the bar. Unlike the log, this never drops a line.
    fn warn(&self, message: &str) {
        // If standard error cannot be written, the exit code still reports the failure.
        let _ = self.0.suspend(|| writeln!(std::io::stderr(), "warning: {}", terminal::harmless(message)));
    }
}
