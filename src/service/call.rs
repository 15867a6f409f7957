//! What a model can be asked, and the one way to ask it.

use super::embedding::{Classified, Classifying, Embedding, Embeddings, classify, embed};
use super::generation::{Generation, generate};
use super::scoring::{Scoring, Surprisals, score};
use super::suggestions::{Suggesting, Suggestions, suggest};
use super::tokens::{Detokenizing, Located, Locating, Tokenizing, detokenize, locate, tokenize};
use super::{Reply, Result, ServedModel, ServiceError, Ticket};

/// The data of one variant of [`Call`]. Its type says which answer it gets, so a caller needs no `match`.
pub trait Question: Into<Call> + Send + 'static {
    type Answer: TryFrom<Answer> + Send + 'static;
}

/// Declares each call once: its variant, its data, its answer, and the function that answers it.
macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident($question:ty) -> $answer:ty = $function:ident;)*) => {
        #[allow(clippy::large_enum_variant, reason = "a request has only one")]
        pub enum Call {
            $($(#[$doc])* $name($question),)*
        }

        #[allow(clippy::large_enum_variant, reason = "a request has only one")]
        pub enum Answer {
            $($name($answer),)*
        }

        async fn answer(model: &ServedModel, ticket: Ticket, call: Call) -> Result<Answer> {
            match call {
                $(Call::$name(question) => $function(model, ticket, question).await.map(Answer::$name),)*
            }
        }

        $(
            impl From<$question> for Call {
                fn from(question: $question) -> Self {
                    Self::$name(question)
                }
            }

            impl TryFrom<Answer> for $answer {
                type Error = ();

                fn try_from(answer: Answer) -> std::result::Result<Self, ()> {
                    if let Answer::$name(answer) = answer { Ok(answer) } else { Err(()) }
                }
            }

            impl Question for $question {
                type Answer = $answer;
            }
        )*
    };
}

calls! {
    /// Continue prompts or a conversation. The reply is read as it grows.
    Generate(Generation) -> Reply = generate;
    /// Score texts of any length, by token and by word.
    Score(Scoring) -> Surprisals = score;
    /// Pool each text's last hidden states into a vector.
    Embed(Embedding) -> Embeddings = embed;
    /// Run each text up to a classifier's head.
    Classify(Classifying) -> Classified = classify;
    /// Suggest the next words of a text that is being typed.
    Suggest(Suggesting) -> Suggestions = suggest;
    Tokenize(Tokenizing) -> Vec<u32> = tokenize;
    /// Tokenise a text, and find each token's place in it.
    Locate(Locating) -> Located = locate;
    Detokenize(Detokenizing) -> String = detokenize;
}

impl ServedModel {
    pub async fn run<Q: Question>(&self, ticket: Ticket, question: Q) -> Result<Q::Answer> {
        let answer = answer(self, ticket, question.into()).await?;
        answer.try_into().map_err(|_| ServiceError::Internal("a call got another call's answer".to_owned()))
    }
}
