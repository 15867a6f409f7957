//! `gpt2-server score` computes the surprisal of each text in some files.

mod flags;
mod measures;
mod readings;
mod recognition;
mod resume;
mod run;
mod sheet;
mod tally;
mod units;
mod version1;

use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use self::flags::{Flags, Method};
use self::measures::Measures;
use self::readings::Readings;
use self::resume::{Journal, Position};
use self::run::Run;
use self::sheet::{Columns, Sheet};
use self::units::{Unit, Units};
use super::digests::{Served, digest_json};
use super::files::Destination;
use super::local::Local;
use super::progress::Progress;
use super::records::{Compression, Frames, Output, OutputFormat, Source};
use super::status::refusal;
use super::{Error, Status, local, pipeline};
use crate::host::{Host, Loader};
use crate::service::Scoring;

/// How many bad lines may come before a pipe's first record, which gives a table its columns.
const MAX_LEADING_SKIPS: usize = 1024;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpt2-server score sentences.txt               surprisal of each word, in bits
  gpt2-server score words.csv --column word --group-by item --entropy -o surprisals.csv
  gpt2-server score pairs.csv --column good --column bad --accuracy-by phenomenon
  gpt2-server score shards/*.jsonl.gz --max-perplexity 200 --skip-bad-lines --resume -o kept.jsonl.zst
  echo \"The cat sat on the mat.\" | gpt2-server score - --by tokens")]
pub struct Score {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    local: Local,
}

/// What is settled before the model loads.
struct Task<'a> {
    flags: &'a Flags,
    inputs: Vec<Source>,
    format: OutputFormat,
    compression: Option<Compression>,
    /// The number of records, unless some come from a pipe.
    total: Option<u64>,
    columns: Columns,
    /// Whether an earlier release began the run, and so chose between a file's readings for it.
    keeps_old_readings: bool,
}

impl Score {
    pub fn run(mut self) -> Result<(), Error> {
        // Nothing is generated, so a setting that cannot be honoured is no reason to stop.
        self.local.pass_over_model_defaults();
        let (flags, inputs) = (&self.flags, Vec::from_iter(self.flags.files.iter().map(|file| Source::new(file))));
        flags.check()?;
        let (format, destination) = (flags.output_format()?, Destination::new(flags.output.as_deref(), &inputs)?);
        let is_resumable = destination.file().is_some();
        if flags.resume && !is_resumable {
            return Err(Status::Usage.error("--resume needs a file as --output"));
        }
        let columns = Columns::new(Measures::new(flags), inputs.len() > 1);
        let keeps_old_readings = flags.resume && resume::keeps_old_readings(&destination);
        let compression = destination.compression;
        let mut task = Task { flags, inputs, format, compression, total: Some(0), columns, keeps_old_readings };
        let units = task.survey()?;
        let digest = |loader: &Loader| is_resumable.then(|| Served::read(loader)).transpose();
        self.local.run_into(&Default::default(), destination, digest, async |host, destination, served| {
            task.run(host, &destination, served, units).await
        })
    }
}

impl Task<'_> {
    /// Reads each file once to count its texts and collect its columns, so that errors show before any scoring. Of a
    /// pipe, only the first record can be looked at. Returns all the units.
    fn survey(&mut self) -> Result<impl Iterator<Item = Result<Unit, Error>> + Send + use<>, Error> {
        let readings = if self.keeps_old_readings { Readings::default() } else { Readings::new(self.flags) };
        for file in self.inputs.clone().chunks(1) {
            if !file[0].is_rereadable() {
                // A name that is mistyped should not wait for the files before it.
                if !file[0].is_stdin() {
                    file[0].path.metadata().map_err(|error| format!("{}: {error}", file[0].name()))?;
                }
                self.total = None;
                continue;
            }
            let mut units = Units::new(file, self.flags, &readings, false);
            self.add_blank(&mut units)?;
            for unit in units {
                let count = self.add_columns(&unit?)?;
                self.total = self.total.map(|total| total + count as u64);
            }
        }
        let (mut units, mut read) = (Units::new(&self.inputs, self.flags, &readings, true), Vec::new());
        let mut lacks_columns =
            !self.add_blank(&mut units)? && self.total.is_none() && self.format != OutputFormat::Jsonl;
        while lacks_columns && let Some(unit) = units.next().transpose()? {
            lacks_columns = unit.rows.is_err() && read.len() < MAX_LEADING_SKIPS;
            self.add_columns(&unit)?;
            read.push(Ok(unit));
        }
        Ok(read.into_iter().chain(units))
    }

    /// Opens the first file, and says whether it is a table, which has columns even if it has no rows.
    fn add_blank(&mut self, units: &mut Units) -> Result<bool, Error> {
        let blank = units.open_next()?.and_then(|input| input.blank());
        blank.map_or(Ok(false), |blank| self.columns.add(&blank).map(|()| true))
    }

    /// Returns the number of records.
    fn add_columns(&mut self, unit: &Unit) -> Result<usize, Error> {
        let mut rows = unit.rows().iter().filter(|_| self.format != OutputFormat::Jsonl);
        rows.try_for_each(|row| self.columns.add(&row.record)).map(|()| unit.count())
    }

    async fn run(
        mut self,
        host: &Arc<Host>,
        destination: &Destination,
        served: Option<Served>,
        mut units: impl Iterator<Item = Result<Unit, Error>> + Send + 'static,
    ) -> Result<(), Error> {
        let (flags, model) = (self.flags, host.default_model());
        // Scoring an empty text validates the flags before the output is overwritten.
        let trial = Scoring { texts: vec![String::new()], ..flags.scoring() };
        model.score(host.admit_text(0)?, trial).await.map_err(refusal)?;
        self.columns.measures.name_model(&model.identity, flags);
        local::exit_when_stopped(match served {
            Some(_) => "the results are incomplete; to go on, run the command again with --resume and no --overwrite",
            None => "the results are incomplete",
        })?;
        let (mut journal, position, mut out) = match served.map(|served| served.of(&model).model.clone()) {
            Some(digest) => {
                let (journal, position, out) = Journal::open(&self, host, (destination, digest), &mut units).await?;
                (Some(journal), position, out)
            }
            None => (None, Position::default(), destination.stream()?),
        };
        let progress = Progress::new("texts", position.tally.records(), self.total, destination.path.is_none());
        // The checkpoint comes before the first byte, so that no unfinished file is ever without one.
        run::checkpoint(&mut journal, &position, false, flags, &progress)?;
        if let Some(compression) = self.compression {
            out = Box::new(Frames::new(compression, out));
        }
        let is_begun = position.units > 0;
        out.write_all(if flags.bom && !is_begun { "\u{feff}" } else { "" }.as_bytes())?;
        let (began, scored_before) = (Instant::now(), position.tally.scored);
        let mut run = Run {
            flags,
            vocabulary: &model.tokenizer.vocabulary,
            sheet: Sheet::new(Output::new(self.format, out), self.columns, is_begun)?,
            is_eager: self.compression.is_none(),
            journal,
            progress,
            position,
            saved_at: began,
            remarks: Default::default(),
            tokens: 0,
        };
        run.save(false)?;
        // After a failure the rows so far are written out, but the last unit may be partial, so it gets no checkpoint.
        let outcome = pipeline::run(host, units, |unit, result| run.take(unit, result)).await;
        outcome.inspect_err(|_| drop(run.sheet.output.flush()))?;
        run.save(true)?;
        let Run { journal, position: Position { tally, .. }, progress, tokens, .. } = run;
        // With --resume the checkpoint stays, so that the same command again does no harm.
        journal.filter(|_| !flags.resume).map(Journal::remove).transpose()?;
        drop(progress);
        let (scored, seconds) = (tally.scored - scored_before, began.elapsed().as_secs_f64());
        tracing::info!("scored {scored} texts in {seconds:.1} s, {:.0} tokens a second", tokens as f64 / seconds);
        tally.conclude(flags.filter.is_set())
    }

    /// Covers all that decides the results, apart from the model and the records. Checkpoints store it.
    fn flags_digest(&self, context: usize) -> u128 {
        let Flags { input, filter, bom, method, .. } = self.flags;
        let Method { add_bos, bow_correction, stride, separator, .. } = method;
        digest_json(serde_json::json!({
            "columns": Vec::from_iter(self.columns.header()),
            "input": [input.column, input.context_column, input.group_by, input.accuracy_by],
            "method": [add_bos, bow_correction, stride.unwrap_or(context / 2), separator],
            "filter": filter,
            "output": [self.format, self.compression, bom],
        }))
    }
}
