//! Decides every setting of a generation: from the request, then the server's and the model's defaults, then the protocol's.

use text::Tokenizer;

use super::defaults::Inherited;
use super::overrides::{ContextOverflow, Overrides, PromptOverflow};
use super::problem::{Problem, check_range, refuse};
use super::protocol::ProtocolDefaults;
use super::sampler_order::Stage;
use crate::engine::EarlyStopping;
use crate::sampling::{Bans, Sampling};

/// The most tokens in a reply whose context slides.
const MAX_SLIDING_TOKENS: usize = 16_384;

/// What a request's settings are resolved for.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub inherited: &'a Inherited,
    pub protocol: ProtocolDefaults,
    pub tokenizer: &'a Tokenizer,
    pub is_constrained: bool,
    /// Whether the prompt comes from a chat template that writes its own special tokens.
    pub is_templated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Decoding {
    Greedy,
    Sampled,
    Beams { width: usize, length_penalty: f32, early_stopping: EarlyStopping },
}

/// Which of the tokens that its tokenizer adds are put around a text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpecialTokens {
    None,
    /// Those before it, unless it starts with them. A closing token would end a text that is to be continued.
    Leading,
    All,
}

impl SpecialTokens {
    /// `stated` is `add_special_tokens`.
    pub fn stated_or(stated: Option<bool>, default: Self) -> Self {
        stated.map_or(default, |adds| if adds { Self::All } else { Self::None })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Length {
    Reply(usize),
    /// The prompt and the reply together. A truncated prompt leaves room for the protocol's usual reply.
    Total {
        tokens: usize,
        usual_reply: usize,
    },
}

/// A generation's settings, all decided and checked.
#[derive(Debug)]
pub struct Params {
    pub decoding: Decoding,
    pub choices: usize,
    /// How many replies to each prompt are generated, of which the likeliest `choices` are returned.
    pub candidates: usize,
    /// What the worker needs, apart from `bad_words` and `allowed_tokens`, which the service turns into its bans.
    pub sampling: Sampling,
    pub bad_words: Vec<String>,
    /// If it is empty, all are allowed.
    pub allowed_tokens: Vec<u32>,
    length: Length,
    /// Whether any `max_length` is a default, and not the request's.
    inherits_length: bool,
    pub stops: Vec<String>,
    pub keeps_stop: bool,
    /// How many tokens come before one that may complete a stop string.
    pub min_tokens: usize,
    pub ignores_eos: bool,
    pub is_constrained: bool,
    /// The token that stands in for an empty prompt, if the model has one.
    pub start_token: Option<u32>,
    pub special_tokens: SpecialTokens,
    pub skips_special_tokens: bool,
    /// The most tokens to keep of a prompt, where -1 means as many as fit. `None` refuses one that is too long.
    pub truncation: Option<i128>,
    /// The part of the context that a truncated prompt and its reply may take.
    usable_context: usize,
    pub reads_window: bool,
    pub heals: bool,
    pub slides: bool,
}

pub fn resolve(mut request: Overrides, occasion: Occasion) -> Result<Params, Problem> {
    let Occasion { inherited, protocol, tokenizer, is_constrained, is_templated } = occasion;
    let best_of = request.take_best_of()?;
    let own = request.checked(tokenizer.vocabulary.len())?;
    let (own_min_tokens, asks_to_sample) = (own.min_tokens, own.asks_to_sample() || inherited.asks_to_sample);
    let has_stray_length_penalty = own.num_beams.is_none() && own.length_penalty.is_some_and(|penalty| penalty != 1.0);
    let mut below = inherited.overrides.clone();
    // Some defaults suit only free text: a score has one answer, a grammar decides where a reply ends, and a model's
    // template writes its own special tokens.
    below.n = inherited.choices(protocol).filter(|_| own.max_tokens != Some(0));
    below.add_special_tokens = below.add_special_tokens.filter(|_| !is_templated);
    // Candidates are drawn one by one, whichever way the layer below decodes.
    below.num_beams = below.num_beams.filter(|_| best_of.is_none());
    if is_constrained {
        check_constrainable(&own)?;
        (below.min_tokens, below.min_new_tokens, below.min_length) = (None, None, None);
        (below.ignore_eos, below.token_healing, below.no_repeat_ngram_size) = (None, None, None);
        below.include_stop_str_in_output = below.include_stop_str_in_output.filter(|_| below.stop.is_none());
        below.stop = None;
    }
    let inherits_length = own.max_length.is_none();
    let mut all = own.over(below);
    all.check_together()?;
    let decoding = match all.beams() {
        width @ 2.. => Decoding::Beams {
            width,
            length_penalty: all.length_penalty.unwrap_or(1.0),
            early_stopping: all.early_stopping.unwrap_or(EarlyStopping::WhenUnlikely),
        },
        _ if has_stray_length_penalty => {
            return refuse("length_penalty", "ranks the results of a beam search, so it needs `num_beams`");
        }
        _ if all.temperature == Some(0.0) || !all.do_sample.unwrap_or(protocol.samples || asks_to_sample) => {
            Decoding::Greedy
        }
        _ => Decoding::Sampled,
    };
    let slides = all.context_overflow == Some(ContextOverflow::Slide);
    if slides && all.beams() > 1 {
        return refuse("context_overflow", "a beam search cannot slide");
    }
    let usable_context = all.truncation_length.filter(|&length| length > 0);
    let usual_tokens = if is_templated { SpecialTokens::None } else { SpecialTokens::Leading };
    Ok(Params {
        decoding,
        choices: all.choices(),
        candidates: all.choices().max(best_of.unwrap_or(1)),
        length: length(&all, protocol, own_min_tokens.unwrap_or(0), slides)?,
        inherits_length,
        sampling: sampling(&mut all, decoding, occasion)?,
        bad_words: all.bad_words.unwrap_or_default(),
        allowed_tokens: all.allowed_token_ids.unwrap_or_default(),
        stops: all.stop.unwrap_or_default(),
        keeps_stop: all.include_stop_str_in_output == Some(true),
        min_tokens: all.min_tokens.unwrap_or(0),
        ignores_eos: all.ignore_eos == Some(true),
        is_constrained,
        start_token: all.bos_token_id.or(tokenizer.start_token),
        special_tokens: SpecialTokens::stated_or(all.add_special_tokens, usual_tokens),
        skips_special_tokens: all.skip_special_tokens == Some(true),
        truncation: all.truncate_prompt_tokens.or(usable_context.map(|_| -1)),
        usable_context: usable_context.unwrap_or(usize::MAX),
        reads_window: all.prompt_overflow == Some(PromptOverflow::Window),
        heals: all.token_healing == Some(true),
        slides,
    })
}

fn check_constrainable(own: &Overrides) -> Result<(), Problem> {
    match (own.ignore_eos, own.token_healing) {
        (Some(true), _) => refuse("ignore_eos", "constrained output must be allowed to end"),
        (_, Some(true)) => refuse("token_healing", "cannot be used with constrained output"),
        _ => Ok(()),
    }
}

fn length(all: &Overrides, protocol: ProtocolDefaults, min_tokens: usize, slides: bool) -> Result<Length, Problem> {
    let as_many_as_fit = if slides { MAX_SLIDING_TOKENS } else { u32::MAX as usize };
    let reply = |tokens| ("max_tokens", tokens, Length::Reply(tokens));
    let (field, most, length) = match (all.max_tokens, all.max_length) {
        (Some(-1), _) => reply(as_many_as_fit),
        (Some(tokens), _) => reply(count(tokens)),
        (None, Some(tokens)) => ("max_length", tokens, Length::Total { tokens, usual_reply: protocol.max_tokens }),
        (None, None) => reply(protocol.max_tokens),
    };
    check_range("min_tokens", min_tokens, 0, most)?;
    check_range(field, most, 0, as_many_as_fit).map(|()| length)
}

fn count(integer: i128) -> usize {
    integer.clamp(0, u32::MAX.into()) as usize
}

/// Moves the lists of tokens out of `all`.
fn sampling(all: &mut Overrides, decoding: Decoding, occasion: Occasion) -> Result<Sampling, Problem> {
    let (off, Occasion { protocol, tokenizer, .. }) = (Sampling::default(), occasion);
    let ends = all.eos_token_id.as_ref().unwrap_or(&tokenizer.end_tokens);
    let mut stop_tokens = all.stop_token_ids.take().unwrap_or_default();
    stop_tokens.extend(if all.ignore_eos == Some(true) { &[][..] } else { ends });
    stop_tokens.extend(if occasion.is_constrained { tokenizer.closing_tokens() } else { &[] });
    stop_tokens.sort_unstable();
    stop_tokens.dedup();
    let mut phrases = all.bad_words_ids.take().unwrap_or_default();
    // As in transformers, an end token alone is no bad word.
    phrases.retain(|phrase| !matches!(phrase[..], [only] if ends.contains(&only)));
    let [always, at_start] =
        [&mut all.suppress_tokens, &mut all.begin_suppress_tokens].map(|ids| ids.take().unwrap_or_default());
    let min_tokens = all.min_tokens.or(all.min_new_tokens);
    let mut sampling = Sampling {
        temperature: if decoding == Decoding::Sampled { all.temperature.unwrap_or(protocol.temperature) } else { 0.0 },
        temperature_last: all.temperature_last == Some(true),
        top_k: all.top_k.map_or(protocol.top_k, count),
        top_p: all.top_p.unwrap_or(off.top_p),
        min_p: all.min_p.unwrap_or(off.min_p),
        typical_p: all.typical_p.unwrap_or(off.typical_p),
        repetition_penalty: all.repetition_penalty.unwrap_or(off.repetition_penalty),
        repetition_range: all.repetition_penalty_range.filter(|&range| range > 0).map_or(off.repetition_range, count),
        presence_penalty: all.presence_penalty.unwrap_or(off.presence_penalty),
        frequency_penalty: all.frequency_penalty.unwrap_or(off.frequency_penalty),
        no_repeat_ngram_size: all.no_repeat_ngram_size.unwrap_or(0),
        logit_bias: all.logit_bias.take().unwrap_or_default(),
        stop_tokens,
        min_tokens: min_tokens.unwrap_or(0),
        min_length: all.min_length.filter(|_| min_tokens.is_none()).unwrap_or(0),
        seed: all.seed.filter(|&seed| seed != -1).map_or_else(rand::random, |seed| seed as u64),
        bans: Bans { always, at_start, phrases, allowed: Vec::new() },
    };
    if let Some(order) = all.samplers.as_ref().filter(|_| decoding == Decoding::Sampled) {
        let Some(is_last) = order.puts_temperature_last(sampling.temperature_last, |stage| is_on(&sampling, stage))
        else {
            let ours = "penalties, top-k, top-p, min-p, typical-p, with the temperature before or after the last three";
            return refuse("samplers", format!("those that are on must be in this order: {ours}"));
        };
        sampling.temperature_last = is_last;
    }
    Ok(sampling)
}

fn is_on(sampling: &Sampling, stage: Stage) -> bool {
    match stage {
        Stage::Penalties => {
            [sampling.repetition_penalty - 1.0, sampling.presence_penalty, sampling.frequency_penalty] != [0.0; 3]
        }
        Stage::Temperature => sampling.temperature != 1.0,
        Stage::TopK => sampling.top_k > 0,
        Stage::TopP => sampling.top_p < 1.0,
        Stage::MinP => sampling.min_p > 0.0,
        Stage::Typical => sampling.typical_p < 1.0,
    }
}

impl Params {
    pub fn beams(&self) -> usize {
        if let Decoding::Beams { width, .. } = self.decoding { width } else { 1 }
    }

    pub fn generates(&self) -> bool {
        self.length != Length::Reply(0)
    }

    /// Whether its replies come from a beam search.
    pub fn searches(&self) -> bool {
        self.beams() > 1 && self.generates()
    }

    /// The length that a prompt is truncated to when it must fit. The reply gets at most half the context, because
    /// front ends ask for thousands of tokens by default and would otherwise lose all their history.
    pub fn prompt_room(&self, context: usize) -> usize {
        let context = self.usable_context.clamp(2, context);
        let (length, reply) = match self.length {
            Length::Reply(tokens) => (context, tokens),
            Length::Total { tokens, usual_reply } => (tokens.clamp(2, context), usual_reply),
        };
        length - reply.min(length / 2)
    }

    /// The length up to which a conversation keeps all its turns. Its own `max_length` asks for no room to reply in.
    pub fn whole_chat_room(&self, context: usize) -> usize {
        if let (Length::Total { tokens, .. }, false) = (self.length, self.inherits_length) {
            tokens.clamp(2, context) - 1
        } else {
            self.prompt_room(context)
        }
    }

    /// The most tokens in the reply to a prompt of this length.
    pub fn reply_room(&self, prompt: usize, context: usize) -> Result<usize, Problem> {
        let wanted = match self.length {
            Length::Total { tokens, .. } if tokens <= prompt && self.inherits_length => {
                let reason =
                    format!("this model's default `max_length` is {tokens}, and the prompt alone has {prompt} tokens");
                return refuse("max_tokens", format!("is needed, since {reason}"));
            }
            Length::Total { tokens, .. } if tokens <= prompt => {
                return refuse(
                    "max_length",
                    format!("is {tokens}, but the prompt alone has {prompt} tokens; set `max_tokens` instead"),
                );
            }
            Length::Total { tokens, .. } => tokens - prompt,
            Length::Reply(tokens) => tokens,
        };
        Ok(if self.slides { wanted } else { wanted.min(context - prompt) })
    }
}
