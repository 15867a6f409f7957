"""Decides a generation's settings as transformers' pipeline and `generate` do between them."""

from collections.abc import Mapping
from typing import Any

from ._errors import RequestError
from ._link import Link
from ._options import NAMES, check_names

Settings = dict[str, Any]
PIPELINE_DEFAULTS = {"max_new_tokens": 256, "do_sample": True, "temperature": 0.7}
GENERATE_TOP_K, GENERATE_NEW_TOKENS = 50, 20
# The fields of `GenerationConfig`. The server's table says which are honoured, harmless, or refused unless off.
GENERATION = {
    *("_from_model_config", "assistant_confidence_threshold", "assistant_early_exit", "assistant_ensemble_weight"),
    *("assistant_lookbehind", "bad_words_ids", "begin_suppress_tokens", "bos_token_id", "cache_config"),
    *("cache_implementation", "compile_config", "constraints", "continuous_batching_config", "decoder_start_token_id"),
    *("disable_compile", "diversity_penalty", "do_sample", "dola_layers", "early_stopping"),
    *("encoder_no_repeat_ngram_size", "encoder_repetition_penalty", "eos_token_id", "epsilon_cutoff", "eta_cutoff"),
    *("exponential_decay_length_penalty", "force_words_ids", "forced_bos_token_id", "forced_eos_token_id"),
    *("guidance_scale", "is_assistant", "length_penalty", "low_memory", "max_cache_len", "max_length"),
    *("max_matching_ngram_size", "max_new_tokens", "max_time", "min_length", "min_new_tokens", "min_p"),
    *("no_repeat_ngram_size", "num_assistant_tokens", "num_assistant_tokens_schedule", "num_beam_groups", "num_beams"),
    *("num_return_sequences", "output_attentions", "output_hidden_states", "output_logits", "output_scores"),
    *("pad_token_id", "penalty_alpha", "prefill_chunk_size", "prompt_lookup_num_tokens", "remove_invalid_values"),
    *("renormalize_logits", "repetition_penalty", "return_dict_in_generate", "sequence_bias", "speculation_type"),
    *("stop_strings", "suppress_tokens", "target_lookbehind", "temperature", "token_healing", "top_h", "top_k"),
    *("top_p", "transformers_version", "typical_p", "use_cache", "use_mtp", "watermarking_config"),
}
# The server takes these, but they would not do here what they do in transformers.
UNSUPPORTED = {"add_generation_prompt", "echo", "token_healing"}
KNOWN = (NAMES | GENERATION | {"generation_config"}) - UNSUPPORTED


def stated(constructor: Mapping[str, Any], call: Mapping[str, Any], info: Mapping[str, Any]) -> Settings:
    """The arguments, over a `generation_config`, the model's settings and the defaults. None turns a setting off."""
    if "generation_config" in call:
        constructor = {name: value for name, value in constructor.items() if name not in GENERATION and name in NAMES}
    given = {**constructor, **call}
    config = given.pop("generation_config", None)
    settings = {**info["generation_config"], **({} if config is None else config.to_diff_dict()), **given}
    if settings.get("max_tokens") is not None:
        settings["max_new_tokens"] = settings.pop("max_tokens")
    defaults = {**PIPELINE_DEFAULTS, "pad_token_id": info["pad_token_id"]}
    if "max_length" in settings:
        del defaults["max_new_tokens"]
    return defaults | settings


def check_known(arguments: Mapping[str, Any], also: set[str]) -> None:
    given = (name for name, value in arguments.items() if (value if name in UNSUPPORTED else value is not None))
    check_names(given, KNOWN | also)


def check_support(settings: Mapping[str, Any], link: Link) -> None:
    """Raises unless each setting is honoured, harmless or off."""
    for name in sorted(settings.keys() & GENERATION - (NAMES - UNSUPPORTED) - {"pad_token_id"}):
        try:
            check_known({name: settings[name]}, set())
            # Every route refuses the same fields, and this one does no work.
            link.ask("/detokenize", {"tokens": [], name: settings[name]})
        except (RequestError, TypeError) as error:
            raise TypeError(f"{error}; to run without it, pass {name}=None") from None


def server_options(settings: Mapping[str, Any], prefix_tokens: int, vocabulary: int) -> Settings:
    options = {name: value for name, value in settings.items() if name in NAMES - UNSUPPORTED and value is not None}
    options |= {"do_sample": bool(settings["do_sample"]), "top_k": settings.get("top_k", GENERATE_TOP_K) or 0}
    beams, choices = options.setdefault("num_beams", 1), options.get("num_return_sequences", 1)
    if beams > 1 and options["do_sample"]:
        raise ValueError("sampling within a beam search is not supported; pass do_sample=False for a plain search")
    if choices > 1 and beams == 1 and not options["do_sample"]:
        raise ValueError("a greedy run has one result, so `num_return_sequences` needs do_sample=True or `num_beams`")
    if options.get("max_new_tokens", 1) < 1:
        raise ValueError(f"`max_new_tokens` must be above 0, but is {options['max_new_tokens']}")
    for total, new in (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens")):
        if total in options and new not in settings:
            options[total] += prefix_tokens
    if "max_length" not in options:
        options.setdefault("max_new_tokens", GENERATE_NEW_TOKENS)
    if "eos_token_id" in settings:
        # An id that no token has, such as -1, is the usual way to go on past the end.
        options["eos_token_id"] = [each for each in id_list(settings["eos_token_id"]) if 0 <= each < vocabulary]
    return options


def id_list(ids: Any) -> list[int]:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)
