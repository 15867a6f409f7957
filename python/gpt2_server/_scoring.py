"""The work behind `Model.score`."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _inputs, _surprisal
from ._batches import Ask, Batch
from ._errors import RequestError
from ._inputs import Inputs
from ._link import Link
from ._options import Scoring, check_names
from ._rows import Results, TextScore, TokenScore, WordScore, table_of, widen

KINDS: dict[str, Any] = {"totals": TextScore, "words": WordScore, "tokens": TokenScore}
# The starts of a list's first texts are enough for the server to tell whether they are single words.
SAMPLED_TEXTS, SAMPLED_CHARACTERS = 256, 256


def check(by: str, options: Mapping[str, Any]) -> None:
    check_names(options, Scoring.__annotations__)
    _surprisal.check_unit(by)


def extra_names(by: str, options: Mapping[str, Any]) -> list[str]:
    return _surprisal.optional_names(options, by != "totals" or options.get("context") is not None)


def _contexts(link: Link, context: Any, inputs: Inputs) -> Inputs | None:
    if context is None:
        return None
    contexts = _inputs.texts(context, "context", inputs.nulls)
    if not contexts.is_list:
        if inputs.nulls:
            # One context for all is a setting, so a fault in it must not pass for a fault in each text.
            [shared] = _inputs.texts(contexts.items, "context").items
            link.ask(_surprisal.SURPRISAL, {"input": [shared[:1]], "context": [shared], "check_only": True})
        return _inputs.texts(contexts.items * len(inputs.items), "context")
    if len(contexts.items) != len(inputs.items):
        raise ValueError(f"there are {len(inputs.items)} texts, but {len(contexts.items)} contexts")
    return contexts


def score_each(link: Link, inputs: Inputs, by: str, options: Mapping[str, Any]) -> Results:
    fields, kind, extras = {**options, "isolated": None}, KINDS[by], extra_names(by, options)
    if contexts := _contexts(link, fields.pop("context", None), inputs):
        inputs = inputs._replace(unusable=contexts.unusable | inputs.unusable)
    batch = Batch.of(link, inputs, fields.pop("progress", None))

    def row(item: int, record: Mapping[str, Any]) -> Any:
        first = inputs.items[item] if by == "totals" else item
        return widen(kind(first, *map(record.get, kind._fields[1:])), **{name: record[name] for name in extras})

    def send(group: Sequence[int], ask: Ask) -> list[list[Any]]:
        body = {"input": [inputs.items[item] for item in group], **fields}
        if contexts:
            body["context"] = [contexts.items[item] for item in group]
        found = zip(group, _surprisal.entries(ask, body, by, is_indivisible=len(group) == 1), strict=True)
        return [[row(item, record) for record in _surprisal.records(layers, by)] for item, layers in found]

    def length_of(item: int) -> int:
        return len(inputs.items[item]) + (len(contexts.items[item]) if contexts else 0)

    return batch.read_in_groups(send, length_of)


def stop_at_single_words(link: Link, texts: Iterable[Any]) -> None:
    starts = (text[:SAMPLED_CHARACTERS] for text in texts if isinstance(text, str) and text)
    sample = [start.encode(errors="replace").decode() for start in itertools.islice(starts, SAMPLED_TEXTS)]
    if len(sample) > 1:
        link.ask(_surprisal.SURPRISAL, {"input": sample, "isolated": False, "check_only": True})


def score(link: Link, inputs: Inputs, by: str, options: Mapping[str, Any]) -> Any:
    check(by, options)
    try:
        if not options.get("isolated") and options.get("context") is None:
            stop_at_single_words(link, inputs.items)
    except RequestError as error:
        if error.param == "isolated":
            error.args = (f"{error}. Give `score` isolated=True, or give the table to `score_table`",)
        raise
    rows = table_of(score_each(link, inputs, by, options), KINDS[by], inputs.nulls, extra_names(by, options))
    return rows if inputs.is_list or by != "totals" or _surprisal.has_layers(options) else rows[0]
