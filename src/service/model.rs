//! A model as the service sees it.

use std::sync::Arc;

use text::{ChatTemplate, Encoder, Tokenizer};

use super::grammar::Grammars;
use super::{Classifier, Identity, Result};
use crate::engine::{Engine, Layers, Variant};
use crate::memory::Budget;
use crate::params::{Inherited, LayerChoice};
use crate::sandbox::Sandbox;

/// What all served models share.
pub struct Shared {
    pub engine: Engine,
    pub sandbox: Arc<Sandbox>,
    pub(super) grammars: Arc<Grammars>,
}

impl Shared {
    pub fn new(engine: Engine, budget: Arc<Budget>) -> Self {
        let sandbox = Arc::default();
        Self { engine, grammars: Grammars::new(&sandbox, budget), sandbox }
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

    /// The number of logits, which counts any padding after the last token.
    pub fn vocab(&self) -> usize {
        self.variant.model.config.vocab
    }

    pub fn layers(&self, choice: &LayerChoice) -> Result<Layers> {
        Ok(choice.resolve(self.variant.model.config.layers)?)
    }
}
