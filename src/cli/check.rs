//! `gpt2-server check`

use std::io::Write;
use std::path::PathBuf;

use backend::Precision;
use checkpoint::Freshness;
use platform::text_file;

use super::status::{Error, Status};
use crate::comparison::{self, Comparison, Measurement, SAFE_AGREEMENT, SAFE_ERROR};
use crate::host::OpenCheckpoint;
use crate::memory::MIB;
use crate::settings::{LoadedConfig, flags, section};

const COLUMNS: &str =
    "precision  same top token  mean error  worst error  same greedy  least memory  score tok/s  write tok/s";
const LEGEND: &str =
    "Errors are in each true token's log-probability. \"Same greedy\" counts tokens before the first that differs.";

#[derive(clap::Args)]
#[command(args = flags(&[section::MODEL, "device", "threads"]))]
pub struct Check {
    /// A UTF-8 file of text like the text you will use [default: built-in English prose]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,

    /// The most tokens of it to read
    #[arg(long, value_name = "N", default_value = "2048", value_parser = clap::value_parser!(u32).range(2..))]
    tokens: u32,

    #[command(flatten)]
    settings: LoadedConfig,
}

impl Check {
    pub fn run(self) -> Result<(), Error> {
        let read =
            |path: &PathBuf| text_file::read_start(path).map_err(|problem| format!("{}: {problem}", path.display()));
        let text = self.text.as_ref().map(read).transpose()?;
        let settings = self.settings.one_model().map_err(|problem| Status::Usage.error(problem))?;
        let backend = settings.device.backend(Precision::F32)?;
        let model = OpenCheckpoint::new(settings.model.open(Freshness::Cached)?)?;
        let (ids, threads) = (comparison::token_ids(&model.tokenizer, text, self.tokens as usize)?, settings.threads);

        let (mut out, name) = (std::io::stdout().lock(), &model.checkpoint.name);
        writeln!(out, "{name}, {} tokens, {threads} threads, against the candle reference\n\n{COLUMNS}", ids.len())?;
        let mut comparison = Comparison::new(model, ids, threads)?;
        let (mut verdicts, mut safe) = (String::new(), Vec::new());
        // A GPU runs int12 as f16 and w8a8 as int8, which need not be measured twice.
        for precision in Precision::ALL.into_iter().filter(|&one| backend.at(one).precision() == one) {
            match comparison.measure(backend.at(precision)) {
                Err(error) => verdicts += &format!("{precision} does not work for this model: {error}\n"),
                Ok(found) => {
                    writeln!(out, "{}", row(precision, &found))?;
                    let effect = if found.is_safe() { "keeps" } else { "CHANGES" };
                    verdicts += &format!("{precision} {effect} this model's answers.\n");
                    safe.extend(found.is_safe().then_some((precision, found.speed())));
                }
            }
        }
        let rule = format!("{}% agreement or more and a mean error of {SAFE_ERROR} or less", 100.0 * SAFE_AGREEMENT);
        writeln!(out, "\n{LEGEND}\nA precision keeps the answers at {rule}.\n\n{verdicts}")?;
        match safe.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((best, _)) => writeln!(out, "The fastest that keeps them on this machine is --precision {best}")?,
            None => writeln!(out, "No precision keeps them.")?,
        }
        Ok(())
    }
}

fn row(precision: Precision, found: &Measurement) -> String {
    format!(
        "{precision:<9}  {:>13.2}%  {:>10.5}  {:>11.5}  {:>11}  {:>9}MiB  {:>11.0}  {:>11.0}",
        100.0 * found.agreement,
        found.mean_error,
        found.worst_error,
        format!("{}/{}", found.same_greedy_tokens, found.greedy_tokens),
        found.least_memory_bytes.div_ceil(MIB),
        found.scored_per_second,
        found.written_per_second,
    )
}
