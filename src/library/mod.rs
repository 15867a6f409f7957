//! The engine as a Rust library. Calls block and may come from any number of threads; concurrent ones are batched.

mod insides;

use std::sync::Arc;

use serde_json::{Map, Value};
use tokio::runtime::Runtime;

pub use self::insides::{NextToken, Pooling, Vectors};
use crate::host::{self, Caller, Host};
use crate::memory::BudgetError;
use crate::params::{LayerChoice, Overrides, ProtocolDefaults};
use crate::service::{self, Generation, Input, Prompt, Question, Reply, Scoring, ServedModel, ServiceError};
use crate::settings::HostSettings;

/// Why a model could not be loaded, or a request was refused or failed. Its text names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    busy: bool,
    too_large: bool,
}

impl Error {
    /// Whether other requests had filled the queue or the memory budget, so that a retry may succeed.
    pub fn is_busy(&self) -> bool {
        self.busy
    }

    fn new(cause: impl ToString) -> Self {
        Self { message: cause.to_string(), busy: false, too_large: false }
    }

    fn of_request(cause: ServiceError) -> Self {
        Self {
            busy: matches!(cause, ServiceError::QueueFull | ServiceError::Budget(BudgetError::Spent)),
            too_large: matches!(cause, ServiceError::Budget(BudgetError::TooLarge { .. })),
            ..Self::new(cause)
        }
    }
}

/// A loaded model and its worker thread. Both are freed once the model and all its [`Stream`]s are dropped.
pub struct Model {
    host: Arc<Host>,
    /// The model's own runtime, so that callers need none. Only `drop` sets this to `None`.
    runtime: Option<Runtime>,
}

impl Model {
    /// Loads a folder, a file or a hub id, as `--model` does. `settings` are the command line's model and engine flags
    /// without their dashes, such as `("precision", "int8")` or `("no-draft", "true")`. No `GPT2_*` variable is read.
    pub fn load(model: &str, settings: &[(&str, &str)]) -> Result<Self, Error> {
        let chosen = HostSettings::with(model, settings).map_err(Error::new)?;
        let started = platform::with_large_stack(|| Host::start(&chosen, Caller::Library)).map_err(Error::new)?;
        let (host, _worker) = started.map_err(Error::new)?;
        Ok(Self { host, runtime: Some(host::runtime(1).map_err(Error::new)?) })
    }

    /// Starts generating a continuation of the prompt. Dropping the stream cancels the request.
    pub fn generate(&self, request: Request) -> Result<Stream, Error> {
        let generation = request.generation()?;
        let bytes = generation.input.bytes();
        let reply = self.run(generation, bytes)?;
        Ok(Stream { reply: Some(reply), _model: self.host.default_model() })
    }

    /// Each word's surprisal in a text of any length, as `/v1/surprisal` gives it by default.
    pub fn score(&self, text: &str) -> Result<Vec<Word>, Error> {
        self.score_words(text, None)
    }

    /// As [`Self::score`], through the logit lens: the hidden state at `layer`, which is counted as in [`Self::embed`],
    /// goes through the final norm and the head.
    pub fn score_at_layer(&self, text: &str, layer: i64) -> Result<Vec<Word>, Error> {
        self.score_words(text, Some(LayerChoice { indices: vec![layer], is_list: false }))
    }

    fn score_words(&self, text: &str, layers: Option<LayerChoice>) -> Result<Vec<Word>, Error> {
        let model = self.host.default_model();
        let scoring = Scoring { start_token: model.tokenizer.start_token.is_some(), layers, ..Scoring::of(text) };
        let surprisals = self.run(scoring, text.len())?;
        let detail = surprisals.texts(&model.tokenizer.vocabulary).find_map(|score| score.detail);
        let (text, _, words) = detail.unwrap_or_default();
        let characters: Vec<char> = text.chars().collect();
        let word =
            |word: service::Piece| Word { text: word.text(&characters), surprisal: word.logprob.map(service::bits) };
        Ok(words.into_iter().map(word).collect())
    }

    /// Makes the call on the model's runtime. On the caller's, it would yield to a scheduler that this has blocked.
    fn run<Q: Question>(&self, call: Q, bytes: usize) -> Result<Q::Answer, Error> {
        let runtime = self.runtime.as_ref().expect("the runtime is there until the model is dropped");
        let host = Arc::clone(&self.host);
        block_on(runtime.spawn(async move { host.run(call, bytes).await }))
            .map_err(Error::new)?
            .map_err(Error::of_request)
    }
}

/// Blocks without tokio's cooperative budget, which would run out inside a caller's task and never be refilled.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::unconstrained(work))
}

impl Drop for Model {
    fn drop(&mut self) {
        // A plain drop of a runtime panics inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// A prompt and how to continue it. The names and ranges are those of `/v1/completions`. [`Model::generate`] refuses
/// a setting that is out of range.
#[derive(Debug, Clone)]
pub struct Request {
    prompt: String,
    settings: Map<String, Value>,
}

impl Request {
    /// Makes a request that samples up to `max_tokens` with a random seed, at temperature 1 unless the model has other
    /// defaults.
    pub fn new(prompt: impl Into<String>, max_tokens: u32) -> Self {
        Self { prompt: prompt.into(), settings: Map::new() }.set("max_tokens", max_tokens)
    }

    /// Sets any setting of a generation by its name, as in `set("num_beams", 4)` or `set("bad_words", vec!["um"])`.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.settings.insert(name.to_owned(), value.into());
        self
    }

    /// JSON has no NaN or infinity, and would take one for a setting that is left out.
    fn set_number(self, name: &str, number: f32) -> Self {
        // Going through the decimal form keeps 0.01 from becoming 0.0099999998, which is out of range.
        let text = number.to_string();
        self.set(name, serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    /// Sets the sampling temperature. 0 picks the most likely token.
    pub fn temperature(self, temperature: f32) -> Self {
        self.set_number("temperature", temperature)
    }

    /// Samples from only this many of the most likely tokens. 0 is off.
    pub fn top_k(self, top_k: usize) -> Self {
        self.set("top_k", top_k)
    }

    /// Samples from only the most likely tokens that together have this probability.
    pub fn top_p(self, top_p: f32) -> Self {
        self.set_number("top_p", top_p)
    }

    /// Above 1, tokens of the prompt and the reply become less likely.
    pub fn repetition_penalty(self, penalty: f32) -> Self {
        self.set_number("repetition_penalty", penalty)
    }

    /// The same seed gives the same text.
    pub fn seed(self, seed: u64) -> Self {
        self.set("seed", seed)
    }

    /// Adds a stop string, which ends the reply and is left out of it.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        let mut stops = match self.settings.remove("stop") {
            Some(Value::Array(stops)) => stops,
            one => Vec::from_iter(one),
        };
        stops.push(text.into().into());
        self.set("stop", stops)
    }

    fn generation(self) -> Result<Generation, Error> {
        let overrides = Overrides::from_values(&self.settings).map_err(Error::new)?;
        if overrides.choices() > 1 {
            return Err(Error::new("n: a stream holds one text, so make a request for each"));
        }
        let input = Input::Prompts("prompt", vec![Prompt::Text(self.prompt)]);
        let overrides = Overrides { n: Some(1), ..overrides };
        Ok(Generation { streamed: true, ..Generation::new(input, overrides, ProtocolDefaults::new(0)) })
    }
}

/// An iterator over a continuation's text as it is generated. The iterator ends after an error.
pub struct Stream {
    reply: Option<Reply>,
    /// Keeps the worker alive.
    _model: Arc<ServedModel>,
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
    /// The word, with its punctuation.
    pub text: String,
    /// The surprisal in bits. `None` only for the first word, when the model has no document-start token.
    pub surprisal: Option<f64>,
}
