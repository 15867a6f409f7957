//! The methods that came before `run`.

use super::*;
use crate::params::SpecialTokens;
use crate::params::values::{Count, count_or};

pub struct Framing(SpecialTokens, Option<i128>, bool);

impl Framing {
    pub fn new(special_tokens: SpecialTokens, truncation: Option<i128>, _: usize) -> Result<Self> {
        Ok(Self(special_tokens, truncation, false))
    }

    pub fn keeping_start(self, keeps_start: bool) -> Self {
        Self(self.0, self.1, keeps_start)
    }

    fn of(self, field: &'static str, prompts: Vec<Prompt>) -> Texts {
        Texts { field, prompts, special_tokens: self.0, truncation: self.1, keeps_start: self.2 }
    }
}

fn copy(ticket: &Ticket) -> Ticket {
    let (memory, progress) = (ticket.memory.clone(), ticket.progress.clone());
    Ticket { slot: ticket.slot.another(), memory, progress, cache_scope: ticket.cache_scope }
}

impl ServedModel {
    pub async fn generate(&self, ticket: Ticket, generation: Generation) -> Result<Reply> {
        self.run(ticket, generation).await
    }

    pub async fn score(&self, ticket: Ticket, scoring: Scoring) -> Result<Surprisals> {
        self.run(ticket, scoring).await
    }

    pub async fn suggest(&self, ticket: Ticket, suggesting: Suggesting) -> Result<(Vec<Suggestion>, Usage)> {
        self.run(ticket, suggesting).await.map(|Suggestions { found, usage }| (found, usage))
    }

    pub fn check_dimensions(&self, wanted: Option<Count>) -> Result<()> {
        if count_or(wanted, self.width()) == self.width() {
            return Ok(());
        }
        Err(ServiceError::invalid("dimensions", format!("this model's embeddings always have {}", self.width())))
    }

    pub async fn embed(
        &self,
        ticket: Ticket,
        field: &'static str,
        inputs: Vec<Prompt>,
        pooling: Pooling,
        framing: Framing,
    ) -> Result<Embeddings> {
        self.run(ticket, Embedding { texts: framing.of(field, inputs), pooling, dimensions: None }).await
    }

    pub async fn classify(
        &self,
        ticket: Ticket,
        field: &'static str,
        inputs: Vec<Prompt>,
        framing: Framing,
    ) -> Result<(&Classifier, Embeddings)> {
        let Classified { states, .. } = self.run(ticket, Classifying(framing.of(field, inputs))).await?;
        Ok((self.classifier.as_deref().expect("it has classified"), states))
    }

    pub async fn tokenize(&self, ticket: Ticket, text: String, special_tokens: SpecialTokens) -> Result<Vec<u32>> {
        self.run(ticket, Tokenizing::Text(text, special_tokens)).await
    }

    pub async fn tokenize_chat(
        &self,
        ticket: Ticket,
        chat: Conversation,
        special_tokens: SpecialTokens,
    ) -> Result<Vec<u32>> {
        self.run(ticket, Tokenizing::Chat(chat, special_tokens)).await
    }

    pub async fn token_spans(
        &self,
        ticket: &Ticket,
        text: &str,
        special_tokens: SpecialTokens,
    ) -> Result<Vec<TokenSpan>> {
        Ok(self.run(copy(ticket), Locating(text.to_owned(), special_tokens)).await?.spans)
    }

    pub fn detokenize(&self, ticket: &Ticket, ids: Vec<u32>) -> Result<String> {
        let answer = std::pin::pin!(self.run(copy(ticket), Detokenizing(ids)));
        match answer.poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
            std::task::Poll::Ready(text) => text,
            std::task::Poll::Pending => unreachable!("detokenising never waits"),
        }
    }
}
