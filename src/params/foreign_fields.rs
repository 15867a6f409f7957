//! Other programs' fields that this server does not implement. The names are those of transformers 5.27, OpenAI's SDK
//! 3.76, vLLM 0.36, TGI as huggingface_hub 2.8 types it, the llama.cpp in llama-cpp-python 0.3.38, and SillyTavern 1.19.

use super::field::{Field, NEGATIVE, refused};
use super::route::Route::{Responses, Tokenize};

pub const RESEND: &str =
    "this server stores nothing, so send the whole conversation in `input`, with each earlier `output`";
const CONSTRAIN: &str = "`response_format` takes a JSON schema, a regular expression or a list";

/// The fields of transformers' `GenerationConfig` that would change a reply, so a model's files may not set them either.
pub const GENERATION_CONFIG: &[Field] = &[
    refused("assistant_ensemble_weight", &[]),
    refused("dola_layers", &[]),
    refused("exponential_decay_length_penalty", &[]),
    refused("forced_bos_token_id", &[]),
    refused("forced_eos_token_id", &[]),
    refused("max_time", &[]),
    refused("top_h", &[]),
    refused("watermarking_config", &[]),
    refused("constraints", &[]),
    refused("force_words_ids", &[]),
    refused("sequence_bias", &[]).instead("`logit_bias` biases single tokens"),
    refused(
        "cache_implementation",
        &["\"dynamic\"", "\"static\"", "\"offloaded\"", "\"offloaded_static\"", "\"paged\"", "\"hybrid\""],
    ),
    refused("diversity_penalty", &["0"]),
    refused("encoder_no_repeat_ngram_size", &["0"]),
    refused("epsilon_cutoff", &["0"]),
    refused("eta_cutoff", &["0"]),
    refused("encoder_repetition_penalty", &["1"]),
    refused("guidance_scale", &["1"]),
    refused("num_beam_groups", &["1"]),
    refused("renormalize_logits", &["false"]),
];

pub const REFUSED: &[Field] = &[
    // The inputs and outputs of transformers' `generate` and its pipeline.
    refused("attention_mask", &[]),
    refused("input_ids", &[]).or(&["prompt_token_ids"]).instead("in completions, `prompt` takes token ids"),
    refused("position_ids", &[]),
    refused("token_type_ids", &[]),
    refused("handle_long_generation", &[]),
    refused("stop_sequence", &[]).instead("use `stop`"),
    refused("output_attentions", &["false"]),
    refused("output_hidden_states", &["false"]),
    refused("output_logits", &["false"]),
    refused("output_scores", &["false"]),
    refused("return_tensors", &["false"]),
    refused("padding", &["false"]),
    // OpenAI
    refused("audio", &[]),
    refused("context_management", &[]),
    refused("image", &[]),
    refused("moderation", &[]),
    refused("suffix", &[]),
    refused("web_search_options", &[]),
    refused("function_call", &["\"none\"", "\"auto\""]).instead("`tools` and `tool_choice` force a call"),
    refused("modalities", &["[\"text\"]"]),
    refused("previous_response_id", &[]).instead(RESEND),
    refused("conversation", &[]).instead(RESEND),
    refused("previous_input_messages", &[]).instead(RESEND),
    refused("prompt", &[]).instead(RESEND).on(&[Responses]),
    refused("background", &["false"]).instead(RESEND),
    // vLLM
    refused("chat_template", &[]).instead("`--chat-template` sets it for the server"),
    refused("chat_template_kwargs", &[]),
    refused("documents", &[]),
    refused("ec_transfer_params", &[]),
    refused("kv_transfer_params", &[]),
    refused("logits_processors", &[]),
    refused("logprob_token_ids", &[]),
    refused("prompt_embeds", &[]),
    refused("repetition_detection", &[]),
    refused("structural_tag", &[]),
    refused("vllm_xargs", &[]),
    refused("guided_whitespace_pattern", &[]),
    refused("guided_grammar", &[]).or(&["grammar_string"]).instead(CONSTRAIN),
    refused("prompt_logprobs", &[]).instead("use `echo` and `logprobs` in completions"),
    refused("enable_response_messages", &["false"]),
    refused("return_prompt_text", &["false"]),
    refused("return_token_ids", &["false"]),
    refused("return_token_offsets", &["false"]),
    refused("return_weight_versions", &["false"]),
    refused("watermark", &["false"]).or(&["watermarking"]),
    refused("return_token_strs", &["false"]).or(&["with_pieces"]).instead("send the text as `inputs`").on(&[Tokenize]),
    refused("embed_dtype", &["\"float32\""]),
    refused("endianness", &["\"native\"", "\"little\""]),
    refused("truncation_side", &["\"left\""]),
    // TGI and its sibling for embeddings
    refused("prompt_name", &[]),
    // llama.cpp
    refused("json_schema", &[]).instead(CONSTRAIN),
    refused("lora", &[]).instead("name the adapter in `model`"),
    refused("response_fields", &[]),
    refused("input_extra", &[]),
    refused("input_prefix", &[]),
    refused("input_suffix", &[]),
    refused("dry_multiplier", &["0"]),
    refused("dynatemp_range", &["0"]),
    refused("mirostat", &["0"]).or(&["mirostat_mode"]),
    refused("n_discard", &["0"]),
    refused("n_indent", &["0"]),
    refused("n_keep", &["0"]),
    refused("xtc_probability", &["0"]),
    refused("min_keep", &["0", "1"]),
    refused("t_max_predict_ms", &["0", NEGATIVE]),
    refused("top_n_sigma", &["0", NEGATIVE]).or(&["nsigma"]),
    refused("adaptive_target", &[NEGATIVE]),
    refused("embd_normalize", &[NEGATIVE]),
    refused("tfs", &["1"]).or(&["tfs_z"]),
    refused("grammar_lazy", &["false"]),
    refused("post_sampling_probs", &["false"]),
    refused("return_tokens", &["false"]),
    refused("parse_special", &["true"]),
    // Ollama
    refused("options", &[]).instead("put each setting beside the prompt"),
    // SillyTavern, for the servers that it speaks to
    refused("banned_strings", &[]).instead("`bad_words` bans a text's usual tokens"),
    refused("custom_token_bans", &[]).or(&["banned_tokens"]).instead("use `suppress_tokens`"),
    refused("ban_eos_token", &["false"]).instead("use `min_tokens` or `ignore_eos`"),
    refused("dynamic_temperature", &["false"]),
    refused("dynatemp_mode", &["0"]),
    refused("dynatemp_min", &["0"]),
    refused("dynatemp_max", &["0"]),
    refused("repetition_decay", &["0"]),
    refused("skew", &["0"]),
    refused("smoothing_factor", &["0"]),
    refused("top_a", &["0"]),
    refused("rep_pen_slope", &["0", "1"]),
    refused("trim_stop", &["true"]).instead("use `include_stop_str_in_output`"),
];

/// The fields that change no answer, by the reason.
#[rustfmt::skip]
pub const HARMLESS: &[(&str, &[&str])] = &[
    (
        "They only label or route a request",
        &[
            "_commit_hash", "_from_model_config", "access_programs", "allow_fallbacks", "api_server", "api_type",
            "id_slot", "metadata", "mode", "models", "priority", "prompt_cache_key", "prompt_cache_options",
            "prompt_cache_retention", "provider", "quantizations", "request_id", "safety_identifier", "service_tier",
            "session_id", "storage_routing", "store", "transformers_version", "user",
        ],
    ),
    (
        "They change only how another program computes, paces or times a reply",
        &[
            "assistant_confidence_threshold", "assistant_early_exit", "assistant_lookbehind", "backend_sampling",
            "cache_config", "cache_prompt", "compile_config", "continuous_batching_config", "disable_compile",
            "guided_decoding_backend", "is_assistant", "low_memory", "max_cache_len", "max_matching_ngram_size",
            "max_tokens_second", "n_cache_reuse", "num_assistant_tokens", "num_assistant_tokens_schedule",
            "pad_token_id", "prediction", "prefill_chunk_size", "prompt_lookup_num_tokens", "remove_invalid_values",
            "return_all_scores", "return_dict_in_generate", "return_progress", "spaces_between_special_tokens",
            "speculation_type", "speculative.n_max", "speculative.n_min", "speculative.p_min", "speculative.type",
            "speculative_ngram", "sse_ping_interval", "stream_interval", "t_max_prompt_ms", "target_lookbehind",
            "timings_per_token", "use_cache", "use_mtp", "verbose",
        ],
    ),
    (
        "They tune something that is refused unless it is off",
        &[
            "adaptive_decay", "background_options", "dry_allowed_length", "dry_base", "dry_penalty_last_n",
            "dry_sequence_breakers", "dynatemp_exponent", "dynatemp_high", "dynatemp_low", "grammar_retain_state",
            "grammar_triggers", "grammar_type", "mirostat_eta", "mirostat_tau", "negative_prompt", "preserved_tokens",
            "smoothing_curve", "xtc_threshold",
        ],
    ),
    (
        "They offer tools, which a model need not call",
        &[
            "functions", "max_tool_calls", "parallel_tool_calls", "tool_prompt", "tools",
        ],
    ),
    (
        "They are for models that reason, see, or have experts or an encoder",
        &[
            "decoder_start_token_id", "include_reasoning", "media_io_kwargs", "mm_payload", "mm_processor_kwargs",
            "reasoning", "reasoning_budget_tokens", "reasoning_control", "reasoning_effort", "reasoning_format",
            "return_mm_kwargs", "routed_experts_prompt_start", "thinking_budget_tokens", "thinking_token_budget",
            "verbosity",
        ],
    ),
];
