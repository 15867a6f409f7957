//! One model's requests: validation, tokenising, fan-out into sequences, and detokenising.

mod call;
mod chat;
mod classification;
mod decoding;
mod embedding;
mod error;
mod generation;
mod grammar;
mod healing;
mod identity;
mod prompt;
mod reply;
mod scoring;
mod stated;
mod stops;
mod suggestions;
mod ticket;
mod tokens;

use std::sync::Arc;

pub use self::call::{Answer, Call, Question};
pub use self::chat::Conversation;
pub use self::classification::{Classified, Classifier, Classifying};
pub use self::embedding::{Embedding, Embeddings, Texts, normalize};
pub use self::error::{Result, ServiceError};
pub use self::generation::{Generation, Input, MAX_SEQUENCES};
pub use self::grammar::{Constraint, MAX_GRAMMAR_BYTES};
pub use self::identity::{Fingerprint, Identity, TokenizerOrigin, digest, hash_first_rows, stored_fingerprint};
pub use self::prompt::{Framing, Prompt};
pub use self::reply::{Delta, FinishReason, Reply, ScoredToken, Usage};
pub use self::scoring::{Piece, Scoring, Surprisals, TextScore, Uncertainty, bits};
pub use self::stated::Stated;
pub use self::suggestions::{Suggesting, Suggestion, Suggestions};
pub use self::ticket::{RequestProgress, Ticket};
pub use self::tokens::{Detokenizing, Located, Locating, TokenSpan, Tokenizing};
pub use crate::engine::Pooling;

use self::grammar::Grammars;
use crate::engine::{Engine, Failure, Finish, MailboxReader, Request, Variant};
use crate::memory::Budget;
use crate::params::Inherited;
use crate::sandbox::Sandbox;
use crate::text::{ChatTemplate, Encoder, Tokenizer};

/// What all served models share.
pub struct Shared {
    pub engine: Engine,
    pub sandbox: Arc<Sandbox>,
    grammars: Grammars,
}

impl Shared {
    pub fn new(engine: Engine, budget: Arc<Budget>) -> Self {
        Self { engine, sandbox: Arc::default(), grammars: Grammars::new(budget) }
    }
}

/// One version of what a name serves. A request keeps the version that it began with.
pub struct ServedModel {
    pub identity: Arc<Identity>,
    /// The encoder's own.
    pub tokenizer: Arc<Tokenizer>,
    pub encoder: Arc<Encoder>,
    pub template: ChatTemplate,
    pub defaults: Inherited,
    pub classifier: Option<Arc<Classifier>>,
    pub variant: Arc<Variant>,
    pub shared: Arc<Shared>,
}

impl ServedModel {
    pub fn context(&self) -> usize {
        self.variant.model.config.context
    }

    pub fn width(&self) -> usize {
        self.variant.model.config.width
    }

    fn enqueue(&self, request: Request, Ticket { slot, memory, cache_scope, .. }: Ticket) -> Result<MailboxReader> {
        memory.grow(request.bytes(&self.variant.model.config))?;
        Ok(self.shared.engine.submit(&self.variant, cache_scope, request, slot, memory))
    }

    fn submit(&self, request: Request, ticket: Ticket) -> Result<MailboxReader> {
        let prompts = request.tasks.iter().filter(|task| task.choice == 0);
        let prompt_tokens = prompts.map(|task| task.prompt.len()).sum();
        let progress = Arc::clone(&ticket.progress);
        let reader = self.enqueue(request, ticket)?;
        progress.prompt_tokens.add(prompt_tokens);
        progress.mailbox.get_or_init(|| Arc::downgrade(&reader.share()));
        Ok(reader)
    }

    /// Runs a request that is not read as it grows.
    async fn run_whole(&self, request: Request, ticket: Ticket) -> Result<MailboxReader> {
        let reader = self.submit(request, ticket)?;
        until_whole(&reader).await.map(|()| reader)
    }
}

/// Waits for all of a request's sequences to finish.
async fn until_whole(reader: &MailboxReader) -> Result<()> {
    for output in &reader.outputs {
        loop {
            let changed = reader.changed();
            match output.finish() {
                None => changed.await,
                Some(Finish::Failed(failure)) => return Err(failure.into()),
                Some(Finish::Cancelled) => return Err(Failure::WorkerGone.into()),
                Some(Finish::Length | Finish::StopToken | Finish::Absent) => break,
            }
        }
    }
    Ok(())
}
