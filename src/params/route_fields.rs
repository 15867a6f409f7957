//! The honoured fields that are not settings of a generation. Each route's own parser reads them.

use super::field::Kind::{self, Integer, Json, Named, Number, OneOf, Switch, Text, TokenIds};
use super::field::{Field, UNLIMITED, honoured};
use super::overrides::{COUNT, WHOLE};
use super::route::Route::{self, *};

/// The most alternatives for one position, except in completions and scoring. It is OpenAI's limit.
pub const MAX_TOP_LOGPROBS: usize = 20;

const ALTERNATIVES: Kind = Integer(0.0, MAX_TOP_LOGPROBS as f64);
pub(super) const POSITIVE: Kind = Integer(1.0, UNLIMITED);
pub(super) const LAYERS: Kind =
    Json(r#"{"oneOf": [{"type": "integer"}, {"type": "array", "items": {"type": "integer"}}, {"const": "all"}]}"#);
const OBJECT: Kind = Json(r#"{"type": "object"}"#);
const REQUESTS: &[Route] = Route::ALL.split_last().expect("the settings are last").1;
const OPENAI: &[Route] = &[Completions, Chat, Responses];
const CONSTRAINED: &[Route] = &[Completions, Chat, Responses, HfGeneration, HfConversation];
const HF_OUTER: &[Route] = &[HfBody, HfFeatures];

#[rustfmt::skip]
pub const ROUTE_FIELDS: &[Field] = &[
    honoured("model", Text, "A name that `/v1/models` lists. Left out, it means the first.")
        .or(&["adapter_id", "model"]).on(REQUESTS),
    honoured("cache_salt", Text, "Only requests with the same salt and API key share cached prefixes.").on(REQUESTS),

    honoured("prompt", Named("Prompts"), "A text, a list of token ids, or a list of either. An empty one starts a new document.")
        .on(&[Completions]),
    honoured("echo", Switch, "Put the prompt, and any log-probabilities of it, before the reply.")
        .or(&["return_full_text"]).on(&[Completions]),
    honoured("logprobs", Integer(-1.0, UNLIMITED),
        "Report each token's log-probability, with this many of the likeliest alternatives. -1 gives the whole vocabulary.")
        .on(&[Completions]),
    honoured("n_probs", COUNT, "As `logprobs`, but 0 reports nothing.").off_at(&["0"]).on(&[Completions]).borrowed(),

    honoured("messages", Named("Messages"), "The conversation so far.").on(&[Chat]).required(),
    honoured("continue_final_message", Switch, "Go on with the last message, in place of answering it.").on(&[Chat]),
    honoured("add_generation_prompt", Switch, "False leaves out the opening of the assistant's turn.")
        .off_at(&["true"]).on(&[Chat]),
    honoured("logprobs", Switch, "Report each token's log-probability.").on(&[Chat]),
    honoured("top_logprobs", ALTERNATIVES, "Report this many of the likeliest alternatives too. In chat it needs `logprobs`.")
        .off_at(&["0"]).on(&[Chat, Responses]),

    honoured("input", Named("InputItems"), "The user's text, or a list of messages. An earlier `output` may be among them.")
        .on(&[Responses]).required(),
    honoured("instructions", Text, "A system message.").on(&[Responses]),
    honoured("text", Named("TextConfig"), "Its `format` is a constraint, in any form that `response_format` takes.")
        .on(&[Responses]),
    honoured("truncation", OneOf(&["\"disabled\"", "\"auto\""]), "`auto` drops the oldest turns, as chat does.")
        .off_at(&["\"disabled\""]).on(&[Responses]),
    honoured("include", Json(r#"{"type": "array", "items": {"type": "string"}}"#),
        "`message.output_text.logprobs` reports log-probabilities.").on(&[Responses]),
    honoured("metadata", Json(r#"{"type": "object", "additionalProperties": {"type": "string"}}"#), "Returned as it is.")
        .on(&[Responses]),

    honoured("tools", Json(r#"{"type": "array", "items": {"type": "object"}}"#),
        "The functions that `tool_choice` can force a call of. The prompt does not describe them.").on(&[Chat, Responses]),
    honoured("tool_choice", Json(r#"{"anyOf": [{"enum": ["none", "auto", "required"]}, {"type": "object"}]}"#),
        "`required`, or one function, makes the reply a call whose arguments fit its schema. With `auto` it is text.")
        .off_at(&["\"none\"", "\"auto\""]).on(&[Chat, Responses]),

    honoured("stream", Switch, "Send server-sent events. The headers come when the request leaves the queue.")
        .on(&[Completions, Chat, Responses, HfBody]),
    honoured("stream_options", Named("StreamOptions"),
        "`include_usage` adds a last chunk, and `continuous_usage_stats` puts usage in every chunk.").on(OPENAI),
    honoured("return_tokens_as_token_ids", Switch, "Show tokens in log-probabilities as `token_id:N`.").on(OPENAI),

    honoured("response_format", Named("ResponseFormat"), "A JSON schema, a regular expression or a list that the reply must match.")
        .on(CONSTRAINED),
    honoured("structured_outputs", Named("StructuredOutputs"), "vLLM's form of `response_format`.").on(CONSTRAINED),
    honoured("guided_json", OBJECT, "The reply must be JSON that fits this schema.").on(CONSTRAINED),
    honoured("guided_regex", Text, "The reply must match this regular expression.").on(CONSTRAINED),
    honoured("guided_choice", Json(r#"{"type": "array", "items": {"type": "string"}}"#), "The reply must be one of these.")
        .on(CONSTRAINED),
    honoured("grammar", Named("ResponseFormat"), "TGI's form of `response_format`. A grammar in GBNF is refused.")
        .on(&[Completions, HfGeneration, HfConversation]).borrowed(),

    honoured("prompt", Text, "The text up to the cursor, of any length.").or(&["input", "text"]).on(&[Suggestions]).required(),
    honoured("n", Integer(1.0, 10.0), "How many suggestions. Default 3.").on(&[Suggestions]),
    honoured("words", Integer(1.0, 8.0), "How many words each has, unless its line or the text ends sooner. Default 1.")
        .on(&[Suggestions]),
    honoured("token_healing", Switch, "Complete a word that is partly typed. Default true.").on(&[Suggestions]),

    honoured("input", Named("Prompts"), "A text, a list of token ids, or a list of either.").on(&[Embeddings, Classify]).required(),
    honoured("add_special_tokens", Switch, "Put the tokens around each text that its tokenizer adds. Default true.")
        .off_at(&[]).on(&[Embeddings, Classify]),
    honoured("truncate_prompt_tokens", Integer(-1.0, UNLIMITED), "Keep this many tokens of each. -1 keeps as many as fit.")
        .on(&[Embeddings, Classify]),
    honoured("truncation_side", OneOf(&["\"left\"", "\"right\""]),
        "The side that `truncate_prompt_tokens` cuts, so `right` keeps a text's start. Default `left`.")
        .off_at(&["\"left\""]).on(&[Embeddings, Classify]),
    honoured("layer", LAYERS,
        "An index into transformers' `hidden_states`. 0 is the embeddings. Default -1, which has the final norm.")
        .on(&[Embeddings]),
    honoured("pooling", OneOf(&["\"mean\"", "\"last\"", "\"tokens\"", "\"words\""]),
        "`tokens` and `words` give a vector for each, in a text of any length. Default `mean`.")
        .off_at(&["\"mean\""]).on(&[Embeddings]),
    honoured("add_bos", Switch, "Read the document-start token first. It has no vector and is in no mean.").off_at(&[]).on(&[Embeddings]),
    honoured("stride", POSITIVE, "With `tokens` or `words`, how far each window of a long text moves. Default half the context.")
        .on(&[Embeddings]),
    honoured("first_vector", COUNT, "With `tokens` or `words`, leave out this many of each text's first vectors.").on(&[Embeddings]),
    honoured("max_vectors", POSITIVE, "With `tokens` or `words`, give at most this many vectors of each text.").on(&[Embeddings]),
    honoured("encoding_format", OneOf(&["\"float\"", "\"base64\""]), "`base64` makes each vector a string, of little-endian f32.")
        .off_at(&["\"float\""]).on(&[Embeddings]),
    honoured("normalize", Switch, "Scale each vector to length 1.").on(&[Embeddings, HfFeatures]),
    honoured("dimensions", COUNT, "If given, it must be the model's width.").on(&[Embeddings, HfFeatures]),
    honoured("use_activation", Switch, "False gives the raw logits, which is how a reward model is read. Default true.")
        .or(&["activation", "softmax"]).on(&[Classify]),

    honoured("prompt", Text, "A text of any length.").or(&["content"]).on(&[Tokenize]),
    honoured("messages", Named("Messages"), "In place of `prompt`, a whole conversation, as its template writes it.").on(&[Tokenize]),
    honoured("continue_final_message", Switch, "As in chat.").on(&[Tokenize]),
    honoured("add_generation_prompt", Switch, "As in chat.").off_at(&["true"]).on(&[Tokenize]),
    honoured("inputs", Text, "In place of `prompt`, it asks for TGI's reply: each token's id, text and offsets.").on(&[Tokenize]),
    honoured("add_special_tokens", Switch, "Put the tokens around it that its tokenizer adds. Default false, or true with `inputs`.")
        .or(&["add_special"]).off_at(&[]).on(&[Tokenize]),
    honoured("tokens", TokenIds, "The ids to decode.").on(&[Detokenize]).required(),
    honoured("skip_special_tokens", Switch, "Leave special tokens out of the text.").on(&[Detokenize]),

    honoured("prefix", Text, "The prompt. An empty one starts a new document.").on(&[Gpt2Simple]),
    honoured("prompt", Text, "Used if `prefix` is empty.").on(&[Gpt2Simple]),
    honoured("length", COUNT, "Tokens to generate. Default 1023, or as many as fit.").on(&[Gpt2Simple]),
    honoured("temperature", Number(0.0, 100.0), "Default 0.7.").on(&[Gpt2Simple]),
    honoured("top_k", Integer(-1.0, UNLIMITED), "0 is off.").on(&[Gpt2Simple]),
    honoured("top_p", Number(0.0, 1.0), "0 is off. Above 0 it replaces `top_k`.").on(&[Gpt2Simple]),
    honoured("truncate", Text, "End each text before this string.").on(&[Gpt2Simple]),
    honoured("include_prefix", Switch, "Begin each text with the prompt. Default true.").on(&[Gpt2Simple]),
    honoured("nsamples", Integer(1.0, 128.0), "Above 1, `texts` lists them all.").off_at(&["1"]).on(&[Gpt2Simple]),
    honoured("seed", WHOLE, "The same seed gives the same text.").on(&[Gpt2Simple]),

    honoured("inputs", Named("Inputs"), "A text, a list of texts, or a conversation.").on(HF_OUTER).required(),
    honoured("parameters", Named("HuggingFaceParameters"), "Hugging Face's settings for the task.").on(&[HfBody, HfFeatures, Tokenize]),
    honoured("return_full_text", Switch, "Begin each text with its prompt. Default true, except at `/generate` and `/generate_stream`.")
        .on(&[HfGeneration]),
    honoured("details", Switch, "Report the tokens, their log-probabilities, the seed and why the reply ended.").on(&[HfGeneration]),
    honoured("decoder_input_details", Switch, "Report the prompt's tokens too. Not in a stream.").on(&[HfGeneration]),
    honoured("top_n_tokens", ALTERNATIVES, "Report this many of the likeliest tokens at each step.").off_at(&["0"]).on(&[HfGeneration]),
    honoured("max_time", Number(0.0, 86_400.0),
        "End the reply this many seconds after it starts, so its length is not repeatable. Not with beams or in a stream.")
        .on(&[HfGeneration, HfConversation]),
    honoured("top_k", POSITIVE, "Report only this many labels.").on(&[HfClassification]),
    honoured("function_to_apply", OneOf(&["\"softmax\"", "\"sigmoid\"", "\"none\""]), "In place of the model's own.")
        .on(&[HfClassification]),
    honoured("truncation", Switch, "Keep the start of a long text.").on(&[HfClassification]),
    honoured("max_length", POSITIVE, "The tokens that `truncation` keeps. Default the context.").on(&[HfClassification]),
    honoured("truncate", Switch, "Cut a text that is longer than the context.").or(&["truncation"]).on(&[HfFeatures]),
    honoured("truncation_direction", OneOf(&["\"right\"", "\"left\""]), "The end to cut. Default `right`.").on(&[HfFeatures]),
];
