//! Renders a conversation as a prompt that fits the context.

use std::sync::Arc;

use text::{Ending, Message, Turn, Unread, defuse_special_tokens};

use super::tail::Tail;
use super::{Result, ServedModel, ServiceError};
use crate::memory::{HeapSize, Loan, Metered, Reservation};
use crate::sandbox::SandboxError;

#[derive(Debug, Clone)]
pub struct Conversation {
    /// The name of the request field, for errors.
    pub field: &'static str,
    pub messages: Vec<Message>,
    pub ending: Ending,
    /// Whether the oldest turns may be dropped to fit the context.
    pub drops_turns: bool,
}

impl Conversation {
    /// A conversation that the assistant is to answer.
    pub fn new(field: &'static str, messages: Vec<Message>) -> Self {
        Self { field, messages, ending: Ending::NewTurn, drops_turns: true }
    }
}

impl HeapSize for Message {
    fn heap_size(&self) -> usize {
        self.name.heap_size() + self.content.heap_size()
    }
}

struct Renderer<'a> {
    model: &'a ServedModel,
    chat: Conversation,
    /// A character inserted where a message spells a special token, so that the spelling is tokenised as plain text.
    separator: char,
    memory: &'a Arc<Reservation>,
}

/// Fills `tail` with the prompt. If that has more than `whole_room` tokens, as few of the oldest turns are dropped
/// as will fit it in `room`. System messages and the last turn always stay, so it can still be longer. Returns how
/// many messages were dropped.
pub async fn fit_chat(
    model: &ServedModel,
    mut chat: Conversation,
    [whole_room, room]: [usize; 2],
    tail: &mut Tail<'_>,
    memory: &Arc<Reservation>,
) -> Result<usize> {
    let problem = "the messages use every one of the reserved characters U+FDD0 to U+FDEF";
    let separator = defuse_special_tokens(&mut chat.messages, &model.tokenizer, |bytes| memory.grow(bytes))?;
    let separator = separator.ok_or_else(|| ServiceError::invalid(chat.field, problem))?;
    let renderer = Renderer { model, chat, separator, memory };
    if !renderer.chat.drops_turns {
        return renderer.encode_from(0, usize::MAX, tail).await.map(|()| 0);
    }
    renderer.encode_from(0, whole_room, tail).await?;
    if tail.count <= whole_room {
        return Ok(0);
    }
    // A turn starts with a user's message, because many templates insist that roles alternate from one.
    let messages = &renderer.chat.messages;
    let mut starts = Metered::with_capacity(messages.len(), memory)?;
    starts.extend((0..messages.len()).filter(|&index| messages[index].role == "user"))?;
    if starts.is_empty() {
        starts.extend(0..messages.len())?;
    }
    let mut candidates = 0..starts.len() - 1;
    while !candidates.is_empty() {
        let middle = candidates.start.midpoint(candidates.end);
        match renderer.encode_from(starts[middle], room, tail).await {
            Ok(()) if tail.count > room => candidates.start = middle + 1,
            // If the template refuses the turns that the search settles on, the final rendering reports the error.
            Ok(()) | Err(ServiceError::Invalid { .. }) => candidates.end = middle,
            Err(error) => return Err(error),
        }
    }
    let first = starts[candidates.start];
    renderer.encode_from(first, usize::MAX, tail).await?;
    Ok(messages[..first].iter().filter(|message| message.role != "system").count())
}

impl Renderer<'_> {
    /// Tokenises the system messages and all messages from `first`. Stops early after more than `enough` tokens.
    async fn encode_from(&self, first: usize, enough: usize, tail: &mut Tail<'_>) -> Result<()> {
        let (text, _loan) = self.render_from(first).await?;
        tail.clear();
        for (index, part) in text.split(self.separator).enumerate() {
            let part = if index == 0 { Unread::new(part) } else { Unread::continuing(part) };
            tail.encode_until(part, enough).await?;
        }
        Ok(())
    }

    async fn render_from(&self, first: usize) -> Result<(String, Option<Loan>)> {
        let ServedModel { template, shared, .. } = self.model;
        let _turns_loan = self.memory.borrow(2 * self.chat.messages.len() * size_of::<Turn>())?;
        let messages = self.chat.messages.iter().enumerate();
        let kept = messages.filter(|(index, message)| *index >= first || message.role == "system");
        let rendering = template.rendering(Some(kept.map(|(_, message)| message.turn()).collect()), self.chat.ending);
        // The built-in template's cost is known, so it needs no sandbox.
        let rendered = if template.is_built_in() {
            let loan = self.memory.borrow(rendering.usual_bytes())?;
            let text = rendering.render().map_err(|error| SandboxError::Refused(error.to_string()));
            text.map(|text| (text, Some(loan)))
        } else {
            shared.sandbox.render(rendering, self.memory).await
        };
        let explain = |problem| format!("the chat template refused these messages: {problem}");
        rendered.map_err(|error| ServiceError::of_sandbox(error, self.chat.field, explain))
    }
}
