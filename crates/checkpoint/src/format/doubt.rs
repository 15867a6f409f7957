//! What a model's files leave open. A guess could give wrong answers, so each stops the start until the user decides it.

use std::fmt::{self, Display};

use super::blob::Blob;
use super::error::{CheckpointError, Result};

/// A guess that the user may accept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Assumption {
    PlainGpt2,
    PlainLora,
    PlainTokenizer,
    PaddedTable,
    /// `--activation` decides this one.
    Activation,
    /// Naming the weights' file decides this one.
    NoAdapter,
}

impl Assumption {
    /// The values of `--assume`.
    pub const NAMED: [Self; 4] = [Self::PlainGpt2, Self::PlainLora, Self::PlainTokenizer, Self::PaddedTable];

    /// Completes a sentence that starts with "To".
    pub fn description(self) -> &'static str {
        match self {
            Self::PlainGpt2 => "serve it as a plain GPT-2, without any code or head of its own",
            Self::PlainLora => "pass over the adapter's settings that are not known",
            Self::PlainTokenizer => "use the tokenizer's files as they are, whatever class or pre-tokenizer they name",
            Self::PaddedTable => "take the embeddings past the tokenizer's last token for padding",
            Self::Activation => "use the likelier activation function",
            Self::NoAdapter => "serve the weights without the adapter that is described beside them",
        }
    }
}

impl Display for Assumption {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::PlainGpt2 => "plain-gpt2",
            Self::PlainLora => "plain-lora",
            Self::PlainTokenizer => "plain-tokenizer",
            Self::PaddedTable => "padded-table",
            Self::Activation => "activation",
            Self::NoAdapter => "no-adapter",
        })
    }
}

#[derive(Debug, Clone)]
pub struct Doubt {
    pub assumption: Assumption,
    error: CheckpointError,
}

impl Doubt {
    /// `problem` names any remedy but `--assume`.
    pub fn new(assumption: Assumption, file: &Blob, problem: impl Display) -> Self {
        let error = match Assumption::NAMED.contains(&assumption) {
            true => file.error(format!("{problem}; to {}, give --assume {assumption}", assumption.description())),
            false => file.error(problem),
        };
        Self { assumption, error }
    }

    pub fn settle(&self, assumed: &[Assumption]) -> Result<()> {
        if assumed.contains(&self.assumption) { Ok(()) } else { Err(self.error.clone()) }
    }
}
