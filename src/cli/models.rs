//! `gpt2-server inspect`, `export` and `pull`

use std::io::Write;
use std::path::PathBuf;

use super::flags::SourceFlags;
use super::{Error, export};
use crate::backend::{BackendChoice, Precision};
use crate::checkpoint::{Adapted, Architecture, Checkpoint, Freshness, quoted};
use crate::memory::{MIB, PlanInputs};
use crate::params::ModelDefaults;
use crate::settings::ModelSettings;
use crate::text::Tokenizer;
use crate::{host, platform};

#[derive(clap::Args)]
pub struct Subject {
    /// The same as --model
    #[arg(value_name = "MODEL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    named: Option<String>,

    #[command(flatten)]
    source: SourceFlags,
}

impl Subject {
    fn settings(self) -> ModelSettings {
        SourceFlags { model: self.named.or(self.source.model), ..self.source }.settings()
    }
}

fn text_rows(
    checkpoint: &Checkpoint,
    tokenizer: &Tokenizer,
    settings: &ModelSettings,
) -> Result<Vec<(&'static str, String)>, Error> {
    let (vocabulary, files) = (&tokenizer.vocabulary, checkpoint.tokenizer_files()?);
    let spelled = if tokenizer.spelled_end { ", also when spelled out" } else { "" };
    let mut rows = vec![
        (
            "tokenizer",
            format!("{}, {} tokens, from {}", vocabulary.kind, vocabulary.tokenizer_len(), files.file.path.display()),
        ),
        ("start token", tokenizer.describe(tokenizer.start_token.as_slice())),
        ("end token", tokenizer.describe(&tokenizer.end_tokens) + spelled),
        ("chat template", if files.chat_template.is_some() { "its own" } else { "built in" }.to_owned()),
    ];
    rows.extend(tokenizer.describe_frame().map(|frame| ("special tokens", frame)));
    let stated = ModelDefaults::read(checkpoint.text.generation.as_ref(), vocabulary.len()).describe();
    let refusal = settings.inherited(checkpoint, vocabulary.len()).err();
    rows.extend(refusal.or(stated).map(|line| ("defaults", line)));
    Ok(rows)
}

pub fn inspect(subject: Subject) -> Result<(), Error> {
    let settings = subject.settings();
    let checkpoint = settings.open(Freshness::Cached)?;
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
    if let Some(Adapted { kind, file, base }) = &checkpoint.adapter {
        rows.push(("adapter", format!("{kind}, from {}, merged into {base}", file.display())));
    }
    if let Some(count) = checkpoint.labels() {
        let labels = checkpoint.text.classifier.labels(count);
        rows.push(("labels", Vec::from_iter(labels.iter().map(|label| quoted(label))).join(", ")));
    }
    let (extra_bytes, tokenizer) = (host::extra_bytes(&checkpoint), Tokenizer::load(&checkpoint));
    if let Ok(tokenizer) = &tokenizer {
        rows.extend(text_rows(&checkpoint, tokenizer, &settings)?);
    }
    let mut out = std::io::stdout().lock();
    rows.iter().try_for_each(|(label, value)| writeln!(out, "{label:<14} {value}"))?;
    writeln!(out, "\nprecision    weights  one context  least --memory-limit")?;
    for precision in Precision::ALL {
        let inputs = PlanInputs::new(model, BackendChoice::Native(precision), extra_bytes, platform::cpu_quota());
        let plan = inputs.smallest_plan();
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
        let mut checkpoint = self.subject.settings().open(Freshness::Cached)?;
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
        let model = ModelSettings { draft: self.draft_model, ..self.subject.settings() };
        for settings in [Some(model.clone()), model.of_draft()].into_iter().flatten() {
            let checkpoint = settings.open(Freshness::Latest)?;
            // What is missing or damaged should show now, while there is a network.
            Tokenizer::load(&checkpoint)?;
            let file = checkpoint.adapter.as_ref().map_or(&checkpoint.file, |adapter| &adapter.file);
            writeln!(std::io::stdout(), "{}", file.display())?;
        }
        Ok(())
    }
}
