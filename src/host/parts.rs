//! Chooses a model's chat template and defaults, and says what was chosen or passed over.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::Result;
use super::candidate::{Candidate, Record};
use crate::memory::Reservation;
use crate::params::{Inherited, ModelDefaults};
use crate::sandbox::{Sandbox, SandboxError};
use crate::settings::DefaultsSource;
use crate::text::{ChatTemplate, Encoder, Ending, NAMED_TEMPLATES, Roles, Tokenizer};
use crate::text_file;

/// Compiles the template in a sandbox of its own, so that a mistake in it is found before the weights are read.
pub(super) fn check_template(source: &str, memory: Reservation) -> Result<(), SandboxError> {
    let template = ChatTemplate::without_tokens(source);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let sandbox = Sandbox::default();
        let result = sandbox.render(template.rendering(None, Ending::NewTurn), &Arc::new(memory)).await;
        sandbox.stop().await;
        result.map(drop)
    })
}

/// A line for the log.
pub(super) type Remark = String;

/// The parts that come from a model's small files and its settings. They are read before the weights, so that a mistake
/// is found at once.
pub(super) struct Parts {
    pub encoder: Arc<Encoder>,
    pub template: ChatTemplate,
    /// `built-in`, `model`, or the value of `--chat-template`.
    pub template_origin: String,
    pub defaults: Inherited,
    /// Those of the defaults that were written down, in the settings or in the model's files.
    pub stated_defaults: Map<String, Value>,
    /// The settings that change answers, for the fingerprint. It is empty if none was chosen.
    pub described: String,
    remarks: Vec<Remark>,
}

struct Chooser<'a> {
    candidate: &'a Candidate,
    remarks: Vec<Remark>,
}

impl Parts {
    /// Finds the mistakes that can be found without the tokenizer.
    pub fn check(candidate: &Candidate, check: impl FnOnce(&str) -> Result<(), SandboxError>) -> Result<()> {
        let mut chooser = Chooser { candidate, remarks: Vec::new() };
        chooser.chat_template(check)?;
        chooser.defaults(candidate.record.architecture.vocab).map(drop)
    }

    /// `check` compiles a template that is not built in.
    pub fn choose(
        candidate: &Candidate,
        (encoder, roles): (Arc<Encoder>, Roles),
        check: impl FnOnce(&str) -> Result<(), SandboxError>,
    ) -> Result<Self> {
        let (mut chooser, settings) = (Chooser { candidate, remarks: Vec::new() }, &candidate.record.settings);
        chooser.describe_checkpoint();
        let (source, template_origin) = chooser.chat_template(check)?;
        let template = ChatTemplate::new(source, &encoder.tokenizer, &roles);
        let (defaults, own) = chooser.defaults(encoder.tokenizer.vocabulary.len())?;
        chooser.describe_end_tokens(&encoder.tokenizer, &defaults);
        let (given, activation) = (&settings.defaults.given, settings.activation.map(|activation| activation.name()));
        let chosen = own.as_ref().filter(|_| settings.generation_defaults == DefaultsSource::Model);
        let is_plain = given.is_empty() && chosen.is_none() && activation.is_none();
        let mut described = json!([given, chosen, activation]);
        described.sort_all_objects();
        Ok(Self {
            remarks: chooser.remarks,
            encoder,
            template,
            template_origin,
            defaults,
            stated_defaults: own.into_iter().flatten().chain(given.clone()).collect(),
            described: if is_plain { String::new() } else { described.to_string() },
        })
    }

    /// An adapter repeats nothing that has been `said`, since a hundred may have the same remarks as their base.
    pub fn log_remarks(&mut self, record: &Record, said: &mut HashSet<Remark>) {
        for remark in self.remarks.drain(..) {
            if record.base().is_none() || !said.contains(&remark) {
                tracing::info!("{remark}");
            }
            said.insert(remark);
        }
    }
}

impl Chooser<'_> {
    fn note(&mut self, text: impl Into<String>) {
        self.remarks.push(text.into());
    }

    fn describe_checkpoint(&mut self) {
        let Candidate { checkpoint, record, .. } = self.candidate;
        if let Some(adapter) = &checkpoint.adapter {
            self.note(format!("the {} adapter is merged into {}", adapter.kind, adapter.base));
        }
        let Some(count) = checkpoint.labels() else { return };
        self.note(format!("the model is a classifier with {count} labels, which /classify gives"));
        if (checkpoint.adapter.is_some() || record.base().is_some()) && checkpoint.text.classifier.pad_token.is_none() {
            self.note(
                "PEFT saves no pad_token_id or labels, so as there, a text's last token is read; to give them, save the \
                 classifier's config.json beside the adapter",
            );
        }
    }

    fn describe_end_tokens(&mut self, tokenizer: &Tokenizer, defaults: &Inherited) {
        let unused = tokenizer.end_token.filter(|id| !tokenizer.end_tokens.contains(id));
        if let Some(id) = unused.filter(|_| defaults.overrides.eos_token_id.is_none()) {
            self.note(format!(
                "as in transformers, a reply goes on past the tokenizer's end token, {}, since the model's config does \
                 not name it; --defaults '{{\"stop_token_ids\": [{id}]}}' ends it there",
                tokenizer.describe(&[id])
            ));
        }
    }

    /// The template's source, or `None` for the built-in one, and where it comes from.
    fn chat_template(
        &mut self,
        check: impl FnOnce(&str) -> Result<(), SandboxError>,
    ) -> Result<(Option<String>, String)> {
        let chosen = self.candidate.record.settings.chat_template.as_deref();
        let named =
            NAMED_TEMPLATES.iter().find(|(name, _)| chosen.is_some_and(|path| path == *name && !path.is_file()));
        let source = match (named, chosen) {
            (Some(&(_, source)), _) => Ok(Some(source.to_owned())),
            (None, Some(path)) => text_file::read(path).map(Some),
            (None, None) => Ok(self.candidate.checkpoint.tokenizer_files()?.chat_template.clone()),
        };
        let origin = chosen.map(|path| path.display().to_string());
        let refuse = |problem: String| {
            format!(
                "{}: {problem}",
                origin.as_deref().unwrap_or("the model's chat template (--chat-template replaces it)")
            )
        };
        let Some(source) = source.map_err(refuse)? else {
            self.note(
                "chat template: the built-in User/Assistant transcript, as the model has none; see --chat-template",
            );
            return Ok((None, "built-in".to_owned()));
        };
        if source.trim().is_empty() {
            return Err(refuse("it is empty; write the template, or remove it".to_owned()).into());
        }
        check(&source).map_err(|error| refuse(error.to_string()))?;
        self.note(format!("chat template: {}", origin.as_deref().unwrap_or("the model's own")));
        Ok((Some(source), origin.unwrap_or_else(|| "model".to_owned())))
    }

    /// The settings that requests inherit. Also returns the model's own, if they are in use.
    fn defaults(&mut self, tokens: usize) -> Result<(Inherited, Option<Map<String, Value>>)> {
        let Candidate { checkpoint, record, .. } = self.candidate;
        let (inherited, own) = record.settings.inherited(checkpoint, tokens)?;
        if let Some(stated) = own.as_ref().and_then(ModelDefaults::describe) {
            self.note(format!("defaults: {stated}"));
        }
        Ok((inherited, own.map(|own| own.stated)))
    }
}
