//! Answers a completion or a chat, whole or in OpenAI's framing: a `data:` event for each chunk, and then `[DONE]`.

use std::ops::Range;

use futures_util::future::BoxFuture;
use serde::Serialize;

use super::envelope::{Dialect, Envelope};
use super::generation::Presentation;
use crate::api::error::{ApiError, Result};
use crate::api::error_shapes::OpenAiError;
use crate::api::exchange::{Answer, ErrorWording, Exchange};
use crate::api::frame::{Frame, FrameStream};
use crate::service::{Generation, Reply};

pub const WORDING: ErrorWording =
    ErrorWording { overflow_remedy: Some(r#"`"prompt_overflow": "window"` reads its end"#), ..ErrorWording::PLAIN };

pub fn exchange<D: Dialect>(dialect: D, generation: Generation, presentation: Presentation) -> Exchange {
    let is_streamed = generation.streamed;
    Exchange::growing(generation, WORDING, is_streamed, async move |mut reply, replier| {
        let envelope = Envelope::new::<D>(replier, presentation);
        if !is_streamed {
            return envelope.whole(dialect, &mut reply).await.map(Answer::Whole);
        }
        // Hold the headers until the request leaves the queue, so that a queue timeout can still answer 503.
        reply.until_started().await;
        Ok(Answer::Stream(Box::new(ChunkStream { envelope, dialect, unopened: 0..reply.choices(), reply })))
    })
}

struct ChunkStream<D> {
    envelope: Envelope,
    dialect: D,
    reply: Reply,
    /// The indices of the choices whose opening chunk has not been sent.
    unopened: Range<usize>,
}

impl<D: Dialect> FrameStream for ChunkStream<D> {
    fn next(&mut self) -> BoxFuture<'_, Result<Frame>> {
        let Self { envelope, dialect, reply, unopened } = self;
        Box::pin(async move {
            let mut found = unopened.filter(|&index| !reply.lacks(index));
            if let Some(opening) = found.find_map(|index| envelope.opening(dialect, index, reply.usage())) {
                return Ok(Frame::event(None, opening));
            }
            Ok(match reply.next().await? {
                Some(delta) => Frame::event(None, envelope.chunk(dialect, delta, reply.usage())),
                None => done_after(envelope.closing::<D>(reply.usage())),
            })
        })
    }

    fn failure(&self, error: &ApiError) -> Frame {
        done_after(Some(OpenAiError::from(error)))
    }
}

fn done_after(data: Option<impl Serialize>) -> Frame {
    let event = data.map(|data| Frame::event(None, data).bytes).unwrap_or_default();
    Frame { bytes: [&event[..], b"data: [DONE]\n\n"].concat().into(), is_last: true }
}
