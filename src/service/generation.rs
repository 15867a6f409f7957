//! Fans a generation request out into one sequence for each prompt and choice.

use std::sync::Arc;

use super::decoding::{beam_params, params_bytes};
use super::healing::ends_with_space;
use super::prompt::{FramedPrompt, Framing, Tail, prompts_bytes};
use super::reply::{Reply, Style};
use super::stops::BeamStops;
use super::{Constraint, Conversation, Prompt, Result, ServedModel, ServiceError, Ticket};
use crate::engine::{DecodeParams, LogprobParams, Operation, Request, Task};
use crate::memory::Reservation;
use crate::params::{Occasion, Overrides, Params, ProtocolDefaults, check_range, resolve};
use crate::sampling::{MAX_TOP_LOGPROBS, Sampling};
use crate::text::Ending;

/// The most sequences in one request: prompts times choices, or scoring windows.
pub const MAX_SEQUENCES: usize = 4096;

#[derive(Debug, Clone)]
pub enum Input {
    /// The name of the request field, for errors, and the prompts.
    Prompts(&'static str, Vec<Prompt>),
    Chat(Conversation),
}

impl Input {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Prompts(_, prompts) => prompts_bytes(prompts),
            Self::Chat(chat) => chat.bytes(),
        }
    }

    fn check(&self, sequences_each: usize) -> Result<()> {
        match self {
            Self::Chat(chat) if chat.messages.is_empty() => Err(ServiceError::invalid(chat.field, "must not be empty")),
            Self::Prompts(field, prompts) if prompts.is_empty() => {
                Err(ServiceError::invalid(field, "must not be an empty list"))
            }
            Self::Prompts(field, prompts) if prompts.len() * sequences_each > MAX_SEQUENCES => Err(
                ServiceError::invalid(field, format!("prompts times n or num_beams must be at most {MAX_SEQUENCES}")),
            ),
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
    /// How many alternatives to report with each token's log-probability; `None` reports nothing.
    pub top_logprobs: Option<usize>,
    pub constraint: Option<Constraint>,
    pub streamed: bool,
}

impl Generation {
    pub fn new(input: Input, overrides: Overrides, protocol: ProtocolDefaults) -> Self {
        Self { input, overrides, protocol, echo: false, top_logprobs: None, constraint: None, streamed: false }
    }
}

impl ServedModel {
    pub async fn generate(&self, ticket: Ticket, mut generation: Generation) -> Result<Reply> {
        let mut params = self.resolve(&mut generation)?;
        let (memory, progress) = (Arc::clone(&ticket.memory), Arc::clone(&ticket.progress));
        let constraint_bytes = generation.constraint.as_ref().map_or(0, Constraint::bytes);
        memory.set_parsed(generation.input.bytes() + params_bytes(&params) + constraint_bytes)?;
        if params.is_constrained {
            memory.count_shared(self.shared.grammars.shared_bytes());
        }
        let mut style = self.style(&generation, &params, &memory).await?;
        let mut prompts = self.read_input(generation.input, &params, &ticket).await?;
        let sampling = self.take_sampling(&mut params, &memory).await?;
        self.choose_forks(&mut prompts, &params, &sampling, &ticket).await?;
        let request = self.fan_out(&params, sampling, &prompts, &style, generation.streamed, &memory)?;
        memory.prepay(style.likely_reply_bytes(&request.tasks[..request.results()]))?;
        let grammar = match generation.constraint {
            Some(constraint) => Some(self.compile(constraint, &request, &memory).await?),
            None => None,
        };
        style.grammar_adds_space = grammar.as_ref().map(|grammar| grammar.adds_space());
        let reader = self.submit(request, ticket)?;
        let grammar_error = grammar.map(|grammar| grammar.drive(reader.share()));
        Ok(Reply::new(reader, memory, progress, prompts, style, grammar_error))
    }

    /// Takes the settings out of `generation`.
    fn resolve(&self, generation: &mut Generation) -> Result<Params> {
        let occasion = Occasion {
            inherited: &self.defaults,
            protocol: generation.protocol,
            tokenizer: &self.tokenizer,
            is_constrained: generation.constraint.is_some(),
            is_templated: matches!(generation.input, Input::Chat(..)) && !self.template.is_built_in(),
        };
        let params = resolve(std::mem::take(&mut generation.overrides), occasion)?;
        check_range("logprobs", generation.top_logprobs.unwrap_or(0), 0, MAX_TOP_LOGPROBS)?;
        generation.input.check(params.choices.max(params.beams())).map(|()| params)
    }

    async fn style(&self, generation: &Generation, params: &Params, memory: &Reservation) -> Result<Style> {
        let is_chat = matches!(generation.input, Input::Chat(..));
        Ok(Style {
            tokenizer: Arc::clone(&self.tokenizer),
            choices: params.choices,
            stops: Arc::new(self.stops(params, is_chat, memory).await?),
            min_tokens: params.min_tokens,
            shows_stop_tokens: params.keeps_stop,
            starts_text: matches!(&generation.input, Input::Chat(chat) if chat.ending != Ending::Open),
            grammar_adds_space: None,
            echo: generation.echo,
            top_logprobs: generation.top_logprobs,
            skip_special_tokens: params.skips_special_tokens,
            lists_bytes: is_chat && !generation.streamed,
        })
    }

    async fn read_input(
        &self,
        input: Input,
        params: &Params,
        Ticket { memory, cache_scope, .. }: &Ticket,
    ) -> Result<Vec<FramedPrompt>> {
        let room = params.prompt_room(self.context());
        let framing = Framing {
            needs_room: params.generates() && !params.slides,
            heals: params.heals && params.generates(),
            ..Framing::new(params.special_tokens, params.truncation, room)?
        };
        let framing = if params.reads_window { framing.windowed(room, *cache_scope) } else { framing };
        let open = |field, prompt| self.open_prompt(field, prompt, params.start_token, framing, memory);
        let mut tail = Tail::new(self.context());
        match input {
            Input::Prompts(field, prompts) => {
                memory.grow(prompts.len() * size_of::<FramedPrompt>())?;
                let mut finished = Vec::with_capacity(prompts.len());
                for prompt in prompts {
                    finished.push(open(field, self.read_prompt(&mut tail, field, prompt, framing, memory).await?)?);
                }
                Ok(finished)
            }
            Input::Chat(chat) => {
                let field = chat.field;
                let added = self.frame(framing.special_tokens).concat().len();
                let rooms = [params.whole_chat_room(self.context()), room].map(|room| room.saturating_sub(added));
                let open_message = chat.messages.last().filter(|_| chat.ending == Ending::Open);
                let has_space = open_message.is_some_and(|message| ends_with_space(message.content.as_bytes()));
                let dropped_messages = self.fit_chat(chat, rooms, &mut tail, memory).await?;
                let mut prompt = self.finish_prompt(&tail, field, framing, memory)?;
                if framing.heals && has_space {
                    self.restore_space(&mut prompt, memory)?;
                }
                Ok(vec![FramedPrompt { dropped_messages, ..open(field, prompt)? }])
            }
        }
    }

    fn fan_out(
        &self,
        params: &Params,
        sampling: Sampling,
        prompts: &[FramedPrompt],
        style: &Style,
        streamed: bool,
        memory: &Reservation,
    ) -> Result<Request> {
        let Params { choices, slides: slide, is_constrained: constrained, .. } = *params;
        let masked_beams = if constrained && params.searches() { params.beams() } else { 0 };
        let count = prompts.len() * (choices + masked_beams);
        memory.grow(count * size_of::<Task>() + prompts.len() * size_of::<usize>())?;
        let top = style.top_logprobs.map(|top| top.min(self.tokenizer.vocabulary.len()));
        let logprobs = top.map(|top| LogprobParams { top, ..LogprobParams::default() });
        let mut tasks = Vec::with_capacity(count);
        for prompt in prompts {
            let max_tokens = params.reply_room(prompt.ids.len(), self.context())?;
            memory.grow(choices * style.choice_bytes(max_tokens))?;
            for choice in 0..choices {
                let task = prompt.task(choice, max_tokens, memory)?;
                tasks.push(if style.echo && logprobs.is_some() { Task { score_from: 1, ..task } } else { task });
            }
        }
        for first in (0..tasks.len()).step_by(choices) {
            let unscored = Task { score_from: tasks[first].prompt.len(), ..tasks[first].clone() };
            tasks.extend((choices..).take(masked_beams).map(|choice| Task { choice, ..unscored.clone() }));
        }
        let beams = beam_params(
            params,
            Arc::new(BeamStops {
                stops: Arc::clone(&style.stops),
                tokenizer: Arc::clone(&self.tokenizer),
                min_tokens: style.min_tokens,
                respelled: prompts.iter().map(|prompt| prompt.fork(0).map_or(0, |fork| fork.respelled.len())).collect(),
            }),
        );
        beams.as_ref().map_or(Ok(()), |beams| self.check_beams_fit(beams, &tasks, ["num_beams", "max_tokens"]))?;
        let incremental = streamed || constrained || !style.stops.strings.is_empty();
        let params = DecodeParams { sampling, logprobs, slide, constrained, incremental, beams };
        Ok(Request { tasks, operation: Operation::Decode(params) })
    }
}

pub async fn generate(model: &ServedModel, ticket: Ticket, generation: Generation) -> Result<Reply> {
    model.generate(ticket, generation).await
}
