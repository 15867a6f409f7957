"""Calls that work on token ids. The libraries that this package stands in for decode ids in their own ways."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ._batches import Ask, Batch
from ._inputs import Inputs
from ._link import Link
from ._rows import Detokenized, Tokenized, table_of


class Generated(NamedTuple):
    ids: list[int]
    """With the tokens that ended the reply."""
    finish_reason: str


def encode(ask: Ask, text: str, add_special_tokens: bool = False) -> list[int]:
    ids: list[int] = ask("/tokenize", {"prompt": text, "add_special_tokens": add_special_tokens})["tokens"]
    return ids


def decode(ask: Ask, ids: list[int], skip_special_tokens: bool = False) -> str:
    text: str = ask("/detokenize", {"tokens": ids, "skip_special_tokens": skip_special_tokens})["prompt"]
    return text


def generate(ask: Ask, ids: list[int], **options: Any) -> list[Generated]:
    body = {**options, "prompt": [ids], "logprobs": 0, "return_tokens_as_token_ids": True}
    return [
        Generated(
            [int(label.removeprefix("token_id:")) for label in choice["logprobs"]["tokens"]], choice["finish_reason"]
        )
        for choice in ask("/v1/completions", body)["choices"]
    ]


def tokenize(link: Link, inputs: Inputs, add_special_tokens: bool) -> Any:
    return _each(link, inputs, Tokenized, lambda ask, text: encode(ask, text, add_special_tokens))


def detokenize(link: Link, inputs: Inputs, skip_special_tokens: bool) -> Any:
    return _each(link, inputs, Detokenized, lambda ask, each: decode(ask, each, skip_special_tokens))


def _each(link: Link, inputs: Inputs, kind: Any, convert: Callable[[Ask, Any], Any]) -> Any:
    results = Batch.of(link, inputs, None).read_in_groups(
        lambda group, ask: [[kind(convert(ask, inputs.items[item]))] for item in group]
    )
    rows = table_of(results, kind, inputs.nulls)
    values = rows if inputs.nulls else [row[0] for row in rows]
    return values if inputs.is_list else values[0]
