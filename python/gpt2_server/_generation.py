"""The work behind `Model.generate`, `chat` and `suggest`."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import _inputs
from ._batches import Ask, Batch, is_about_input
from ._errors import RequestError
from ._inputs import Inputs
from ._link import Link
from ._options import Reading, check_names, with_schemas
from ._rows import Completion, NextToken, Results, Suggestion, table_of

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
# These undo any default of the model's that would change a reply's shape.
ONE_STEP = {"max_tokens": 1, "min_tokens": 0, "n": 1, "num_beams": 1, "temperature": 0, "token_healing": False}
ONE_STEP |= {"echo": False, "ignore_eos": True}
# So short a text is refused for what it holds, and not for its length.
SHORT_CHARACTERS = 4096


class Shape(NamedTuple):
    """How the caller wants the results."""

    stream: bool
    details: bool
    progress: bool | None


def _text(choice: Any) -> str:
    """The text of a completion's choice or a chat's, whole or in a stream."""
    text: str = choice["text"] if "text" in choice else (choice.get("message") or choice["delta"])["content"]
    return text


def _body(path: str, given: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    return {**({"messages": given} if path == CHAT else {"prompt": [given]}), **options}


def checked_options(options: Mapping[str, Any], has_choices: bool) -> dict[str, Any]:
    check_names(options)
    return with_schemas(options) | ({} if has_choices else {"n": 1})


def wants_choices(options: Mapping[str, Any]) -> bool:
    return any(options.get(name) not in (None, 1) for name in ("n", "num_return_sequences"))


def complete_each(batch: Batch, path: str, options_of: Callable[[int], Mapping[str, Any]]) -> Results:
    def send(item: int, ask: Ask) -> list[Completion]:
        choices = ask(path, _body(path, batch.items[item], options_of(item)))["choices"]
        return [Completion(item, c["index"], _text(c), c["finish_reason"], c.get("score")) for c in choices]

    return batch.generate_each(send)


def complete(link: Link, path: str, inputs: Inputs, shape: Shape, options: Mapping[str, Any]) -> Any:
    fields = checked_options(options, shape.details)
    if wants_choices(options) and not shape.details:
        raise TypeError("several choices come as rows, so they need details=True")
    if shape.stream:
        if inputs.is_list or shape.details or inputs.nulls:
            raise TypeError("stream=True takes one input, and gives no details and no nulls")
        events = link.events(path, {**_body(path, inputs.items[0], fields), "stream": True})
        return (piece for event in events if (piece := _text(event["choices"][0])))
    results = complete_each(Batch.of(link, inputs, shape.progress), path, lambda _: fields)
    rows = table_of(results, Completion, inputs.nulls)
    if shape.details:
        return rows
    replies = rows if inputs.nulls else [row.text for row in rows]
    return replies if inputs.is_list else replies[0]


def next_tokens(link: Link, inputs: Inputs, n: int | None, options: Mapping[str, Any]) -> list[NextToken]:
    check_names(options, Reading.__annotations__)
    if inputs.is_list:
        raise TypeError("next_tokens takes one text, or one list of token ids")
    if n is not None and n < 1:
        raise ValueError(f"`n` must be at least 1, or None for every token, not {n}")
    body = {**_body(COMPLETIONS, inputs.items[0], options), **ONE_STEP, "logprobs": -1 if n is None else n}

    def send(_: int, ask: Ask) -> list[NextToken]:
        # A reply names the tokens by their texts or by their ids, in the same order.
        replies = (ask(COMPLETIONS, {**body, "return_tokens_as_token_ids": by_id}) for by_id in (False, True))
        texts, ids = (reply["choices"][0]["logprobs"]["top_logprobs"][0] for reply in replies)
        return [
            NextToken(token, int(label.removeprefix("token_id:")), logprob, math.exp(logprob))
            for (token, logprob), label in zip(texts.items(), ids, strict=True)
        ][:n]

    return table_of(Batch.of(link, inputs, False).generate_each(send), NextToken, inputs.nulls)


def suggest(link: Link, text: str, n: int, words: int, nulls: bool) -> list[Any]:
    inputs = _inputs.strings([text], "text", nulls)

    def send(_: int, ask: Ask) -> list[Suggestion]:
        end = inputs.items[0]
        while True:
            try:
                reply = ask("/v1/suggestions", {"prompt": end, "n": n, "words": words})
                return [Suggestion(each["text"], each["label"], each["probability"]) for each in reply["data"]]
            except RequestError as error:
                if not is_about_input(error) or len(end) <= SHORT_CHARACTERS:
                    raise
            # The model sees only a document's end, so a start that is too much to send can go.
            end = end[-max(SHORT_CHARACTERS, len(end) // 2) :]

    return table_of(Batch.of(link, inputs, False).generate_each(send), Suggestion, nulls)
