//! The HTTP server. This is the only module that knows axum.

mod connections;
mod intake;
mod response;
mod routes;
mod stream;

use std::sync::{Arc, OnceLock};

pub use connections::serve;
pub use routes::router;

use crate::api::models::Catalogue;
use crate::api::{ApiError, Result};
use crate::service::Service;

pub struct Ready {
    pub service: Arc<Service>,
    pub catalogue: Catalogue,
}

/// The server listens before the model is loaded, so that probes get an answer from the start.
#[derive(Clone, Default)]
pub struct App(Arc<OnceLock<Ready>>);

impl App {
    pub fn set_ready(&self, ready: Ready) {
        self.0.get_or_init(|| ready);
    }

    fn ready(&self) -> Result<&Ready> {
        self.0.get().ok_or_else(|| ApiError::new(503, Some("model_loading"), "the model is still loading"))
    }
}
