//! Fans a generation request out into one sequence for each prompt and choice.

use std::sync::Arc;

use super::decoding::Decoding;
use super::healing::ends_with_space;
use super::prompt::{FramedPrompt, Framing, Tail, prompts_bytes};
use super::reply::{Reply, Style};
use super::stops::BeamStops;
use super::{Constraint, Conversation, Prompt, Result, ServedModel, ServiceError, Ticket};
use crate::engine::{DecodeParams, LogprobParams, Operation, Request, Task};
use crate::memory::{Reservation, heap_bytes};
use crate::options::fields::count_or;
use crate::options::{Options, PromptOverflow, check_range};
use crate::sampling::{MAX_TOP_LOGPROBS, Sampling};
use crate::text::{Ending, Message};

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
            Self::Chat(Conversation { messages, .. }) => {
                let texts = messages.iter().flat_map(|message| message.name.iter().chain([&message.content]));
                messages.capacity() * size_of::<Message>()
                    + texts.map(|text| heap_bytes(text.capacity())).sum::<usize>()
            }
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

/// A protocol's own defaults, for what neither the request nor the server's settings decide.
#[derive(Debug, Clone, Copy)]
pub struct Usual {
    pub max_tokens: usize,
    pub temperature: f32,
    /// 0 is off.
    pub top_k: usize,
    /// Whether a request that has no sampling setting is sampled all the same.
    pub samples: bool,
    pub adds_special_tokens: bool,
}

impl Usual {
    pub const fn new(max_tokens: usize) -> Self {
        Self { max_tokens, temperature: 1.0, top_k: 0, samples: true, adds_special_tokens: false }
    }
}

#[derive(Debug, Clone)]
pub struct Generation {
    pub input: Input,
    pub options: Options,
    pub usual: Usual,
    pub echo: bool,
    /// How many alternatives to report with each token's log-probability; `None` reports nothing.
    pub top_logprobs: Option<usize>,
    pub constraint: Option<Constraint>,
    pub streamed: bool,
}

impl Generation {
    pub fn new(input: Input, options: Options, usual_max_tokens: usize) -> Self {
        let usual = Usual::new(usual_max_tokens);
        Self { input, options, usual, echo: false, top_logprobs: None, constraint: None, streamed: false }
    }
}

impl ServedModel {
    pub async fn generate(&self, ticket: Ticket, mut generation: Generation) -> Result<Reply> {
        let mut decoding = Decoding::new(&mut generation, self)?;
        check_range("logprobs", generation.top_logprobs.unwrap_or(0), 0, MAX_TOP_LOGPROBS)?;
        generation.input.check(decoding.choices.max(decoding.options.beams()))?;
        let (memory, progress) = (Arc::clone(&ticket.memory), Arc::clone(&ticket.progress));
        let constraint_bytes = generation.constraint.as_ref().map_or(0, Constraint::bytes);
        memory.set_parsed(generation.input.bytes() + decoding.bytes() + constraint_bytes)?;
        if decoding.is_constrained {
            memory.count_shared(self.shared.grammars.shared_bytes());
        }
        let mut style = self.style(&generation, &decoding, &memory).await?;
        let mut prompts = self.read_input(generation.input, &decoding, &ticket).await?;
        let sampling = decoding.take_sampling(self, &memory).await?;
        self.choose_forks(&mut prompts, &decoding, &sampling, &ticket).await?;
        let request = self.fan_out(&decoding, sampling, &prompts, &style, generation.streamed, &memory)?;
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

    async fn style(&self, generation: &Generation, decoding: &Decoding, memory: &Reservation) -> Result<Style> {
        let (options, is_chat) = (&decoding.options, matches!(generation.input, Input::Chat(..)));
        Ok(Style {
            tokenizer: Arc::clone(&self.tokenizer),
            choices: decoding.choices,
            stops: Arc::new(self.stops(decoding, is_chat, memory).await?),
            min_tokens: count_or(options.min_tokens, 0),
            shows_stop_tokens: options.include_stop_str_in_output == Some(true),
            starts_text: matches!(&generation.input, Input::Chat(chat) if chat.ending != Ending::Open),
            grammar_adds_space: None,
            echo: generation.echo,
            top_logprobs: generation.top_logprobs,
            skip_special_tokens: options.skip_special_tokens == Some(true),
            lists_bytes: is_chat && !generation.streamed,
        })
    }

    async fn read_input(
        &self,
        input: Input,
        decoding: &Decoding,
        Ticket { memory, cache_scope, .. }: &Ticket,
    ) -> Result<Vec<FramedPrompt>> {
        let (options, room) = (&decoding.options, decoding.prompt_room(self.context()));
        let framing = Framing {
            needs_room: decoding.generates() && !decoding.slide,
            heals: decoding.heals && decoding.generates(),
            ..Framing::new(options.add_special_tokens == Some(true), options.truncate_prompt_tokens, room)?
        };
        let framing = if options.prompt_overflow == Some(PromptOverflow::Window) {
            framing.windowed(room, *cache_scope)
        } else {
            framing
        };
        let open = |field, prompt| self.open_prompt(field, prompt, options.bos_token_id, framing, memory);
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
                let added = self.frame(framing.adds_special_tokens).concat().len();
                let rooms = [decoding.whole_chat_room(self.context()), room].map(|room| room.saturating_sub(added));
                let open_message = chat.messages.last().filter(|_| chat.ending == Ending::Open);
                let has_space = open_message.is_some_and(|message| ends_with_space(message.content.as_bytes()));
                self.fit_chat(chat, rooms, &mut tail, memory).await?;
                let mut prompt = self.finish_prompt(&tail, field, framing, memory)?;
                if framing.heals && has_space {
                    self.restore_space(&mut prompt, memory)?;
                }
                Ok(vec![open(field, prompt)?])
            }
        }
    }

    fn fan_out(
        &self,
        decoding: &Decoding,
        sampling: Sampling,
        prompts: &[FramedPrompt],
        style: &Style,
        streamed: bool,
        memory: &Reservation,
    ) -> Result<Request> {
        let Decoding { choices, slide, is_constrained: constrained, .. } = *decoding;
        let masked_beams = if constrained && decoding.searches() { decoding.options.beams() } else { 0 };
        let count = prompts.len() * (choices + masked_beams);
        memory.grow(count * size_of::<Task>() + prompts.len() * size_of::<usize>())?;
        let top = style.top_logprobs.map(|top| top.min(self.tokenizer.vocabulary.len()));
        let logprobs = top.map(|top| LogprobParams { top, ..LogprobParams::default() });
        let mut tasks = Vec::with_capacity(count);
        for prompt in prompts {
            let max_tokens = decoding.reply_room(prompt.ids.len(), self.context())?;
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
        let beams = decoding.beams(Arc::new(BeamStops {
            stops: Arc::clone(&style.stops),
            tokenizer: Arc::clone(&self.tokenizer),
            min_tokens: style.min_tokens,
            respelled: prompts.iter().map(|prompt| prompt.fork(0).map_or(0, |fork| fork.respelled.len())).collect(),
        }));
        beams.as_ref().map_or(Ok(()), |beams| self.check_beams_fit(beams, &tasks, ["num_beams", "max_tokens"]))?;
        let incremental = streamed || constrained || !style.stops.strings.is_empty();
        let params = DecodeParams { sampling, logprobs, slide, constrained, incremental, beams };
        Ok(Request { tasks, operation: Operation::Decode(params) })
    }
}
