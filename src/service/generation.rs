//! Validates a generation request and fans it out into one sequence for each prompt and choice.

use std::sync::Arc;

use super::error::check_range;
use super::prompt::{Tail, prompts_bytes, texts_bytes};
use super::reply::{PromptInfo, Reply, Style};
use super::{Constraint, Prompt, Result, ServedModel, ServiceError, Ticket};
use crate::engine::{DecodeParams, LogprobParams, Operation, Request, Task};
use crate::memory::{Reservation, heap_bytes};
use crate::sampling::{MAX_TOP_LOGPROBS, Sampling};
use crate::text::{END_OF_TEXT, Message};

const MAX_CHOICES: usize = 128;
/// The most sequences in one request: prompts times choices, or scoring windows.
pub const MAX_SEQUENCES: usize = 4096;
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 1024;
/// The most tokens in a reply whose context slides.
const MAX_SLIDING_TOKENS: usize = 16_384;

#[derive(Debug, Clone)]
pub enum Input {
    /// The name of the request field, for errors, and the prompts.
    Prompts(&'static str, Vec<Prompt>),
    Chat(Vec<Message>),
}

impl Default for Input {
    fn default() -> Self {
        Self::Chat(Vec::new())
    }
}

impl Input {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Prompts(_, prompts) => prompts_bytes(prompts),
            Self::Chat(messages) => {
                let contents = messages.iter().map(|message| heap_bytes(message.content.capacity()));
                messages.capacity() * size_of::<Message>() + contents.sum::<usize>()
            }
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Generation {
    pub input: Input,
    pub choices: usize,
    pub max_tokens: usize,
    /// `sampling.stop_tokens` are the request's own. The model's end tokens are added later.
    pub sampling: Sampling,
    pub ignore_eos: bool,
    pub stops: Vec<String>,
    pub echo: bool,
    /// How many alternatives to report with each token's log-probability; `None` reports nothing.
    pub top_logprobs: Option<usize>,
    /// Keep only this many tokens from the end of each prompt.
    pub truncate_prompt: Option<usize>,
    pub slide: bool,
    pub skip_special_tokens: bool,
    pub constraint: Option<Constraint>,
    pub streamed: bool,
}

impl Generation {
    pub fn new(input: Input, max_tokens: usize) -> Self {
        Self { input, choices: 1, max_tokens, ..Self::default() }
    }

    /// The length that a prompt is truncated to when it must fit. The reply gets at most half the context, because
    /// front ends ask for thousands of tokens by default and would otherwise lose all their history.
    pub fn prompt_room(context: usize, max_tokens: usize) -> usize {
        context - max_tokens.min(context / 2)
    }

    /// The heap memory that the request holds, with the copies of its settings that the reply and the worker get.
    fn bytes(&self) -> usize {
        let Sampling { logit_bias, stop_tokens, .. } = &self.sampling;
        let lists = logit_bias.capacity() * size_of::<(u32, f32)>() + 2 * stop_tokens.capacity() * size_of::<u32>();
        self.input.bytes()
            + 2 * (lists + texts_bytes(&self.stops))
            + self.constraint.as_ref().map_or(0, Constraint::bytes)
    }

    fn validate(&self, model: &ServedModel) -> Result<()> {
        let sampling = &self.sampling;
        check_range("n", self.choices, 1, MAX_CHOICES)?;
        check_range("temperature", sampling.temperature, 0.0, 100.0)?;
        check_range("top_p", sampling.top_p, 0.0, 1.0)?;
        check_range("min_p", sampling.min_p, 0.0, 1.0)?;
        check_range("repetition_penalty", sampling.repetition_penalty, 0.01, 100.0)?;
        check_range("presence_penalty", sampling.presence_penalty, -2.0, 2.0)?;
        check_range("frequency_penalty", sampling.frequency_penalty, -2.0, 2.0)?;
        check_range("min_tokens", sampling.min_tokens, 0, self.max_tokens)?;
        check_range("logprobs", self.top_logprobs.unwrap_or(0), 0, MAX_TOP_LOGPROBS)?;
        sampling.logit_bias.iter().try_for_each(|&(_, bias)| check_range("logit_bias", bias, -100.0, 100.0))?;
        model.check_ids("logit_bias", sampling.logit_bias.iter().map(|&(id, _)| id))?;
        model.check_ids("stop_token_ids", sampling.stop_tokens.iter().copied())?;
        if self.stops.len() > MAX_STOPS || self.stops.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
            return Err(ServiceError::invalid(
                "stop",
                format!("at most {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes each"),
            ));
        }
        if self.slide {
            check_range("max_tokens", self.max_tokens, 0, MAX_SLIDING_TOKENS)?;
        }
        if self.constraint.is_some() && self.ignore_eos {
            return Err(ServiceError::invalid("ignore_eos", "constrained output must be allowed to end"));
        }
        match &self.input {
            Input::Chat(messages) if messages.is_empty() => Err(ServiceError::invalid("messages", "must not be empty")),
            Input::Prompts(field, prompts) if prompts.is_empty() => {
                Err(ServiceError::invalid(field, "must not be an empty list"))
            }
            Input::Prompts(field, prompts) if prompts.len() * self.choices > MAX_SEQUENCES => {
                Err(ServiceError::invalid(field, format!("prompts times n must be at most {MAX_SEQUENCES}")))
            }
            _ => Ok(()),
        }
    }
}

impl ServedModel {
    pub async fn generate(&self, ticket: Ticket, mut generation: Generation) -> Result<Reply> {
        generation.validate(self)?;
        ticket.memory.set_parsed(generation.bytes())?;
        if generation.constraint.is_some() {
            ticket.memory.count_shared(self.grammars.shared_bytes());
        }
        let (memory, progress) = (Arc::clone(&ticket.memory), Arc::clone(&ticket.progress));
        let (style, constraint) = (self.style(&generation), generation.constraint.take());
        let prompts = self.take_prompts(&mut generation, &memory).await?;
        memory.grow(prompts.len() * generation.choices * style.choice_bytes())?;
        let request = self.fan_out(generation, &prompts, &style, constraint.is_some());
        memory.prepay(style.likely_reply_bytes(&request.tasks))?;
        let grammar = match constraint {
            Some(constraint) => Some(self.compile(constraint, &request.tasks, &memory).await?),
            None => None,
        };
        let reader = self.submit(request, ticket)?;
        let grammar_error = grammar.map(|grammar| grammar.drive(reader.share()));
        Ok(Reply::new(reader, memory, progress, prompts, style, grammar_error))
    }

    fn style(&self, generation: &Generation) -> Style {
        // A grammar decides where the reply ends, so the template's stop strings do not apply.
        let free_chat = matches!(generation.input, Input::Chat(_)) && generation.constraint.is_none();
        let turn_stops = if free_chat { self.template.stops() } else { &[] };
        // An empty stop string would end every reply at once; front ends send it to mean none.
        let own_stops = generation.stops.iter().map(String::as_str).filter(|stop| !stop.is_empty());
        let ends_freely = !generation.ignore_eos && generation.constraint.is_none();
        let spelled_end = (self.tokenizer.spelled_end && ends_freely).then_some(END_OF_TEXT);
        Style {
            tokenizer: Arc::clone(&self.tokenizer),
            choices: generation.choices,
            stops: own_stops.chain(turn_stops.iter().copied()).chain(spelled_end).map(str::to_owned).collect(),
            trim: !turn_stops.is_empty(),
            echo: generation.echo,
            top_logprobs: generation.top_logprobs,
            skip_special_tokens: generation.skip_special_tokens,
            lists_bytes: matches!(generation.input, Input::Chat(_)) && !generation.streamed,
        }
    }

    /// Takes the input out of `generation` and tokenises it.
    async fn take_prompts(&self, generation: &mut Generation, memory: &Arc<Reservation>) -> Result<Vec<PromptInfo>> {
        let input = std::mem::take(&mut generation.input);
        let finish = |field: &'static str, tail: &Tail| -> Result<PromptInfo> {
            let (implicit, kept) = (tail.count == 0, tail.count.min(generation.truncate_prompt.unwrap_or(usize::MAX)));
            self.check_length(field, kept, generation.max_tokens > 0 && !generation.slide)?;
            let ids = if implicit { [self.start_token(field)?].into() } else { tail.last(kept, memory)? };
            Ok(PromptInfo { ids, implicit })
        };
        let mut tail = Tail::new(self.context());
        match input {
            Input::Prompts(field, prompts) => {
                memory.grow(prompts.len() * size_of::<PromptInfo>())?;
                let mut finished = Vec::with_capacity(prompts.len());
                for prompt in prompts {
                    self.read_prompt(&mut tail, field, prompt, memory).await?;
                    finished.push(finish(field, &tail)?);
                }
                Ok(finished)
            }
            Input::Chat(messages) => {
                let room = Generation::prompt_room(self.context(), generation.max_tokens);
                self.fit_chat(messages, room, &mut tail, memory).await?;
                Ok(vec![finish("messages", &tail)?])
            }
        }
    }

    fn fan_out(&self, generation: Generation, prompts: &[PromptInfo], style: &Style, constrained: bool) -> Request {
        let Generation { choices, max_tokens, mut sampling, slide, .. } = generation;
        if !generation.ignore_eos {
            sampling.stop_tokens.extend(&self.tokenizer.end_tokens);
        }
        let logprobs =
            style.top_logprobs.map(|top| LogprobParams { top: top.min(self.tokenizer.vocabulary.len()), set: None });
        let scores_prompt = style.echo && logprobs.is_some();
        let task = |prompt: &PromptInfo, choice: usize| Task {
            prompt: Arc::clone(&prompt.ids),
            score_from: if scores_prompt { 1 } else { prompt.ids.len() },
            max_tokens: if slide { max_tokens } else { max_tokens.min(self.context() - prompt.ids.len()) },
            choice,
        };
        let incremental = generation.streamed || constrained || !style.stops.is_empty();
        Request {
            tasks: prompts.iter().flat_map(|prompt| (0..choices).map(|choice| task(prompt, choice))).collect(),
            operation: Operation::Decode(DecodeParams { sampling, logprobs, slide, constrained, incremental }),
        }
    }
}
