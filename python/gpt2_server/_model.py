"""One served model, in a private server or in a running one."""

from __future__ import annotations

import copy
import os
from collections.abc import Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from . import _generation, _hub, _inputs, _scoring, _tables, _tokens, _vectors
from ._inputs import Message, OnError, Text, gives_nulls
from ._link import Link
from ._options import Classifying, Embedding, Options, Reading, Scoring, TableScoring
from ._recipes import BUSY_SECONDS, Private, Remote
from ._rows import Classification, Completion, NextToken, Suggestion, TextScore, TokenScore, WordScore

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Table = TypeVar("Table")


class Model:
    """A GPT-2 model. It may be used from several threads, and pickled for other processes.

    Each method takes one input or a list of them, such as a column of a table. A list runs as a batch, and its results
    keep its order. `progress` turns the progress bar on or off. With `on_error="null"`, the results are rows with an
    `error`, and an input that is missing or refused gets a row of nulls with the reason there.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "gpt2",
        *,
        precision: Literal["f32", "f16", "int12", "int8", "w8a8"] | None = None,
        memory_limit: str | None = None,
        threads: int | None = None,
        hf_token: str | bool | None = None,
        local_files_only: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        """Starts a private server for a folder, a file or a hub id. `settings` are its other flags.

        `hf_token`, `local_files_only` and `cache_dir` mean what huggingface_hub's `token` and the other two do.
        """
        named = {"model": os.path.expanduser(model), "precision": precision, "memory_limit": memory_limit}
        variables = _hub.variables(hf_token, local_files_only, cache_dir)
        self._link = Link(Private.of({**named, "threads": threads, **settings}, variables))

    @classmethod
    def connect(
        cls, url: str, model: str | None = None, *, api_key: str | None = None, busy_timeout: float = BUSY_SECONDS
    ) -> Self:
        """Uses a running server's default model, or the one named. It waits while the server is loading or busy."""
        connected = cls.__new__(cls)
        connected._link = Link(Remote(url, model, api_key, busy_timeout))
        return connected

    @property
    def info(self) -> dict[str, Any]:
        """The model's entry in `/v1/models`: its name as `id`, `max_model_len`, `precision`, `fingerprint` and more."""
        return self._link.card()

    def close(self) -> None:
        """Ends a private server, unless an equal model still uses it. A server that was connected to goes on."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"<gpt2_server.Model {self._link}>"

    @overload
    def generate(
        self,
        prompt: Any,
        *,
        on_error: OnError,
        details: bool = False,
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> Any: ...
    @overload
    def generate(
        self, prompt: Text, *, stream: Literal[True], **options: Unpack[Options]
    ) -> Generator[str, None, None]: ...
    @overload
    def generate(
        self,
        prompt: Text | Iterable[Text],
        *,
        details: Literal[True],
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> list[Completion]: ...
    @overload
    def generate(self, prompt: Text, **options: Unpack[Options]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def generate(
        self, prompt: Iterable[Text], *, progress: bool | None = None, **options: Unpack[Options]
    ) -> list[str]: ...
    def generate(
        self,
        prompt: Any,
        *,
        stream: bool = False,
        details: bool = False,
        on_error: OnError = "raise",
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Continues a text, and returns only what is new: whole, or in pieces with `stream`.

        With `details` it returns a row for each prompt and each of its `n` choices.
        """
        inputs = _inputs.texts(prompt, "prompt", gives_nulls(on_error))
        shape = _generation.Shape(stream, details, progress)
        return _generation.complete(self._link, _generation.COMPLETIONS, inputs, shape, options)

    @overload
    def chat(
        self,
        messages: Any,
        *,
        on_error: OnError,
        details: bool = False,
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> Any: ...
    @overload
    def chat(
        self, messages: str | Iterable[Message], *, stream: Literal[True], **options: Unpack[Options]
    ) -> Generator[str, None, None]: ...
    @overload
    def chat(
        self,
        messages: str | Iterable[Any],
        *,
        details: Literal[True],
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> list[Completion]: ...
    @overload
    def chat(self, messages: str | Iterable[Message], **options: Unpack[Options]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def chat(
        self, messages: Iterable[str | list[Any]], *, progress: bool | None = None, **options: Unpack[Options]
    ) -> list[str]: ...
    def chat(
        self,
        messages: Any,
        *,
        stream: bool = False,
        details: bool = False,
        on_error: OnError = "raise",
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Answers a conversation: a list of `{"role": ..., "content": ...}`, or one text from the user."""
        inputs = _inputs.conversations(messages, gives_nulls(on_error))
        shape = _generation.Shape(stream, details, progress)
        return _generation.complete(self._link, _generation.CHAT, inputs, shape, options)

    def suggest(self, text: str, *, n: int = 3, words: int = 1, on_error: OnError = "raise") -> list[Suggestion]:
        """The likeliest next words or phrases of one text that is being typed, best first."""
        return _generation.suggest(self._link, text, n, words, gives_nulls(on_error))

    def next_tokens(
        self, text: Text, n: int | None = None, *, on_error: OnError = "raise", **options: Unpack[Reading]
    ) -> list[NextToken]:
        """The model's distribution over the token that follows one text, likeliest first: all of it, or `n` tokens."""
        return _generation.next_tokens(self._link, _inputs.texts(text, "text", gives_nulls(on_error)), n, options)

    @overload
    def score(self, texts: Any, *, on_error: OnError, by: str = ..., **options: Unpack[Scoring]) -> Any: ...
    @overload
    def score(
        self, texts: Text | Iterable[Text], *, by: Literal["words"], **options: Unpack[Scoring]
    ) -> list[WordScore]: ...
    @overload
    def score(
        self, texts: Text | Iterable[Text], *, by: Literal["tokens"], **options: Unpack[Scoring]
    ) -> list[TokenScore]: ...
    @overload
    def score(self, texts: Text, *, by: Literal["totals"] = ..., **options: Unpack[Scoring]) -> TextScore: ...  # type: ignore[overload-overlap]
    @overload
    def score(
        self, texts: Iterable[Text], *, by: Literal["totals"] = ..., **options: Unpack[Scoring]
    ) -> list[TextScore]: ...
    def score(self, texts: Any, *, by: str = "totals", on_error: OnError = "raise", **options: Unpack[Scoring]) -> Any:
        """Scores texts of any length, with a row for each text, word or token."""
        return _scoring.score(self._link, _inputs.texts(texts, "texts", gives_nulls(on_error)), by, options)

    def score_table(
        self,
        table: Table,
        column: Any,
        *,
        group_by: Any = None,
        order_by: Any = None,
        one_text: bool = False,
        context_column: Any = None,
        by: Literal["totals", "words", "tokens"] = "totals",
        on_error: OnError = "raise",
        **options: Unpack[TableScoring],
    ) -> Table:
        """Returns a pandas, Polars or Arrow table with the columns that `gpt2-server score` adds.

        The rows that agree in the columns `group_by` are one text, in which `order_by` gives each row's place. A list
        of columns holds minimal pairs, with the acceptable text first. Where the table has two readings, a
        `RequestError` names the argument for each.
        """
        layout = _tables.Layout.of(column, context_column, group_by, order_by, one_text)
        scored: Table = _tables.score_table(self._link, table, layout, by, gives_nulls(on_error), options)
        return scored

    def embed(self, texts: Text | Iterable[Text], *, on_error: OnError = "raise", **options: Unpack[Embedding]) -> Any:
        """Pools each text's hidden states into a vector: a NumPy array, or a list where NumPy is not installed.

        With `pooling="words"` or `"tokens"`, it returns a row for each of those, with its `embedding`.
        """
        return _vectors.embed(self._link, _inputs.texts(texts, "texts", gives_nulls(on_error)), options)

    @overload
    def classify(self, texts: Any, *, on_error: OnError, **options: Unpack[Classifying]) -> Any: ...
    @overload
    def classify(self, texts: Text, **options: Unpack[Classifying]) -> Classification: ...  # type: ignore[overload-overlap]
    @overload
    def classify(self, texts: Iterable[Text], **options: Unpack[Classifying]) -> list[Classification]: ...
    def classify(self, texts: Any, *, on_error: OnError = "raise", **options: Unpack[Classifying]) -> Any:
        """Labels each text. The model must be a `GPT2ForSequenceClassification`."""
        return _vectors.classify(self._link, _inputs.texts(texts, "texts", gives_nulls(on_error)), options)

    @overload
    def tokenize(self, texts: Any, *, on_error: OnError, add_special_tokens: bool = False) -> Any: ...
    @overload
    def tokenize(self, texts: str, *, add_special_tokens: bool = False) -> list[int]: ...  # type: ignore[overload-overlap]
    @overload
    def tokenize(self, texts: Iterable[str], *, add_special_tokens: bool = False) -> list[list[int]]: ...
    def tokenize(self, texts: Any, *, on_error: OnError = "raise", add_special_tokens: bool = False) -> Any:
        """Each text's token ids, which the other methods take in place of a text."""
        return _tokens.tokenize(self._link, _inputs.strings(texts, "texts", gives_nulls(on_error)), add_special_tokens)

    @overload
    def detokenize(self, ids: Any, *, on_error: OnError, skip_special_tokens: bool = False) -> Any: ...
    @overload
    def detokenize(self, ids: int | Sequence[int], *, skip_special_tokens: bool = False) -> str: ...
    @overload
    def detokenize(self, ids: Iterable[Sequence[int]], *, skip_special_tokens: bool = False) -> list[str]: ...
    def detokenize(self, ids: Any, *, on_error: OnError = "raise", skip_special_tokens: bool = False) -> Any:
        """The text of a list of token ids, or of each of several lists."""
        return _tokens.detokenize(self._link, _inputs.id_lists(ids, gives_nulls(on_error)), skip_special_tokens)
