//! `gpt2-server inspect`, `export` and `pull`

use std::io::Write;
use std::path::PathBuf;

use backend::{BackendChoice, Precision};
use checkpoint::{Adapted, Architecture, Checkpoint, Freshness, quoted};
use text::Tokenizer;

use super::status::{Error, Status};
use crate::export::export;
use crate::host;
use crate::memory::{MIB, PlanInputs};
use crate::params::ModelDefaults;
use crate::settings::{LoadedConfig, ModelSettings, flags, section};

#[derive(clap::Args)]
#[command(args = flags(&[section::MODEL]))]
pub struct Subject {
    /// The same as --model
    #[arg(value_name = "MODEL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    named: Option<String>,

    #[command(flatten)]
    settings: LoadedConfig,
}

impl Subject {
    fn settings(self) -> Result<ModelSettings, Error> {
        match self.named {
            Some(source) => Ok(ModelSettings { source, ..self.settings.config.engine.model }),
            None => Ok(self.settings.one_model().map_err(|problem| Status::Usage.error(problem))?.model),
        }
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
    let settings = subject.settings()?;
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
    // A tokenizer's error comes last, because the rows above help to find the right tokenizer.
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
        let name = export(&self.subject.settings()?, &self.output)?;
        tracing::info!("wrote {name} to {}", self.output.display());
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(args = flags(&["draft_model"]))]
pub struct Pull {
    #[command(flatten)]
    subject: Subject,
}

impl Pull {
    pub fn run(self) -> Result<(), Error> {
        let model = self.subject.settings()?;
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
