"""Results. A list of any of these is a table: `pandas.DataFrame(rows)`."""

import functools
from collections import namedtuple
from collections.abc import Sequence
from typing import Any, NamedTuple


class Refusal(NamedTuple):
    """What stands for an input's rows under `on_error="null"`."""

    reason: str


class Completion(NamedTuple):
    item: int
    """The position of the prompt or conversation in the list, from 0."""
    choice: int
    text: str
    finish_reason: str
    """`stop`, or `length` if `max_tokens` or the context cut the reply short."""
    score: float | None
    """What a beam search ranked the choice by."""


class TextScore(NamedTuple):
    text: str
    scored_tokens: int
    logprob: float
    """A natural logarithm."""
    surprisal: float
    """In bits."""
    perplexity: float | None
    bits_per_byte: float | None


class WordScore(NamedTuple):
    item: int
    """The position of the text in the list, from 0."""
    position: int
    """The word's number in its text, from 1."""
    word: str
    start: int
    end: int
    logprob: float | None
    surprisal: float | None
    entropy: float | None
    """In bits, at the word's first token. This and `rank` need `entropy=True`."""
    rank: int | None


class TokenScore(NamedTuple):
    item: int
    position: int
    token: str
    token_id: int
    start: int
    end: int
    logprob: float | None
    surprisal: float | None
    entropy: float | None
    rank: int | None


class NextToken(NamedTuple):
    token: str
    token_id: int
    logprob: float
    probability: float


class Tokenized(NamedTuple):
    ids: list[int]


class Detokenized(NamedTuple):
    text: str


class TextVector(NamedTuple):
    embedding: Any
    """A vector, or one for each layer if `layer` is a list."""


class WordVector(NamedTuple):
    item: int
    position: int
    word: str
    start: int
    end: int
    embedding: Any


class TokenVector(NamedTuple):
    item: int
    position: int
    token: str
    token_id: int
    start: int
    end: int
    embedding: Any


class Suggestion(NamedTuple):
    text: str
    """What to append."""
    label: str
    """The same with the part of its first word that is typed already."""
    probability: float


class Classification(NamedTuple):
    text: str
    label: str
    score: float
    scores: dict[str, float]
    """Every label's score."""


@functools.cache
def _wider(kind: Any, names: tuple[str, ...]) -> Any:
    def reduce(row: tuple[Any, ...]) -> tuple[Any, ...]:
        return _widened, (kind, names, tuple(row))

    fields = namedtuple(kind.__name__, [*kind._fields, *names])  # type: ignore[misc]
    return type(kind.__name__, (fields, kind), {"__slots__": (), "__reduce__": reduce, "_narrow": (kind, names)})


def _widened(kind: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _wider(kind, names)._make(values)


def widen(row: Any, **more: Any) -> Any:
    """The row with more fields at its end. A field that was not asked for makes no column."""
    kind, names = getattr(row, "_narrow", (type(row), ()))
    return _widened(kind, (*names, *more), (*row, *more.values())) if more else row


Results = list[list[Any] | Refusal]
"""The rows of each input."""


def table_of(results: Results, kind: Any, nulls: bool, extras: Sequence[str] = ()) -> list[Any]:
    """Joins rows of `kind` that were widened by `extras`. With `nulls`, each gets an `error`."""
    table = []
    for item, rows in enumerate(results):
        if isinstance(rows, Refusal):
            blank = kind._make(item if name == "item" else None for name in kind._fields)
            table.append(widen(blank, **dict.fromkeys(extras), error=rows.reason))
        else:
            table += [widen(row, error=None) for row in rows] if nulls else rows
    return table
