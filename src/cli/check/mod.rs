//! `gpt2-server check`

mod comparison;

use std::io::Write;
use std::path::PathBuf;

use self::comparison::Comparison;
use super::Error;
use super::flags::ModelFlags;
use crate::backend::Precision;
use crate::checkpoint::Freshness;
use crate::host::OpenCheckpoint;
use crate::memory::MIB;
use crate::text::SAMPLE_TEXT;
use crate::text_file;

/// A precision passes at this agreement or more, and this error or less. GPT-2 124M is inside both at every precision.
const SAFE_AGREEMENT: f64 = 0.97;
const SAFE_ERROR: f64 = 0.05;

#[derive(clap::Args)]
pub struct Check {
    /// A UTF-8 file of text like the text you will use [default: built-in English prose]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,

    /// The most tokens of it to read
    #[arg(long, value_name = "N", default_value = "2048", value_parser = clap::value_parser!(u32).range(2..))]
    tokens: u32,

    #[command(flatten)]
    model: ModelFlags,
}

impl Check {
    pub fn run(self) -> Result<(), Error> {
        let read =
            |path: &PathBuf| text_file::read_start(path).map_err(|problem| format!("{}: {problem}", path.display()));
        let text = self.text.as_ref().map(read).transpose()?;
        let backend = self.model.device.backend(Precision::F32)?;
        let model = OpenCheckpoint::new(self.model.source.settings().open(Freshness::Cached)?)?;
        // Rounded precisions are conditioned on the first part, which would flatter them.
        let unseen = SAMPLE_TEXT.splitn(3, "\n\n").last().unwrap_or_default();
        let text = text.unwrap_or_else(|| model.tokenizer.known_part(unseen));
        let mut ids = model.tokenizer.encode_until(&text, self.tokens as usize)?;
        ids.truncate(self.tokens as usize);
        if ids.len() < 2 {
            return Err("the text needs at least two tokens".into());
        }

        let mut out = std::io::stdout().lock();
        writeln!(
            out,
            "{}, {} tokens, {} threads, against the candle reference\n",
            model.checkpoint.name,
            ids.len(),
            self.model.threads()
        )?;
        writeln!(
            out,
            "precision  same top token  mean error  worst error  same greedy  least memory  score tok/s  write tok/s"
        )?;
        let mut comparison = Comparison::new(model, ids, self.model.threads())?;
        let mut verdicts = Vec::new();
        let mut speeds = Vec::new();
        // A GPU runs w8a8 as int8, which need not be measured twice.
        for precision in Precision::ALL.into_iter().filter(|&precision| backend.at(precision).precision() == precision)
        {
            let found = match comparison.measure(backend.at(precision)) {
                Ok(found) => found,
                Err(error) => {
                    verdicts.push(format!("{precision} does not work for this model: {error}"));
                    continue;
                }
            };
            writeln!(
                out,
                "{precision:<9}  {:>13.2}%  {:>10.5}  {:>11.5}  {:>11}  {:>9}MiB  {:>11.0}  {:>11.0}",
                100.0 * found.agreement,
                found.mean_error,
                found.worst_error,
                format!("{}/{}", found.same_greedy_tokens, found.greedy_tokens),
                found.least_memory_bytes.div_ceil(MIB),
                found.scored_per_second,
                found.written_per_second,
            )?;
            let safe = found.agreement >= SAFE_AGREEMENT && found.mean_error <= SAFE_ERROR;
            verdicts.push(format!("{precision} {} this model's answers.", if safe { "keeps" } else { "CHANGES" }));
            // The product weighs a gain in scoring and the same gain in writing alike.
            speeds.extend(safe.then_some((precision, found.scored_per_second * found.written_per_second)));
        }
        verdicts.push(match speeds.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((fastest, _)) => format!("\nThe fastest that keeps them on this machine is --precision {fastest}"),
            None => "\nNo precision keeps them.".to_owned(),
        });
        writeln!(
            out,
            "\nErrors are in each true token's log-probability. \"Same greedy\" counts tokens before the first that differs."
        )?;
        writeln!(
            out,
            "A precision keeps the answers at {}% agreement or more and a mean error of {SAFE_ERROR} or less.\n",
            100.0 * SAFE_AGREEMENT
        )?;
        Ok(writeln!(out, "{}", verdicts.join("\n"))?)
    }
}
