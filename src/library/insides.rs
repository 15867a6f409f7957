//! The model's hidden states, and its whole distribution.

use std::ops::Range;

use super::{Error, Model, Request, block_on};
use crate::params::LayerChoice;
use crate::service::{self, Embedding, Generation, Prompt, TextVectors, Texts};

/// The most vectors of a text that are first asked for at once. The page is halved until it fits the memory budget.
const FIRST_PAGE: usize = 4096;

/// Which tokens' hidden states are averaged into each vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// All of a text, which must fit the context.
    Mean,
    /// The last token of a text, which must fit the context.
    Last,
    /// Each token of a text of any length.
    Tokens,
    /// Each word of a text of any length.
    Words,
}

/// The hidden states of a token, a word or a whole text.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Vectors {
    /// The token's or the word's characters. It is empty for a whole text.
    pub text: String,
    /// Their place in the text, counted in characters.
    pub characters: Range<usize>,
    /// A vector for each layer, in the order in which they were asked for.
    pub layers: Vec<Vec<f32>>,
}

/// A token that could come next.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct NextToken {
    /// Its id in the model's vocabulary.
    pub id: u32,
    /// Its text, or `bytes:\xNN` if that is not UTF-8 by itself.
    pub text: String,
    /// The natural logarithm of its probability, before any sampling setting.
    pub logprob: f32,
}

impl Model {
    /// A text's hidden states, as `/v1/embeddings` gives them. `layers` are indices into transformers' `hidden_states`:
    /// 0 is the embeddings, and -1 is the last, which has the final norm. No layers means all.
    pub fn embed(&self, text: &str, pooling: Pooling, layers: &[i64]) -> Result<Vec<Vectors>, Error> {
        let pooling = match pooling {
            Pooling::Mean => service::Pooling::Mean,
            Pooling::Last => service::Pooling::Last,
            Pooling::Tokens => service::Pooling::Tokens,
            Pooling::Words => service::Pooling::Words,
        };
        let (mut found, mut page_length) = (Vec::new(), FIRST_PAGE);
        loop {
            let embedding = Embedding {
                layers: LayerChoice { indices: layers.to_vec(), is_list: true },
                page: found.len()..found.len() + page_length,
                ..Embedding::new(Texts::new("text", vec![Prompt::Text(text.to_owned())]), pooling.clone())
            };
            match self.run(embedding, text.len()) {
                Ok(embeddings) => {
                    let page = embeddings.texts().next().expect("one text was asked for");
                    found.extend(copy_out(page, embeddings.layers.len()));
                    if found.len() == page.total {
                        return Ok(found);
                    }
                }
                Err(error) if error.too_large && page_length > 1 => page_length /= 2,
                Err(error) => return Err(error),
            }
        }
    }

    /// The model's distribution over the token after a text, likeliest first.
    pub fn next_tokens(&self, text: &str) -> Result<Vec<NextToken>, Error> {
        let request = Request::new(text, 1).temperature(0.0).set("token_healing", false);
        let generation = Generation { top_logprobs: Some(usize::MAX), streamed: false, ..request.generation()? };
        let choices = block_on(self.run(generation, text.len())?.collect()).map_err(Error::of_request)?;
        let model = self.host.default_model();
        let top = choices.iter().flat_map(|choice| &choice.tokens).take(1).flat_map(|token| &token.top);
        Ok(top
            .map(|&(id, logprob)| NextToken { id, text: model.tokenizer.vocabulary.label(id).into(), logprob })
            .collect())
    }
}

fn copy_out(page: TextVectors, layers: usize) -> impl Iterator<Item = Vectors> {
    page.parts().enumerate().map(move |(index, part)| Vectors {
        text: part.text.clone(),
        characters: part.characters.clone(),
        layers: (0..layers).map(|slot| page.vector(index, slot)).collect(),
    })
}
