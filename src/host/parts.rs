//! Chooses a model's chat template and defaults, and says what was chosen or passed over.

use std::collections::HashSet;
use std::sync::Arc;

use checkpoint::{Checkpoint, Stamp, stamp};
use platform::text_file;
use serde_json::{Map, Value, json};
use text::{ChatTemplate, Ending, NAMED_TEMPLATES, Roles, Tokenizer};

use super::result::Result;
use crate::memory::{Budget, MIB, Reservation, SANDBOX_BYTES};
use crate::params::{Inherited, ModelDefaults};
use crate::sandbox::{Sandbox, SandboxError};
use crate::settings::{DefaultsSource, ModelSettings};

/// What compiling a template may take in its sandbox. A template that needs more would fail every chat.
const TEMPLATE_BYTES: usize = MIB;

/// The parts that come from a model's small files and its settings. They are read before the weights, so that a mistake
/// is found at once.
pub struct Parts {
    pub template: ChatTemplate,
    /// `built-in`, `model`, or the value of `--chat-template`.
    pub template_origin: String,
    pub defaults: Inherited,
    /// Those of the defaults that were written down, in the settings or in the model's files.
    pub stated_defaults: Map<String, Value>,
    /// The settings that change answers, for the fingerprint. It is empty if none was chosen.
    pub described: String,
}

/// Finds room for this many bytes, for as long as the result lives.
pub type Borrow<'a> = &'a mut dyn FnMut(usize) -> Result<Vec<Reservation>>;

/// Chooses the parts of all the models of one reload.
#[derive(Default)]
pub struct Chooser {
    /// Whether templates go uncompiled, because there is no sandbox.
    pub lacks_sandbox: bool,
    /// The templates that are known to compile.
    pub compiled: HashSet<Stamp>,
    /// An adapter repeats none of these remarks, since a hundred may have the same ones as their base.
    pub said: HashSet<String>,
}

impl Chooser {
    /// Finds the mistakes that can be found without the tokenizer.
    pub fn check(&mut self, checkpoint: &Checkpoint, settings: &ModelSettings, borrow: Borrow) -> Result<()> {
        self.chat_template(checkpoint, settings, borrow)?;
        Ok(settings.inherited(checkpoint, checkpoint.architecture.vocab).map(drop)?)
    }

    pub fn choose(
        &mut self,
        (checkpoint, settings): (&Checkpoint, &ModelSettings),
        (tokenizer, roles): (&Tokenizer, &Roles),
        is_unmerged: bool,
        borrow: Borrow,
    ) -> Result<Parts> {
        let source = self.chat_template(checkpoint, settings, borrow)?;
        let (defaults, own) = settings.inherited(checkpoint, tokenizer.vocabulary.len())?;
        let (template_origin, about_template) = match (&settings.chat_template, &source) {
            (Some(path), _) => (path.display().to_string(), path.display().to_string()),
            (None, Some(_)) => ("model".into(), "the model's own".into()),
            (None, None) => (
                "built-in".into(),
                "the built-in User/Assistant transcript, as the model has none; see --chat-template".into(),
            ),
        };
        let mut remarks = describe_checkpoint(checkpoint, is_unmerged);
        remarks.push(format!("chat template: {about_template}"));
        remarks.extend(own.as_ref().and_then(ModelDefaults::describe).map(|stated| format!("defaults: {stated}")));
        remarks.extend(describe_end_token(tokenizer, &defaults));
        for remark in remarks {
            if self.said.insert(remark.clone()) || !is_unmerged {
                tracing::info!("{remark}");
            }
        }

        let own = own.map(|own| own.stated);
        let (given, activation) = (&settings.defaults.given, settings.activation.map(|activation| activation.name()));
        let chosen = own.as_ref().filter(|_| settings.generation_defaults == DefaultsSource::Model);
        let is_plain = given.is_empty() && chosen.is_none() && activation.is_none();
        let mut described = json!([given, chosen, activation]);
        described.sort_all_objects();
        Ok(Parts {
            template: ChatTemplate::new(source, tokenizer, roles),
            template_origin,
            defaults,
            stated_defaults: own.into_iter().flatten().chain(given.clone()).collect(),
            described: if is_plain { String::new() } else { described.to_string() },
        })
    }

    /// The template's source, or `None` for the built-in one.
    fn chat_template(
        &mut self,
        checkpoint: &Checkpoint,
        settings: &ModelSettings,
        borrow: Borrow,
    ) -> Result<Option<String>> {
        let refuse = |problem: String| match &settings.chat_template {
            Some(path) => format!("{}: {problem}", path.display()),
            None => format!("the model's chat template (--chat-template replaces it): {problem}"),
        };
        let source = match settings.chat_template.as_deref() {
            Some(path) => match NAMED_TEMPLATES.iter().find(|(name, _)| path == *name && !path.is_file()) {
                Some(&(_, source)) => Some(source.to_owned()),
                None => Some(text_file::read(path).map_err(refuse)?),
            },
            None => checkpoint.tokenizer_files()?.chat_template.clone(),
        };
        let Some(source) = source else { return Ok(None) };
        if source.trim().is_empty() {
            return Err(refuse("it is empty; write the template, or remove it".to_owned()).into());
        }
        if !self.lacks_sandbox && !self.compiled.contains(&stamp(&source)) {
            let _memory = borrow(compiling_bytes(&source))?;
            compile(&source).map_err(|error| refuse(error.to_string()))?;
            self.compiled.insert(stamp(&source));
        }
        Ok(Some(source))
    }
}

/// What compiling a template takes for a moment, with its sandbox.
pub fn compiling_bytes(source: &str) -> usize {
    SANDBOX_BYTES + TEMPLATE_BYTES + 4 * source.len()
}

/// Compiles the template in a sandbox of its own, so that it does not wait behind requests.
fn compile(source: &str) -> Result<(), SandboxError> {
    let bytes = compiling_bytes(source) - SANDBOX_BYTES;
    let (template, memory) = (ChatTemplate::without_tokens(source), Arc::new(Reservation::new(&Budget::new(bytes))));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let sandbox = Sandbox::default();
        let result = sandbox.render(template.rendering(None, Ending::NewTurn), &memory).await;
        sandbox.stop().await;
        result.map(drop)
    })
}

fn describe_checkpoint(checkpoint: &Checkpoint, is_unmerged: bool) -> Vec<String> {
    let merged = checkpoint.adapter.iter();
    let mut remarks =
        Vec::from_iter(merged.map(|adapter| format!("the {} adapter is merged into {}", adapter.kind, adapter.base)));
    let Some(count) = checkpoint.labels() else { return remarks };
    remarks.push(format!("the model is a classifier with {count} labels, which /classify gives"));
    if (checkpoint.adapter.is_some() || is_unmerged) && checkpoint.text.classifier.pad_token.is_none() {
        let remark = "PEFT saves no pad_token_id or labels, so as there, a text's last token is read; to give them, save \
                      the classifier's config.json beside the adapter";
        remarks.push(remark.to_owned());
    }
    remarks
}

fn describe_end_token(tokenizer: &Tokenizer, defaults: &Inherited) -> Option<String> {
    let is_unused = |id: &u32| !tokenizer.end_tokens.contains(id) && defaults.overrides.eos_token_id.is_none();
    let id = tokenizer.end_token.filter(is_unused)?;
    Some(format!(
        "as in transformers, a reply goes on past the tokenizer's end token, {}, since the model's config does not name \
         it; --defaults '{{\"stop_token_ids\": [{id}]}}' ends it there",
        tokenizer.describe(&[id])
    ))
}
