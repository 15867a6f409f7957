"""Reads the replies of `/v1/surprisal`."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from . import _paging
from ._batches import Ask
from ._client import Body
from ._rows import NextToken

SURPRISAL = "/v1/surprisal"
UNITS = ("totals", "words", "tokens")
Record = dict[str, Any]


def check_unit(by: str) -> None:
    if by not in UNITS:
        raise ValueError(f"`by` must be one of {', '.join(UNITS)}, not {by!r}")


def has_layers(options: Mapping[str, Any]) -> bool:
    """Whether `layer` names several."""
    return not isinstance(options.get("layer"), Integral | None)


def optional_names(options: Mapping[str, Any], has_distribution: bool) -> list[str]:
    """The figures that are there only if they were asked for."""
    asked = [name for name in ("variance", "alternatives") if options.get(name)]
    if asked and not has_distribution:
        raise ValueError(f'`{asked[0]}` needs by="words" or by="tokens", a context, or groups of rows')
    return asked if options.get("layer") is None else [*asked, "layer"]


def _add_page(entry: Record, page: Record) -> None:
    for unit in ("words", "tokens"):
        if unit in entry:
            entry[unit] += page[unit]
    size = sum(each["surprisal"] / each["bits_per_byte"] for each in (entry, page) if each["bits_per_byte"])
    for name in ("scored_tokens", "logprob", "surprisal"):
        entry[name] += page[name]
    entry["perplexity"] = math.exp(-entry["logprob"] / entry["scored_tokens"]) if entry["scored_tokens"] else None
    entry["bits_per_byte"] = entry["surprisal"] / round(size) if size else None


def entries(ask: Ask, body: Body, by: str, *, is_indivisible: bool) -> list[list[Record]]:
    """For each input, an entry for each layer. A body that the caller cannot halve is asked for in pages if need be."""

    def ask_for(page: range | None) -> Any:
        paging = {"page": [page.start, page.stop]} if page else {}
        return ask(SURPRISAL, {**body, "summary_only": by == "totals", **paging})

    found: list[list[Record]] = [[] for _ in body["input"]]
    for reply in _paging.replies(ask_for, lambda reply: reply["page_end"]) if is_indivisible else [ask_for(None)]:
        pages: dict[int, list[Record]] = {}
        for entry in reply["data"]:
            pages.setdefault(entry["index"], []).append(entry)
        for index, layers in pages.items():
            for entry, page in zip(found[index], layers, strict=False):
                _add_page(entry, page)
            found[index] = found[index] or layers
    return found


def records(layers: list[Record], by: str) -> list[Record]:
    """One input's figures for the whole, each word or each token, under the names that rows and columns have."""
    found = layers
    if by != "totals":
        found = [
            piece | {"position": position, "token_id": piece.get("id"), "layer": entry.get("layer")}
            for entry in layers
            for position, piece in enumerate(entry[by], 1)
        ]
    for record in found:
        if "alternatives" in record:
            record["alternatives"] = [
                NextToken(each["token"], each["id"], each["logprob"], math.exp(each["logprob"]))
                for each in record["alternatives"]
            ]
    return found
