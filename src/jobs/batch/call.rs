//! The routes that a batch file may name, and the one way from a request's body to its answer.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::api::native::{classify, surprisal};
use crate::api::openai::chat::Chat;
use crate::api::openai::completions::Completions;
use crate::api::openai::{self, embeddings, models};
use crate::api::{self, ApiError, Json};
use crate::host::Host;
use crate::memory::Reservation;
use crate::service::{RequestProgress, ServedModel};

pub const ROUTES: [&str; 5] =
    ["/v1/completions", "/v1/chat/completions", "/v1/embeddings", "/v1/surprisal", "/classify"];

/// A reply's body, and the memory that it is charged to.
pub type Answer = (Json, Arc<Reservation>);

pub struct Call {
    /// One of [`ROUTES`].
    pub route: &'static str,
    pub body: Box<RawValue>,
}

impl Call {
    /// The model that it asks for, if that is served.
    pub fn model(&self, host: &Host) -> Option<Arc<ServedModel>> {
        let name = models::route(host, self.body.get().as_bytes()).ok()?;
        host.catalogue().find(name.as_deref())?.model().cloned()
    }

    /// Whether its answer depends on the model's classifier head.
    pub fn classifies(&self) -> bool {
        self.route == "/classify"
    }

    pub async fn run(&self, host: &Arc<Host>, progress: Arc<RequestProgress>) -> Result<Answer, ApiError> {
        let body = self.body.get().as_bytes();
        let memory = host.reserve_text(body.len())?;
        let (model, ticket) = api::admit(host, models::route, body, memory, progress, Default::default()).await?;
        let memory = Arc::clone(&ticket.memory);
        let json = match self.route {
            "/v1/completions" => openai::answer::<Completions>(&model, ticket, body).await,
            "/v1/chat/completions" => openai::answer::<Chat>(&model, ticket, body).await,
            "/v1/embeddings" => embeddings::answer(&model, ticket, body).await,
            "/classify" => classify::answer(&model, ticket, body).await,
            _ => surprisal::answer(&model, ticket, body).await,
        };
        Ok((json?, memory))
    }
}
