"""The work behind `Model.score`."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import _inputs
from ._batches import Ask, Batch
from ._inputs import Inputs
from ._link import Link
from ._options import Scoring, check_names
from ._rows import Results, TextScore, TokenScore, WordScore, table_of

SURPRISAL = "/v1/surprisal"
KINDS: dict[str, Any] = {"totals": TextScore, "words": WordScore, "tokens": TokenScore}


def _measure(piece: Any) -> tuple[int, int, float | None, float | None, float | None, int | None]:
    return piece["start"], piece["end"], piece["logprob"], piece["surprisal"], piece.get("entropy"), piece.get("rank")


def _rows(by: str, item: int, text: Any, entry: Any) -> list[Any]:
    """The rows of one entry in a reply."""
    if by == "totals":
        return [TextScore(text, *(entry[name] for name in TextScore._fields[1:]))]
    pieces = enumerate(entry[by], 1)
    if by == "words":
        return [WordScore(item, number, word["word"], *_measure(word)) for number, word in pieces]
    return [TokenScore(item, number, token["token"], token["id"], *_measure(token)) for number, token in pieces]


def check(by: str, options: Mapping[str, Any]) -> None:
    check_names(options, Scoring.__annotations__)
    if by not in KINDS:
        raise ValueError(f"`by` must be one of {', '.join(KINDS)}, not {by!r}")


def _contexts(context: Any, inputs: Inputs) -> Inputs | None:
    if context is None:
        return None
    contexts = _inputs.texts(context, "context", inputs.nulls)
    if not contexts.is_list:
        return _inputs.texts(contexts.items * len(inputs.items), "context", inputs.nulls)
    if len(contexts.items) != len(inputs.items):
        raise ValueError(f"there are {len(inputs.items)} texts, but {len(contexts.items)} contexts")
    return contexts


def score_each(link: Link, inputs: Inputs, by: str, options: Mapping[str, Any]) -> Results:
    fields = dict(options)
    if contexts := _contexts(fields.pop("context", None), inputs):
        inputs = inputs._replace(unusable=contexts.unusable | inputs.unusable)
    batch = Batch.of(link, inputs, fields.pop("progress", None))

    def send(group: Sequence[int], ask: Ask) -> list[list[Any]]:
        body = {"input": [inputs.items[item] for item in group], "summary_only": by == "totals", **fields}
        if contexts:
            body["context"] = [contexts.items[item] for item in group]
        entries = zip(group, ask(SURPRISAL, body)["data"], strict=True)
        return [_rows(by, item, inputs.items[item], entry) for item, entry in entries]

    return batch.read_in_groups(
        send, lambda item: len(inputs.items[item]) + len(contexts.items[item] if contexts else "")
    )


def score(link: Link, inputs: Inputs, by: str, options: Mapping[str, Any]) -> Any:
    check(by, options)
    rows = table_of(score_each(link, inputs, by, options), KINDS[by], inputs.nulls)
    return rows[0] if by == "totals" and not inputs.is_list else rows
