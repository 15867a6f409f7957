//! Hidden states at any layer, as embeddings or for a classifier's head. Every vector is a mean over a run of tokens.

mod layout;
mod parts;
mod question;
mod vectors;

use std::sync::Arc;

use self::layout::Layout;
use self::parts::Divider;
pub use self::parts::Part;
pub use self::question::{Embedding, Pooling, Texts};
pub use self::vectors::{Embeddings, TextVectors, normalize};
use super::submit::{check_text_count, run_whole};
use super::{Classifier, Prompt, Result, ServedModel, ServiceError, Ticket};
use crate::engine::{Operation, Submission};
use crate::memory::{HeapSize, Reservation};
use crate::params::check_range;
use crate::params::values::count_or;

/// A float's usual length in JSON.
pub const FLOAT_TEXT_BYTES: usize = 14;
/// The usual length in JSON of a classification, or of what is said about a part, apart from numbers and text.
const RESULT_TEXT_BYTES: usize = 128;

pub struct Classifying(pub Texts);

pub struct Classified {
    pub classifier: Arc<Classifier>,
    /// The hidden state that the head is to read for each text.
    pub states: Embeddings,
}

pub async fn embed(model: &ServedModel, ticket: Ticket, embedding: Embedding) -> Result<Embeddings> {
    let width = model.width();
    if count_or(embedding.dimensions, width) != width {
        return Err(ServiceError::invalid("dimensions", format!("this model's embeddings always have {width}")));
    }
    let part_bytes =
        model.layers(&embedding.layers)?.len() * width * embedding.reply_bytes_per_float + RESULT_TEXT_BYTES;
    pool(model, ticket, embedding, part_bytes, None).await
}

pub async fn classify(model: &ServedModel, ticket: Ticket, Classifying(texts): Classifying) -> Result<Classified> {
    let no_head = "is not a GPT2ForSequenceClassification, so it has no labels to give";
    let classifier = model.classifier.clone().ok_or_else(|| ServiceError::invalid("model", no_head))?;
    let labels = classifier.labels.len();
    ticket.memory.grow(labels * (size_of::<f64>() + size_of::<f32>()))?;
    let (embedding, part_bytes) = (Embedding::new(texts, Pooling::Last), RESULT_TEXT_BYTES + labels * FLOAT_TEXT_BYTES);
    let states = pool(model, ticket, embedding, part_bytes, classifier.pad_token).await?;
    Ok(Classified { classifier, states })
}

/// `part_bytes` is the reply's size for each part. Each vector is of the last token that is not `padding`, if there is any.
async fn pool(
    model: &ServedModel,
    ticket: Ticket,
    mut embedding: Embedding,
    part_bytes: usize,
    padding: Option<u32>,
) -> Result<Embeddings> {
    let (layers, memory) = (model.layers(&embedding.layers)?, Arc::clone(&ticket.memory));
    let prompts = std::mem::take(&mut embedding.texts.prompts);
    let Layout { texts, inputs, prompt_tokens, .. } = lay_out(model, &embedding, prompts, padding, &memory).await?;
    let parts = texts.iter().flat_map(|text| &text.parts);
    memory.prepay(parts.map(|part| part_bytes + 2 * part.text.len()).sum())?;
    let submission = Submission { operation: Operation::Embed(Arc::clone(&layers)), inputs: inputs.into_inner() };
    let reader = run_whole(model, submission, ticket).await?;
    Ok(Embeddings { reader, texts: texts.into_inner(), layers, width: model.width(), prompt_tokens })
}

async fn lay_out<'a>(
    model: &ServedModel,
    embedding: &Embedding,
    prompts: Vec<Prompt>,
    padding: Option<u32>,
    memory: &'a Arc<Reservation>,
) -> Result<Layout<'a>> {
    let (divider, context) = (Divider::new(model, embedding, memory)?, model.context());
    check_text_count(embedding.texts.field, prompts.len())?;
    embedding.stride.map(|stride| check_range("stride", stride, 1, context - 1)).transpose()?;
    memory.set_parsed(prompts.heap_size() + embedding.within.heap_size())?;
    let mut layout = Layout::new(context, embedding.stride.unwrap_or(context / 2).max(1), memory);
    for (index, prompt) in prompts.into_iter().enumerate() {
        let mut divided = divider.divide(index, prompt).await?;
        if padding.is_some() {
            let last = divided.ids.iter().rposition(|&id| Some(id) != padding).unwrap_or(0);
            divided.ids.remove(last + 1..);
            divided.parts.as_mut_slice()[0].tokens = last..last + 1;
        }
        layout.add(divided)?;
    }
    Ok(layout)
}
