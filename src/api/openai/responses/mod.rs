//! `/v1/responses`: a chat in OpenAI's newer shape. Nothing is stored.

mod object;
mod request;
mod stream;

pub use self::object::ResponseObject;
use self::object::{ResponseWriter, Status};
pub use self::request::{InputItem, TextConfig};
pub use self::stream::ResponseEvent;
use self::stream::ResponseStream;
use crate::api::error::Result;
use crate::api::exchange::{Answer, ErrorWording, Exchange, Request};

pub fn parse(request: &Request) -> Result<Exchange> {
    let request::Parsed { generation, presentation, repeated, call } = request::read(request)?;
    let overflow_remedy = (!repeated.may_truncate()).then_some(r#"`"truncation": "auto"` drops the oldest turns"#);
    let (wording, is_streamed) = (ErrorWording { overflow_remedy, ..ErrorWording::PLAIN }, generation.streamed);
    Ok(Exchange::growing(generation, wording, is_streamed, async move |mut reply, replier| {
        let mut writer = ResponseWriter::new(replier, presentation, repeated, call);
        if is_streamed {
            reply.until_started().await;
            return Ok(Answer::Stream(Box::new(ResponseStream::new(writer, reply))));
        }
        let output = writer.read(reply.collect().await?.pop().unwrap_or_default());
        writer.replier.whole(&writer.response(Status::of(&output), Some(&output), Some(reply.usage())))
    }))
}
