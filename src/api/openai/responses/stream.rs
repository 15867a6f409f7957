//! A response as events: those that open it, a delta for each piece of text, and those that close it.

use futures_util::future::BoxFuture;
use serde::Serialize;
use utoipa::ToSchema;

use super::object::{OutputItem, OutputText, ResponseObject, Status, Subject};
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
    ItemDone,
    Ended,
}

const STAGES: [(Stage, &str); 9] = [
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
const INCOMPLETE: &str = "response.incomplete";
const FAILED: &str = "response.failed";

#[derive(Serialize, ToSchema)]
struct PartPlace<'a> {
    item_id: &'a str,
    output_index: usize,
    content_index: usize,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Payload<'a> {
    Response {
        response: ResponseObject<'a>,
    },
    Item {
        output_index: usize,
        item: OutputItem<'a>,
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
        #[schema(value_type = Vec<ChatTokenLogprobs>)]
        logprobs: Lazy<'a, ChatTokenLogprobs<'a>>,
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
    subject: Subject,
    reply: Reply,
    /// The reply so far, which the closing events repeat.
    output: Delta,
    stages: &'static [(Stage, &'static str)],
    sent: usize,
}

impl ResponseStream {
    pub(super) fn new(subject: Subject, reply: Reply) -> Self {
        Self { subject, reply, output: Delta::default(), stages: &STAGES, sent: 0 }
    }

    fn event<'a>(&self, name: &'static str, payload: Payload<'a>) -> ResponseEvent<'a> {
        ResponseEvent { r#type: name, sequence_number: self.sent, payload }
    }

    /// `output` is the new piece in a delta, and otherwise the reply so far.
    fn payload<'a>(&'a self, stage: Stage, output: &'a Delta) -> Payload<'a> {
        let subject = &self.subject;
        let place = PartPlace { item_id: &subject.message_id, output_index: 0, content_index: 0 };
        match stage {
            Stage::Created | Stage::InProgress => {
                Payload::Response { response: subject.response(Status::InProgress, None, None) }
            }
            Stage::ItemAdded => Payload::Item { output_index: 0, item: subject.item(None) },
            Stage::PartAdded | Stage::PartDone => Payload::Part { place, part: subject.part(output) },
            Stage::Text => Payload::Delta { place, delta: &output.text, logprobs: subject.logprobs(&output.tokens) },
            Stage::TextDone => Payload::Text { place, text: &output.text, logprobs: subject.logprobs(&output.tokens) },
            Stage::ItemDone => Payload::Item { output_index: 0, item: subject.item(Some(output)) },
            Stage::Ended => Payload::Response {
                response: subject.response(Status::of(output), Some(output), Some(self.reply.usage())),
            },
        }
    }

    async fn advance(&mut self) -> Result<Frame> {
        while let [(Stage::Text, name), later @ ..] = self.stages {
            let Some(delta) = self.reply.next().await? else {
                self.stages = later;
                break;
            };
            let is_blank = delta.text.is_empty() && delta.tokens.is_empty();
            let frame =
                (!is_blank).then(|| Frame::event(Some(name), self.event(name, self.payload(Stage::Text, &delta))));
            self.output.append(delta, &self.reply.memory)?;
            if let Some(frame) = frame {
                return Ok(frame);
            }
        }
        let &(stage, name) = self.stages.split_off_first().expect("nothing follows the last frame");
        let name =
            if stage == Stage::Ended && Status::of(&self.output) == Status::Incomplete { INCOMPLETE } else { name };
        let frame =
            Frame::metered_event(Some(name), self.event(name, self.payload(stage, &self.output)), &self.reply.memory)?;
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
        let event = self.event(FAILED, Payload::Response { response: self.subject.failure(error) });
        Frame::event(Some(FAILED), Failure { event, error: error.into() })
    }
}
