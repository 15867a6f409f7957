//! Continues prompts or a conversation, with one sequence for each prompt and choice.

use std::sync::Arc;

use text::Ending;

use super::bans::add_bans;
use super::framing::{FramedPrompt, Framing};
use super::healing::choose_forks;
use super::prompt::PromptReader;
use super::reply::{Reply, Running, Style};
use super::stops::{BeamStops, stops};
use super::submit::{MAX_SEQUENCES, check_search_fits, submit};
use super::{Constraint, Conversation, Prompt, Result, ServedModel, ServiceError, Ticket};
use crate::engine::{GenerateParams, Goal, Operation, ReplyGoal, SearchParams, SequenceInput, StopRule, Submission};
use crate::memory::{HeapSize, Metered, Reservation};
use crate::params::{self, Decoding, Occasion, Overrides, Params, ProtocolDefaults};
use crate::sampling::{Bans, Sampling};

#[derive(Debug, Clone)]
pub enum Input {
    /// The name of the request field, for errors, and the prompts.
    Prompts(&'static str, Vec<Prompt>),
    Chat(Conversation),
}

impl Input {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Prompts(_, prompts) => prompts.heap_size(),
            Self::Chat(chat) => chat.messages.heap_size(),
        }
    }

    fn check(&self, sequences_each: usize) -> Result<()> {
        match self {
            Self::Chat(chat) if chat.messages.is_empty() => Err(ServiceError::invalid(chat.field, "must not be empty")),
            Self::Prompts(field, prompts) if prompts.is_empty() => {
                Err(ServiceError::invalid(field, "must not be an empty list"))
            }
            Self::Prompts(field, prompts) if prompts.len() * sequences_each > MAX_SEQUENCES => {
                Err(ServiceError::invalid(
                    field,
                    format!("prompts times n, best_of or num_beams must be at most {MAX_SEQUENCES}"),
                ))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Generation {
    pub input: Input,
    pub overrides: Overrides,
    pub protocol: ProtocolDefaults,
    pub echo: bool,
    /// How many alternatives to report with each token's log-probability, up to the whole vocabulary. `None` reports nothing.
    pub top_logprobs: Option<usize>,
    pub constraint: Option<Constraint>,
    pub streamed: bool,
}

impl Generation {
    pub fn new(input: Input, overrides: Overrides, protocol: ProtocolDefaults) -> Self {
        Self { input, overrides, protocol, echo: false, top_logprobs: None, constraint: None, streamed: false }
    }
}

/// A generation whose settings are all decided.
struct Resolved {
    params: Params,
    style: Style,
    constraint: Option<Constraint>,
    streamed: bool,
}

pub async fn generate(model: &ServedModel, ticket: Ticket, generation: Generation) -> Result<Reply> {
    let (input, mut resolved) = resolve(model, generation, &ticket.memory).await?;
    let prompts = read_prompts(model, input, &resolved.params, &ticket).await?;
    let submission = fan_out(model, &mut resolved, &prompts, &ticket.memory)?;
    let running = start(model, submission, resolved.constraint, ticket).await?;
    Reply::new(running, prompts, resolved.style).keep_best().await
}

impl HeapSize for Params {
    fn heap_size(&self) -> usize {
        let Sampling { stop_tokens, logit_bias, bans: Bans { always, at_start, phrases, .. }, .. } = &self.sampling;
        let ids = [always, at_start, stop_tokens, &self.allowed_tokens].map(HeapSize::heap_size);
        let texts = self.stops.heap_size() + self.bad_words.heap_size();
        ids.iter().sum::<usize>() + texts + phrases.heap_size() + logit_bias.heap_size()
    }
}

async fn resolve(model: &ServedModel, generation: Generation, memory: &Arc<Reservation>) -> Result<(Input, Resolved)> {
    let Generation { input, overrides, protocol, echo, top_logprobs, constraint, streamed } = generation;
    let (is_chat, is_constrained) = (matches!(input, Input::Chat(..)), constraint.is_some());
    let (inherited, tokenizer, is_templated) =
        (&model.defaults, &*model.tokenizer, is_chat && !model.template.is_built_in());
    let mut params =
        params::resolve(overrides, Occasion { inherited, protocol, tokenizer, is_constrained, is_templated })?;
    input.check(params.candidates.max(params.beams()))?;
    if streamed && params.candidates > params.choices {
        return Err(ServiceError::invalid("best_of", "cannot be streamed when it is above `n`"));
    }
    memory.set_parsed(input.bytes() + params.heap_size() + constraint.heap_size())?;
    if is_constrained {
        memory.count_shared(model.shared.grammars.shared_bytes());
    }
    add_bans(model, &mut params, memory).await?;
    let stops = Arc::new(stops(model, &params, is_chat, memory).await?);
    let style = Style {
        tokenizer: Arc::clone(&model.tokenizer),
        choices: params.candidates,
        returned: params.choices,
        turn_stops: if stops.trim { model.template.stops() } else { &[] },
        stops,
        min_tokens: params.min_tokens,
        shows_stop_tokens: params.keeps_stop,
        starts_text: matches!(&input, Input::Chat(chat) if chat.ending != Ending::Open),
        grammar_adds_space: None,
        echo,
        top_logprobs: top_logprobs.map(|top| top.min(model.vocab())),
        skip_special_tokens: params.skips_special_tokens,
        lists_bytes: is_chat && !streamed,
    };
    Ok((input, Resolved { params, style, constraint, streamed }))
}

async fn read_prompts(
    model: &ServedModel,
    input: Input,
    params: &Params,
    ticket: &Ticket,
) -> Result<Vec<FramedPrompt>> {
    let (room, memory) = (params.prompt_room(model.context()), &ticket.memory);
    let framing = Framing {
        needs_room: params.generates() && !params.slides,
        heals: params.heals && params.generates(),
        ..Framing::new(params.special_tokens, params.truncation, room)?
    };
    let framing = if params.reads_window { framing.windowed(room, ticket.cache_scope) } else { framing };
    let mut framed = Metered::<Vec<_>>::new(memory);
    match input {
        Input::Prompts(field, prompts) => {
            let mut reader = PromptReader::new(model, field, framing, memory);
            for prompt in prompts {
                let prompt = reader.read(prompt).await?;
                framed.push(reader.open(prompt, params.start_token)?)?;
            }
        }
        Input::Chat(chat) => {
            let mut reader = PromptReader::new(model, chat.field, framing, memory);
            let prompt = reader.read_chat(chat, [params.whole_chat_room(model.context()), room]).await?;
            framed.push(reader.open(prompt, params.start_token)?)?;
        }
    }
    let mut framed = framed.into_inner();
    choose_forks(model, &mut framed, params.candidates, &params.sampling, ticket).await.map(|()| framed)
}

/// Makes a sequence of each choice, or a search of each prompt, and sets the reply's likely memory aside.
fn fan_out(
    model: &ServedModel,
    resolved: &mut Resolved,
    prompts: &[FramedPrompt],
    memory: &Arc<Reservation>,
) -> Result<Submission> {
    let operation = operation(resolved, prompts);
    let Resolved { params, style, streamed, .. } = resolved;
    let sequences_each = if params.searches() { 1 } else { style.choices };
    let mut inputs = Metered::with_capacity(prompts.len() * sequences_each, memory)?;
    for prompt in prompts {
        let max_tokens = params.reply_room(prompt.ids.len(), model.context())?;
        memory.grow(style.choices * style.choice_bytes(max_tokens))?;
        for input in (0..sequences_each).map(|choice| prompt.input(choice, max_tokens)) {
            let scores_prompt = style.echo && style.top_logprobs.is_some();
            inputs.push(if scores_prompt { SequenceInput { score_from: 1, ..input } } else { input })?;
        }
    }
    if let Operation::Search(search) = &operation {
        check_search_fits(model, search, &inputs, ["num_beams", "max_tokens"])?;
    }
    let submission = Submission { operation, inputs: inputs.into_inner() };
    memory.prepay(style.likely_reply_bytes(&submission, *streamed))?;
    Ok(submission)
}

/// Moves the worker's settings out of `params`.
fn operation(Resolved { params, style, streamed, .. }: &mut Resolved, prompts: &[FramedPrompt]) -> Operation {
    let (sampling, constrained) = (std::mem::take(&mut params.sampling), params.is_constrained);
    let top_logprobs = style.top_logprobs.or(style.has_surplus().then_some(0));
    match params.decoding {
        Decoding::Beams { width, length_penalty, early_stopping } if params.searches() => {
            let stop_rule: Option<Box<dyn StopRule>> = Some(Box::new(BeamStops {
                stops: Arc::clone(&style.stops),
                tokenizer: Arc::clone(&style.tokenizer),
                min_tokens: style.min_tokens,
                respelled: prompts.iter().map(|prompt| prompt.fork(0).map_or(0, |fork| fork.respelled.len())).collect(),
            }));
            let goal = ReplyGoal { sampling, top_logprobs, constrained, length_penalty, early_stopping, stop_rule };
            Operation::Search(Arc::new(SearchParams { width, results: style.choices, goal: Goal::Replies(goal) }))
        }
        _ => {
            let incremental = *streamed || constrained || !style.stops.strings.is_empty();
            Operation::Generate(GenerateParams {
                sampling,
                top_logprobs,
                slide: params.slides,
                constrained,
                incremental,
            })
        }
    }
}

/// Compiles any grammar, so that a bad one fails before the model runs, and submits the sequences.
async fn start(
    model: &ServedModel,
    submission: Submission,
    constraint: Option<Constraint>,
    ticket: Ticket,
) -> Result<Running> {
    let (memory, progress) = (Arc::clone(&ticket.memory), Arc::clone(&ticket.progress));
    let grammar = match constraint {
        Some(constraint) => {
            Some(model.shared.grammars.compile(constraint, &model.encoder, &submission, &memory).await?)
        }
        None => None,
    };
    let reader = submit(model, submission, ticket)?;
    Ok(Running { grammar: grammar.map(|grammar| grammar.drive(reader.share())), reader, memory, progress })
}
