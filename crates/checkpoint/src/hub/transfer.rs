//! Copies one file from the hub to disk, resuming after interruptions, and checks it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::client::{Client, Content};
use super::failure::{Failure, Outcome, RETRIES, with_retries};
use super::remote_file::{BUFFER_BYTES, RemoteFile};
use super::settings::{self, DOWNLOAD_TIMEOUT};

pub struct Transfer<'a> {
    pub client: &'a Client,
    pub url: &'a str,
    pub file: &'a RemoteFile,
    /// The file's name in messages.
    pub subject: &'a str,
    /// The file being written. Any bytes already in it are resumed from.
    pub partial: &'a Path,
}

impl Transfer<'_> {
    /// On success `partial` is the whole file, checked and synced. Otherwise it is a start to resume from, or absent.
    pub fn run(&self) -> Outcome<()> {
        let (bar, mut furthest) = (self.progress_bar(), self.length());
        // An attempt that breaks off further on than any before it has not failed, so the count of retries starts again.
        let mut advance = || match self.attempt(&bar) {
            Err(failure) if failure.retries > 0 && self.length() > furthest => {
                furthest = self.length();
                Ok(None)
            }
            outcome => outcome.map(Some),
        };
        let outcome = loop {
            if let Some(outcome) = with_retries(&mut advance).transpose() {
                break outcome;
            }
        };
        if outcome.is_err() && self.length() == 0 {
            let _ = fs::remove_file(self.partial);
        }
        outcome
    }

    fn length(&self) -> u64 {
        self.partial.metadata().map_or(0, |file| file.len())
    }

    fn attempt(&self, bar: &ProgressBar) -> Outcome<()> {
        let held = self.length();
        if held == 0 || self.file.size.is_none_or(|size| held < size) {
            self.receive(self.client.content(self.url, held)?, bar)?;
        }
        if !self.file.matches(self.partial) {
            fs::remove_file(self.partial).map_err(|error| self.unwritable(error))?;
            // The bad bytes may have been in the part that an earlier attempt left.
            return Err(self.mismatch(if held > 0 { RETRIES } else { 1 }));
        }
        // A crash must not leave a blob whose name promises bytes that never reached the disk.
        let file = File::options().write(true).open(self.partial);
        file.and_then(|file| file.sync_all()).map_err(|error| self.unwritable(error))
    }

    fn receive(&self, Content { start, body }: Content, bar: &ProgressBar) -> Outcome<()> {
        let announced = body.content_length().map(|length| start.saturating_add(length));
        if announced.zip(self.file.size).is_some_and(|(announced, size)| announced != size) {
            return Err(self.mismatch(1));
        }
        let opened =
            if start == 0 { File::create(self.partial) } else { File::options().append(true).open(self.partial) };
        let mut out = opened.map_err(|error| self.unwritable(error))?;
        announced.inspect(|&size| bar.set_length(size));
        bar.set_position(start);
        // One byte too many shows that the file is wrong, so an endless body cannot fill the disk.
        let most = self.file.size.map_or(u64::MAX, |size| size.saturating_sub(start).saturating_add(1));
        let (mut input, mut buffer) = (bar.wrap_read(body.into_reader()).take(most), vec![0; BUFFER_BYTES]);
        // `io::copy` would not tell a failed read, which is retried, from a failed write, which is not.
        loop {
            match input.read(&mut buffer).map_err(|error| Failure::network(error.into(), DOWNLOAD_TIMEOUT))? {
                0 => return Ok(()),
                count => out.write_all(&buffer[..count]).map_err(|error| self.unwritable(error))?,
            }
        }
    }

    fn mismatch(&self, retries: u32) -> Failure {
        Failure::download("what arrived does not have the size or the hash that the hub gave", retries)
    }

    fn unwritable(&self, error: std::io::Error) -> Failure {
        Failure::disk(self.partial, error)
    }

    fn progress_bar(&self) -> ProgressBar {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
            .expect("the template is valid");
        let bar = self.file.size.map_or_else(ProgressBar::no_length, ProgressBar::new);
        if !settings::shows_progress() {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        // A bar is drawn only on a terminal; a log gets one line.
        if bar.is_hidden() {
            let size = self.file.size.map(|size| format!(" ({})", bytesize::ByteSize(size))).unwrap_or_default();
            tracing::info!("downloading {}{size}", self.subject);
        }
        bar.with_style(style).with_message(self.subject.to_owned()).with_finish(ProgressFinish::AndClear)
    }
}
