//! All that depends on a request's `User-Agent`. Hugging Face's own clients post every task to the one URL that they
//! are given, in bodies that can be the same, and its JavaScript client reads one protocol's stream as another's.

use super::error::Result;
use super::exchange::{Answer, Exchange, Request};
use super::huggingface::{self, Address, Task, TokenStream};
use super::openai::completions::{self, Completions};
use super::openai::{self, Envelope, Presentation};
use crate::service::{Generation, Input, Prompt, ServedModel};

/// From this version on, the JavaScript client generates through `/v1/completions`.
const JAVASCRIPT_COMPLETES_SINCE: [u32; 3] = [4, 13, 17];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Client {
    /// huggingface_hub, which sends `parameters` for every task but feature extraction.
    Python,
    /// A version of @huggingface/inference that sends `inputs` only for tasks other than generation.
    JavaScript,
    Other,
}

impl Client {
    fn from_user_agent(agent: &str) -> Self {
        let version = agent.strip_prefix("@huggingface/inference/").and_then(|rest| rest.split(' ').next());
        let numbers =
            version.into_iter().flat_map(|version| version.split('.')).map_while(|part| part.parse::<u32>().ok());
        if numbers.ge(JAVASCRIPT_COMPLETES_SINCE) {
            Self::JavaScript
        } else if agent.contains("hf_hub/") {
            Self::Python
        } else {
            Self::Other
        }
    }
}

/// Parses Hugging Face's body, and decides the task if the URL names none.
pub fn infer(request: &Request, address: Address) -> Result<Exchange> {
    huggingface::parse(request, address, |has_only_texts| match Client::from_user_agent(request.user_agent) {
        Client::Python if has_only_texts => Task::Features,
        _ if request.model.classifier.is_some() => Task::Classification,
        Client::JavaScript if has_only_texts => Task::Features,
        _ => Task::Generation,
    })
}

/// The JavaScript client's `textGenerationStream` asks `/v1/completions`, but hands the chunks to its caller as TGI's
/// events. So it gets events that are both. As in TGI, only `generated_text` repeats the prompt.
pub fn complete(request: &Request) -> Result<Exchange> {
    let (generation, presentation) = completions::read(request)?;
    let is_javascript = Client::from_user_agent(request.user_agent) == Client::JavaScript;
    if !is_javascript || !suits_token_events(request.model, &generation, presentation) {
        return Ok(openai::exchange(Completions, generation, presentation));
    }
    let prompt = huggingface::copy_prompts(&generation.input, generation.echo, &request.ticket.memory)?.pop();
    let generation = Generation { echo: false, top_logprobs: Some(0), ..generation };
    Ok(Exchange::growing(generation, openai::WORDING, true, async move |reply, replier| {
        let envelope = Envelope::new::<Completions>(replier.clone(), presentation);
        let chunk = Box::new(move |delta, usage| serde_json::json!(envelope.chunk(&mut Completions, delta, usage)));
        let stream = TokenStream::start(reply, replier, prompt.unwrap_or_default(), true).await;
        Ok(Answer::Stream(Box::new(stream.with_more_members(chunk))))
    }))
}

/// Whether TGI's events can carry this completion: a plain stream of one choice.
fn suits_token_events(model: &ServedModel, generation: &Generation, presentation: Presentation) -> bool {
    let choices = generation.overrides.n.or(model.defaults.choices(generation.protocol)).unwrap_or(1);
    let has_one_text =
        matches!(&generation.input, Input::Prompts(_, prompts) if matches!(prompts[..], [Prompt::Text(_)]));
    generation.streamed && has_one_text && choices == 1 && !presentation.logprobs && !presentation.final_usage
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_javascript_client_that_generates_elsewhere_is_recognised() {
        for (agent, client) in [
            ("@huggingface/inference/4.13.17 Node.js/22", Client::JavaScript),
            ("@huggingface/inference/5.0.0", Client::JavaScript),
            ("@huggingface/inference/4.13.9", Client::Other),
            ("@huggingface/inference/x", Client::Other),
            ("unknown/None; hf_hub/2.8.0; python/3.11.7", Client::Python),
            ("python-requests/2.32.3", Client::Other),
        ] {
            assert_eq!(Client::from_user_agent(agent), client, "{agent}");
        }
    }
}
