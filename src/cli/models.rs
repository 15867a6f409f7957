//! `gpt2-server inspect`, `export` and `pull`

use std::io::Write;
use std::path::PathBuf;

use super::flags::SourceFlags;
use super::{Error, export};
use crate::backend::{BackendChoice, Precision};
use crate::checkpoint::{Architecture, Checkpoint, CheckpointError, Freshness, quoted};
use crate::memory::{MIB, PlanInputs};
use crate::platform;
use crate::text::Tokenizer;

#[derive(clap::Args)]
pub struct Subject {
    /// The same as --model
    #[arg(value_name = "MODEL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    named: Option<String>,

    #[command(flatten)]
    source: SourceFlags,
}

impl Subject {
    fn open(self, freshness: Freshness) -> Result<Checkpoint, CheckpointError> {
        SourceFlags { model: self.named.unwrap_or(self.source.model), ..self.source }.settings().open(freshness)
    }
}

pub fn inspect(subject: Subject) -> Result<(), Error> {
    let checkpoint = subject.open(Freshness::Cached)?;
    let model = checkpoint.architecture;
    let Architecture { vocab, context, width, mlp_width, layers, heads, .. } = model;
    let mut rows = vec![
        ("model", checkpoint.name.clone()),
        ("format", checkpoint.format.to_owned()),
        ("file", checkpoint.file.display().to_string()),
        ("stored as", Vec::from_iter(checkpoint.encodings()).join(", ")),
        ("parameters", format!("{} ({:.1}M)", model.parameters(), model.parameters() as f64 / 1e6)),
        ("shape", format!("{layers} layers, {heads} heads, width {width}, MLP width {mlp_width}")),
        ("context", format!("{context} tokens")),
        ("vocabulary", format!("{vocab}, {} head", if model.tied_head { "tied" } else { "untied" })),
        ("activation", model.activation.name().to_owned()),
    ];
    let tokenizer = Tokenizer::load(&checkpoint);
    if let (Ok(tokenizer), Ok(files)) = (&tokenizer, checkpoint.tokenizer_files()) {
        let vocabulary = &tokenizer.vocabulary;
        let list = |ids: &[u32]| match ids {
            [] => "none".to_owned(),
            _ => Vec::from_iter(ids.iter().map(|&id| format!("{id} {}", quoted(&vocabulary.decode(&[id]))))).join(", "),
        };
        let spelled = if tokenizer.spelled_end { ", also when spelled out" } else { "" };
        let kind = vocabulary.spelling.name();
        rows.extend([
            ("tokenizer", format!("{kind}, {} tokens, from {}", vocabulary.len(), files.file.path.display())),
            ("start token", list(tokenizer.start_token.as_slice())),
            ("end token", list(&tokenizer.end_tokens) + spelled),
            ("chat template", if files.chat_template.is_some() { "its own" } else { "built in" }.to_owned()),
        ]);
    }
    let mut out = std::io::stdout().lock();
    rows.iter().try_for_each(|(label, value)| writeln!(out, "{label:<14} {value}"))?;
    writeln!(out, "\nprecision    weights  one context  least --memory-limit")?;
    for precision in Precision::ALL {
        let plan = PlanInputs::new(model, BackendChoice::Native(precision), platform::cpu_quota()).smallest_plan();
        let [weights, kv, total] =
            [plan.weight_bytes, plan.kv_bytes(), plan.total_bytes()].map(|bytes| bytes.div_ceil(MIB));
        writeln!(out, "{precision:<9}  {weights:>6}MiB  {kv:>8}MiB  {total:>17}MiB")?;
    }
    // Last, because the rest is what helps to find the right tokenizer.
    Ok(tokenizer.map(drop)?)
}

#[derive(clap::Args)]
pub struct Export {
    /// The folder to write, which must be new or empty
    #[arg(long, short, value_name = "FOLDER")]
    output: PathBuf,

    #[command(flatten)]
    subject: Subject,
}

impl Export {
    pub fn run(self) -> Result<(), Error> {
        export::check_vacant(&self.output)?;
        let mut checkpoint = self.subject.open(Freshness::Cached)?;
        export::write(&mut checkpoint, &self.output)?;
        tracing::info!("wrote {} to {}", checkpoint.name, self.output.display());
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Pull {
    /// A draft model to download too
    #[arg(long, env = "GPT2_DRAFT_MODEL", value_name = "MODEL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    draft_model: Option<String>,

    #[command(flatten)]
    subject: Subject,
}

impl Pull {
    pub fn run(self) -> Result<(), Error> {
        let draft = self.draft_model.map(|draft| Subject { named: Some(draft), source: self.subject.source.clone() });
        for subject in [self.subject].into_iter().chain(draft) {
            let checkpoint = subject.open(Freshness::Latest)?;
            // What is missing or damaged should show now, while there is a network.
            Tokenizer::load(&checkpoint)?;
            writeln!(std::io::stdout(), "{}", checkpoint.file.display())?;
        }
        Ok(())
    }
}
