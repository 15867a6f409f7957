//! What a request's URL says about it.

use crate::api::error::{ApiError, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Generation,
    Classification,
    Features,
}

impl Task {
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "text-generation" | "conversational" => Ok(Self::Generation),
            "text-classification" | "sentiment-analysis" => Ok(Self::Classification),
            "feature-extraction" => Ok(Self::Features),
            _ => {
                let tasks = "text-generation, text-classification and feature-extraction";
                Err(ApiError::new(404, Some("unknown_url"), format_args!("the tasks are {tasks}, not `{name}`")))
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Address {
    /// `/`
    Root,
    /// `/generate`
    Generate,
    /// `/generate_stream`
    GenerateStream,
    /// A model's URL in the Inference API, which may name the task.
    Model,
}

impl Address {
    /// Whether the reply is one generated text, with no list around it.
    pub(super) fn is_bare(self) -> bool {
        matches!(self, Self::Generate | Self::GenerateStream)
    }
}
