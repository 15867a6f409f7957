//! A reply as server-sent events. Events are made only as the client takes them.

use std::ops::Range;
use std::sync::Arc;

use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::App;
use super::response::Outcome;
use crate::api::{ApiError, Dialect, Envelope};
use crate::service::Reply;

enum Stage {
    /// With the choices still to open.
    Opening(Range<usize>),
    Choices,
    Done,
    Closed,
}

struct Events<D> {
    envelope: Envelope<D>,
    reply: Reply,
    stage: Stage,
    app: Arc<App>,
    outcome: Arc<Outcome>,
}

fn event(data: impl Serialize) -> Result<Event, axum::Error> {
    Event::default().json_data(data)
}

impl<D: Dialect> Events<D> {
    async fn next(&mut self) -> Option<Result<Event, axum::Error>> {
        if let Stage::Opening(choices) = &mut self.stage {
            if let Some(opening) = choices.next().and_then(|index| self.envelope.opening(index, self.reply.usage())) {
                return Some(event(opening));
            }
            self.stage = Stage::Choices;
        }
        if let Stage::Choices = self.stage {
            let next = tokio::select! {
                biased;
                error = self.app.lifecycle.ended() => Err(error),
                next = self.reply.next() => next.map_err(ApiError::from),
            };
            let last = match next {
                Ok(Some(delta)) => return Some(event(self.envelope.chunk(delta, self.reply.usage()))),
                Ok(None) => self.envelope.closing(self.reply.usage()).map(event),
                // The status has gone out, so this is how OpenAI's clients learn of a failure.
                Err(error) => {
                    self.outcome.error.get_or_init(|| error.code());
                    Some(event(error.body))
                }
            };
            self.stage = Stage::Done;
            if last.is_some() {
                return last;
            }
        }
        matches!(std::mem::replace(&mut self.stage, Stage::Closed), Stage::Done)
            .then(|| Ok(Event::default().data("[DONE]")))
    }
}

pub fn respond<D: Dialect>(envelope: Envelope<D>, reply: Reply, app: Arc<App>, outcome: Arc<Outcome>) -> Response {
    let events = Events { envelope, stage: Stage::Opening(0..reply.choices()), reply, app, outcome };
    let stream =
        futures_util::stream::unfold(events, |mut events| async { events.next().await.map(|event| (event, events)) });
    // The header tells nginx not to hold events back.
    ([("x-accel-buffering", "no")], Sse::new(stream)).into_response()
}
