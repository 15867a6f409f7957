//! A response as events: those that open it, a delta for each piece of text, and those that close it.

use futures_util::future::BoxFuture;
use serde::Serialize;
use utoipa::ToSchema;

use super::object::{OutputItem, OutputText, ResponseObject, ResponseWriter, Status};
use crate::api::error::{ApiError, Result};
use crate::api::error_shapes::OpenAiError;
use crate::api::frame::{Frame, FrameStream};
use crate::api::json::Lazy;
use crate::api::openai::logprobs::ChatTokenLogprobs;
use crate::service::{Delta, Reply};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Created,
    InProgress,
    ItemAdded,
    PartAdded,
    Text,
    TextDone,
    PartDone,
    Arguments,
    ArgumentsDone,
    ItemDone,
    Ended,
}

type Stages = &'static [(Stage, &'static str)];

const MESSAGE_STAGES: Stages = &[
    (Stage::Created, "response.created"),
    (Stage::InProgress, "response.in_progress"),
    (Stage::ItemAdded, "response.output_item.added"),
    (Stage::PartAdded, "response.content_part.added"),
    (Stage::Text, "response.output_text.delta"),
    (Stage::TextDone, "response.output_text.done"),
    (Stage::PartDone, "response.content_part.done"),
    (Stage::ItemDone, "response.output_item.done"),
    (Stage::Ended, "response.completed"),
];
const CALL_STAGES: Stages = &[
    (Stage::Created, "response.created"),
    (Stage::InProgress, "response.in_progress"),
    (Stage::ItemAdded, "response.output_item.added"),
    (Stage::Arguments, "response.function_call_arguments.delta"),
    (Stage::ArgumentsDone, "response.function_call_arguments.done"),
    (Stage::ItemDone, "response.output_item.done"),
    (Stage::Ended, "response.completed"),
];
const INCOMPLETE: &str = "response.incomplete";
const FAILED: &str = "response.failed";

#[derive(Serialize, ToSchema)]
struct PartPlace<'a> {
    item_id: &'a str,
    output_index: usize,
    /// A function call has no parts.
    #[serde(skip_serializing_if = "Option::is_none")]
    content_index: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Payload<'a> {
    Response {
        response: ResponseObject<'a>,
    },
    Item {
        output_index: usize,
        #[schema(required = true)]
        item: Option<OutputItem<'a>>,
    },
    Part {
        #[serde(flatten)]
        place: PartPlace<'a>,
        part: OutputText<'a>,
    },
    Delta {
        #[serde(flatten)]
        place: PartPlace<'a>,
        delta: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<Vec<ChatTokenLogprobs>>)]
        logprobs: Option<Lazy<'a, ChatTokenLogprobs<'a>>>,
    },
    Arguments {
        #[serde(flatten)]
        place: PartPlace<'a>,
        name: Option<&'a str>,
        arguments: &'a str,
    },
    Text {
        #[serde(flatten)]
        place: PartPlace<'a>,
        text: &'a str,
        #[schema(value_type = Vec<ChatTokenLogprobs>)]
        logprobs: Lazy<'a, ChatTokenLogprobs<'a>>,
    },
}

#[derive(Serialize, ToSchema)]
pub struct ResponseEvent<'a> {
    r#type: &'static str,
    sequence_number: usize,
    #[serde(flatten)]
    #[schema(inline)]
    payload: Payload<'a>,
}

pub struct ResponseStream {
    writer: ResponseWriter,
    reply: Reply,
    /// The reply so far, which the closing events repeat.
    output: Delta,
    /// How many of its bytes and of its tokens have been sent.
    shown: (usize, usize),
    stages: Stages,
    sent: usize,
}

impl ResponseStream {
    pub(super) fn new(writer: ResponseWriter, reply: Reply) -> Self {
        let stages = if writer.is_call() { CALL_STAGES } else { MESSAGE_STAGES };
        Self { writer, reply, output: Delta::default(), shown: (0, 0), stages, sent: 0 }
    }

    fn event<'a>(&self, name: &'static str, payload: Payload<'a>) -> ResponseEvent<'a> {
        ResponseEvent { r#type: name, sequence_number: self.sent, payload }
    }

    fn payload(&self, stage: Stage) -> Payload<'_> {
        let Self { writer, output, shown: (bytes, tokens), .. } = self;
        let (item_id, delta) = (&writer.item_id, &output.text[*bytes..]);
        let place = PartPlace { item_id, output_index: 0, content_index: (!writer.is_call()).then_some(0) };
        match stage {
            Stage::Created | Stage::InProgress => {
                Payload::Response { response: writer.response(Status::InProgress, None, None) }
            }
            Stage::ItemAdded => Payload::Item { output_index: 0, item: writer.item(None) },
            Stage::PartAdded | Stage::PartDone => Payload::Part { place, part: writer.part(output) },
            Stage::Text => Payload::Delta { place, delta, logprobs: Some(writer.logprobs(&output.tokens[*tokens..])) },
            Stage::TextDone => Payload::Text { place, text: &output.text, logprobs: writer.logprobs(&output.tokens) },
            Stage::Arguments => Payload::Delta { place, delta, logprobs: None },
            Stage::ArgumentsDone => Payload::Arguments { place, name: writer.called_name(), arguments: &output.text },
            Stage::ItemDone => Payload::Item { output_index: 0, item: writer.item(Some(output)) },
            Stage::Ended => Payload::Response {
                response: writer.response(Status::of(output), Some(output), Some(self.reply.usage())),
            },
        }
    }

    /// Adds the reply's next piece to the output, and says whether there was one.
    async fn read(&mut self) -> Result<bool> {
        let Some(delta) = self.reply.next().await? else { return Ok(false) };
        self.output.append(self.writer.read(delta), &self.reply.memory)?;
        Ok(true)
    }

    async fn advance(&mut self) -> Result<Frame> {
        while self.stages[0].0 == Stage::ItemAdded && self.writer.item(None).is_none() {
            if !self.read().await? {
                self.stages = &self.stages[self.stages.len() - 1..];
            }
        }
        while let [(stage @ (Stage::Text | Stage::Arguments), name), later @ ..] = self.stages {
            let written = (self.output.text.len(), if *stage == Stage::Text { self.output.tokens.len() } else { 0 });
            if written != self.shown {
                let frame = Frame::event(Some(name), self.event(name, self.payload(*stage)));
                self.shown = written;
                return Ok(frame);
            }
            if !self.read().await? {
                self.stages = later;
            }
        }
        let &(stage, name) = self.stages.split_off_first().expect("nothing follows the last frame");
        let name =
            if stage == Stage::Ended && Status::of(&self.output) == Status::Incomplete { INCOMPLETE } else { name };
        let frame = Frame::metered_event(Some(name), self.event(name, self.payload(stage)), &self.reply.memory)?;
        Ok(Frame { is_last: stage == Stage::Ended, ..frame })
    }
}

impl FrameStream for ResponseStream {
    fn next(&mut self) -> BoxFuture<'_, Result<Frame>> {
        Box::pin(async { self.advance().await.inspect(|_| self.sent += 1) })
    }

    /// OpenAI's clients raise the error that an event holds in `error`, whatever its type.
    fn failure(&self, error: &ApiError) -> Frame {
        #[derive(Serialize)]
        struct Failure<'a> {
            #[serde(flatten)]
            event: ResponseEvent<'a>,
            #[serde(flatten)]
            error: OpenAiError<'a>,
        }
        let repeated = self.writer.repeated.without_texts();
        let event = self.event(FAILED, Payload::Response { response: self.writer.failure(error, &repeated) });
        Frame::event(Some(FAILED), Failure { event, error: error.into() })
    }
}
