//! The engine as a Rust library. Its calls block, and may come from any number of threads, which are batched.

use std::sync::Arc;

use clap::{Arg, ArgAction, Args, FromArgMatches};
use tokio::runtime::Runtime;

use crate::config::{EngineSettings, ModelSettings};
use crate::memory::BudgetError;
use crate::sampling::Sampling;
use crate::service::{self, Caller, Generation, Input, Prompt, Reply, Scoring, Service, ServiceError, Ticket};

/// Why a model could not be loaded, or a request was refused or failed. Its text names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    busy: bool,
}

impl Error {
    /// Whether other requests filled the queue or the memory, so that this one may work later.
    pub fn is_busy(&self) -> bool {
        self.busy
    }

    fn new(cause: impl ToString) -> Self {
        Self { message: cause.to_string(), busy: false }
    }

    fn of_request(cause: ServiceError) -> Self {
        Self {
            busy: matches!(cause, ServiceError::QueueFull | ServiceError::Budget(BudgetError::Spent)),
            ..Self::new(cause)
        }
    }
}

/// A loaded model and its worker. Dropping it, and every [`Stream`] of it, frees them.
pub struct Model {
    service: Arc<Service>,
    /// Its own, so that callers need none and may have any. It is there until the model is dropped.
    runtime: Option<Runtime>,
}

/// Makes a switch take `true` or `false`, and keeps every flag from reading the environment.
fn with_value(flag: Arg) -> Arg {
    match flag.get_action() {
        ArgAction::SetTrue => flag.action(ArgAction::Set).default_value("false").env(None),
        _ => flag.env(None),
    }
}

impl Model {
    /// Loads a folder, a file or a hub id, as `--model` does. `settings` are the command line's model and engine flags
    /// without their dashes, such as `("precision", "int8")` or `("no-draft", "true")`. No `GPT2_*` variable is read.
    pub fn load(model: &str, settings: &[(&str, &str)]) -> Result<Self, Error> {
        let command = EngineSettings::augment_args(ModelSettings::augment_args(clap::Command::new("settings")));
        let command = command.no_binary_name(true).mut_args(with_value);
        let flags = settings
            .iter()
            .copied()
            .chain([("model", model)])
            .map(|(name, value)| format!("--{}={value}", name.replace('_', "-")));
        let matches =
            command.try_get_matches_from(flags).map_err(|error| Error::new(crate::config::first_paragraph(&error)))?;
        let model = ModelSettings::from_arg_matches(&matches).map_err(Error::new)?;
        if model.source.config.is_some() {
            return Err(Error::new("`config` is for the command line; give each setting by itself"));
        }
        let engine = EngineSettings::from_arg_matches(&matches).map_err(Error::new)?;
        let (service, _worker) = Service::start(&model, &engine, Caller::Library).map_err(Error::new)?;
        Ok(Self { service: Arc::new(service), runtime: Some(service::runtime(1).map_err(Error::new)?) })
    }

    /// Starts to continue a text. Dropping the stream stops that.
    pub fn generate(&self, request: Request) -> Result<Stream, Error> {
        let (service, ticket) = (Arc::clone(&self.service), self.admit(request.generation.input.bytes())?);
        let reply = self.wait(async move { service.generate(ticket, request.generation).await })?;
        Ok(Stream { reply: Some(reply), _service: Arc::clone(&self.service) })
    }

    /// Each word's surprisal in a text of any length, as `/v1/surprisal` gives it by default.
    pub fn score(&self, text: &str) -> Result<Vec<Word>, Error> {
        let (service, ticket) = (Arc::clone(&self.service), self.admit(text.len())?);
        let scoring = Scoring { start_token: self.service.tokenizer.start_token.is_some(), ..Scoring::of(text) };
        let surprisals = self.wait(async move { service.score(ticket, scoring).await })?;
        let detail = surprisals.texts(&self.service.tokenizer.vocabulary).find_map(|score| score.detail);
        let (text, _, words) = detail.unwrap_or_default();
        let characters: Vec<char> = text.chars().collect();
        let word = |word: service::Piece| Word {
            text: characters[word.characters].iter().collect(),
            surprisal: word.logprob.map(service::bits),
        };
        Ok(words.into_iter().map(word).collect())
    }

    fn admit(&self, bytes: usize) -> Result<Ticket, Error> {
        self.service.admit_text(bytes).map_err(Error::of_request)
    }

    /// The work runs on our runtime, because on a caller's it would yield to a scheduler that this call has blocked.
    fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = service::Result<T>> + Send + 'static,
    ) -> Result<T, Error> {
        let runtime = self.runtime.as_ref().expect("the runtime is there until the model is dropped");
        block_on(runtime.spawn(work)).map_err(Error::new)?.map_err(Error::of_request)
    }
}

/// Inside a caller's tokio task, that task's budget would otherwise run out with nothing to refill it.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::unconstrained(work))
}

impl Drop for Model {
    fn drop(&mut self) {
        // Plainly dropping a runtime panics inside another.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// A prompt and how to continue it. The names and ranges are those of `/v1/completions`.
#[derive(Debug, Clone)]
pub struct Request {
    generation: Generation,
}

impl Request {
    /// Draws up to `max_tokens` from the model's own distribution, with a random seed.
    pub fn new(prompt: impl Into<String>, max_tokens: u32) -> Self {
        let sampling = Sampling { seed: rand::random(), ..Sampling::default() };
        let generation =
            Generation::new(Input::Prompts("prompt", vec![Prompt::Text(prompt.into())]), max_tokens as usize);
        Self { generation: Generation { sampling, streamed: true, ..generation } }
    }

    /// 0 picks the most likely token.
    pub fn temperature(mut self, temperature: f32) -> Self {
        self.generation.sampling.temperature = temperature;
        self
    }

    /// Draws from only this many of the most likely tokens. 0 is off.
    pub fn top_k(mut self, top_k: usize) -> Self {
        self.generation.sampling.top_k = top_k;
        self
    }

    /// Draws from only the most likely tokens that together have this probability.
    pub fn top_p(mut self, top_p: f32) -> Self {
        self.generation.sampling.top_p = top_p;
        self
    }

    /// Above 1, tokens of the prompt and the reply become less likely.
    pub fn repetition_penalty(mut self, penalty: f32) -> Self {
        self.generation.sampling.repetition_penalty = penalty;
        self
    }

    /// The same seed gives the same text.
    pub fn seed(mut self, seed: u64) -> Self {
        self.generation.sampling.seed = seed;
        self
    }

    /// Adds a text that ends the reply and is left out of it.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.generation.stops.push(text.into());
        self
    }
}

/// The pieces of a continuation, as they are written. It ends after an error.
pub struct Stream {
    reply: Option<Reply>,
    _service: Arc<Service>,
}

impl Iterator for Stream {
    type Item = Result<String, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match block_on(self.reply.as_mut()?.next()) {
                Ok(Some(delta)) if delta.text.is_empty() => {}
                Ok(Some(delta)) => return Some(Ok(delta.text)),
                ending => {
                    self.reply = None;
                    return ending.err().map(|error| Err(Error::of_request(error)));
                }
            }
        }
    }
}

/// A run of characters between white space.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Word {
    /// With its punctuation.
    pub text: String,
    /// In bits. Only the first word of a model with no document-start token has none.
    pub surprisal: Option<f64>,
}
