"""Each route's fields, which docs/fields.md describes. src/params/reference.rs writes this file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict


class Options(TypedDict, total=False):
    cache_salt: str | None
    echo: bool | None
    return_full_text: bool | None
    continue_final_message: bool | None
    add_generation_prompt: bool | None
    response_format: Mapping[Any, Any] | type[Any] | None
    structured_outputs: Mapping[Any, Any] | None
    guided_json: Mapping[Any, Any] | type[Any] | None
    guided_regex: str | None
    guided_choice: Sequence[Any] | None
    grammar: Mapping[Any, Any] | None
    max_output_tokens: int | None
    max_completion_tokens: int | None
    max_tokens: int | None
    max_new_tokens: int | None
    max_length: int | None
    min_tokens: int | None
    minimum_message_content_tokens: int | None
    min_new_tokens: int | None
    min_length: int | None
    n: int | None
    num_return_sequences: int | None
    n_cmpl: int | None
    temperature: float | None
    do_sample: bool | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    typical: float | None
    temperature_last: bool | None
    seed: int | None
    sampler_seed: int | None
    num_beams: int | None
    length_penalty: float | None
    early_stopping: Literal[False, True, "never"] | None
    repetition_penalty: float | None
    repeat_penalty: float | None
    rep_pen: float | None
    repetition_penalty_range: int | None
    rep_pen_range: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    no_repeat_ngram_size: int | None
    logit_bias: Mapping[Any, Any] | None
    bad_words: str | Iterable[str] | None
    bad_words_ids: Sequence[Any] | None
    suppress_tokens: int | Sequence[int] | None
    begin_suppress_tokens: int | Sequence[int] | None
    allowed_token_ids: int | Sequence[int] | None
    stop: str | Iterable[str] | None
    stop_sequences: str | Iterable[str] | None
    stopping_strings: str | Iterable[str] | None
    stop_strings: str | Iterable[str] | None
    include_stop_str_in_output: bool | None
    stop_token_ids: int | Sequence[int] | None
    eos_token_id: int | Sequence[int] | None
    bos_token_id: int | None
    ignore_eos: bool | None
    add_special_tokens: bool | None
    skip_special_tokens: bool | None
    truncate_prompt_tokens: int | None
    truncate: int | None
    prompt_overflow: Literal["error", "window"] | None
    token_healing: bool | None
    context_overflow: Literal["stop", "slide"] | None
    n_predict: int | None
    num_predict: int | None
    use_beam_search: bool | None
    best_of: int | None
    penalty_alpha: float | None
    repeat_last_n: int | None
    add_bos_token: bool | None
    truncation_length: int | None
    num_ctx: int | None
    samplers: Sequence[Any] | None
    sampler_priority: Sequence[Any] | None
    sampler_order: Sequence[Any] | None


class ScoringFields(TypedDict, total=False):
    cache_salt: str | None
    context: str | Iterable[Any] | None
    separator: str | None
    trim: bool | None
    add_bos: bool | None
    bow_correction: bool | None
    stride: int | None
    context_words: int | None
    layer: int | Sequence[int] | Literal["all"] | None
    entropy: bool | None
    variance: bool | None
    alternatives: int | None
    isolated: bool | None


class EmbeddingFields(TypedDict, total=False):
    cache_salt: str | None
    add_special_tokens: bool | None
    truncate_prompt_tokens: int | None
    truncation_side: Literal["left", "right"] | None
    layer: int | Sequence[int] | Literal["all"] | None
    pooling: Literal["mean", "last", "tokens", "words"] | None
    add_bos: bool | None
    stride: int | None
    normalize: bool | None
    dimensions: int | None


class ClassifyingFields(TypedDict, total=False):
    cache_salt: str | None
    add_special_tokens: bool | None
    truncate_prompt_tokens: int | None
    truncation_side: Literal["left", "right"] | None
    use_activation: bool | None
    activation: bool | None
    softmax: bool | None
