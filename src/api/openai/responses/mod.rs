//! `/v1/responses`: a chat in OpenAI's newer shape. Nothing is stored.

mod object;
mod request;
mod stream;

pub use self::object::ResponseObject;
use self::object::{Status, Subject};
pub use self::request::{InputItem, TextConfig};
pub use self::stream::ResponseEvent;
use self::stream::ResponseStream;
use crate::api::error::Result;
use crate::api::exchange::{Answer, Exchange, Request, Wording};

pub fn parse(request: &Request) -> Result<Exchange> {
    let (generation, presentation, echoed) = request::read(request)?;
    let overflow_remedy = (!echoed.may_truncate()).then_some(r#"`"truncation": "auto"` drops the oldest turns"#);
    let (wording, is_streamed) = (Wording { field_names: &[], overflow_remedy }, generation.streamed);
    Ok(Exchange::growing(generation, wording, is_streamed, async move |mut reply, replier| {
        let mut subject = Subject::new(replier, presentation, echoed);
        if is_streamed {
            reply.until_started().await;
            return Ok(Answer::Stream(Box::new(ResponseStream::new(subject, reply))));
        }
        let output = subject.read(reply.collect().await?.pop().unwrap_or_default());
        subject.replier.whole(&subject.response(Status::of(&output), Some(&output), Some(reply.usage())))
    }))
}
