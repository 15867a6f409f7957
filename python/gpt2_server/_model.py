"""One served model, in a private server or in a running one."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload
from urllib.parse import quote

from . import _hub, _inputs
from ._batches import Ask, generate_each, read_in_groups
from ._child import Child
from ._client import Client
from ._inputs import Message
from ._options import Classifying, Embedding, Options, Scoring, check_names
from ._rows import ROW_MAKERS, Classification, Completion, Suggestion, TextScore, TokenScore, WordScore, classifications

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

BUSY_SECONDS = 600.0
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"


class Model:
    """A GPT-2 model. It may be used from several threads.

    Each method takes one input or a list of them, such as a column of a table. A list runs as a batch, and its results
    keep its order. `progress` turns the progress bar on or off.
    """

    info: dict[str, Any]
    """The model's entry in `/v1/models`: its name as `id`, `max_model_len`, `precision`, `fingerprint` and more."""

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
        child = Child({**named, "threads": threads, **settings}, _hub.variables(hf_token, local_files_only, cache_dir))
        self._attach(Client(child.url, child.key, BUSY_SECONDS, child), None)

    @classmethod
    def connect(
        cls, url: str, model: str | None = None, *, api_key: str | None = None, busy_timeout: float = BUSY_SECONDS
    ) -> Self:
        """Uses a running server's default model, or the one named. It waits while the server is loading or busy."""
        connected = cls.__new__(cls)
        connected._attach(Client(url, api_key, busy_timeout), model)
        return connected

    def _attach(self, client: Client, name: str | None) -> None:
        self._client = client
        self.info = client.ask(f"/v1/models/{quote(name)}") if name else client.ask("/v1/models")["data"][0]

    def _body(self, **fields: Any) -> dict[str, Any]:
        return {"model": self.info["id"], **fields}

    def close(self) -> None:
        """Ends a private server, and frees its memory. A server that was connected to goes on."""
        if self._client.child:
            self._client.child.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<gpt2_server.Model {self.info['id']} at {self.info['precision']}>"

    @overload
    def generate(
        self, prompt: str, *, stream: Literal[True], **options: Unpack[Options]
    ) -> Generator[str, None, None]: ...
    @overload
    def generate(
        self,
        prompt: str | Iterable[str],
        *,
        details: Literal[True],
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> list[Completion]: ...
    @overload
    def generate(self, prompt: str, **options: Unpack[Options]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def generate(
        self, prompt: Iterable[str], *, progress: bool | None = None, **options: Unpack[Options]
    ) -> list[str]: ...
    def generate(
        self,
        prompt: str | Iterable[str],
        *,
        stream: bool = False,
        details: bool = False,
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Continues a text, and returns only what is new: whole, or in pieces with `stream`.

        With `details` it returns a row for each prompt and each of its `n` choices.
        """
        inputs = [{"prompt": text} for text in _inputs.texts(prompt, "prompt")]
        return self._complete(COMPLETIONS, inputs, not isinstance(prompt, str), stream, details, progress, options)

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
        messages: str | Iterable[Any],
        *,
        stream: bool = False,
        details: bool = False,
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Answers a conversation: a list of `{"role": ..., "content": ...}`, or one text from the user."""
        conversations, is_list = _inputs.conversations(messages)
        inputs = [{"messages": conversation} for conversation in conversations]
        return self._complete(CHAT, inputs, is_list, stream, details, progress, options)

    def _complete(
        self,
        path: str,
        inputs: list[dict[str, Any]],
        is_list: bool,
        stream: bool,
        details: bool,
        progress: bool | None,
        options: Mapping[str, Any],
    ) -> Any:
        check_names(options)
        if not details:
            if any(options.get(name) not in (None, 1) for name in ("n", "num_return_sequences")):
                raise TypeError("several choices come as rows, so they need details=True")
            options = {**options, "n": 1}
        if stream:
            if is_list or details:
                raise TypeError("stream=True takes one input, and gives no details")
            events = self._client.events(path, self._body(**inputs[0], **options, stream=True))
            return (piece for event in events if (piece := _text(event["choices"][0])))

        def send(item: int, ask: Ask) -> list[Completion]:
            choices = ask(path, self._body(**inputs[item], **options))["choices"]
            return [Completion(item, c["index"], _text(c), c["finish_reason"], c.get("score")) for c in choices]

        rows = [row for rows in generate_each(self._client, send, len(inputs), progress) for row in rows]
        if details:
            return rows
        return [row.text for row in rows] if is_list else rows[0].text

    def suggest(self, text: str, *, n: int = 3, words: int = 1) -> list[Suggestion]:
        """The likeliest next words or phrases of one text that is being typed, best first."""
        reply = self._client.ask("/v1/suggestions", self._body(prompt=text, n=n, words=words))
        return [Suggestion(each["text"], each["label"], each["probability"]) for each in reply["data"]]

    @overload
    def score(
        self, texts: str | Iterable[str], *, by: Literal["words"], **options: Unpack[Scoring]
    ) -> list[WordScore]: ...
    @overload
    def score(
        self, texts: str | Iterable[str], *, by: Literal["tokens"], **options: Unpack[Scoring]
    ) -> list[TokenScore]: ...
    @overload
    def score(self, texts: str, *, by: Literal["totals"] = ..., **options: Unpack[Scoring]) -> TextScore: ...  # type: ignore[overload-overlap]
    @overload
    def score(
        self, texts: Iterable[str], *, by: Literal["totals"] = ..., **options: Unpack[Scoring]
    ) -> list[TextScore]: ...
    def score(self, texts: str | Iterable[str], *, by: str = "totals", **options: Unpack[Scoring]) -> Any:
        """Scores texts of any length, with a row for each text, word or token."""
        check_names(options, Scoring.__annotations__)
        if by not in ROW_MAKERS:
            raise ValueError(f"`by` must be one of {', '.join(ROW_MAKERS)}, not {by!r}")
        listed, progress = _inputs.texts(texts, "texts"), options.pop("progress", None)
        context = options.pop("context", None)
        contexts = None if context is None or isinstance(context, str) else _inputs.texts(context, "context")
        if contexts is not None and len(contexts) != len(listed):
            raise ValueError(f"there are {len(listed)} texts, but {len(contexts)} contexts")

        def send(group: range, ask: Ask) -> list[list[Any]]:
            before = context if contexts is None else contexts[group.start : group.stop]
            body = self._body(
                input=listed[group.start : group.stop], context=before, summary_only=by == "totals", **options
            )
            scores = zip(group, ask("/v1/surprisal", body)["data"], strict=True)
            return [ROW_MAKERS[by](item, listed[item], score) for item, score in scores]

        rows = [row for rows in read_in_groups(self._client, send, listed, progress) for row in rows]
        return rows[0] if isinstance(texts, str) and by == "totals" else rows

    @overload
    def embed(self, texts: str, **options: Unpack[Embedding]) -> list[float]: ...  # type: ignore[overload-overlap]
    @overload
    def embed(self, texts: Iterable[str], **options: Unpack[Embedding]) -> list[list[float]]: ...
    def embed(self, texts: str | Iterable[str], **options: Unpack[Embedding]) -> Any:
        """Pools each text's last hidden states into a vector."""
        check_names(options, Embedding.__annotations__)
        return self._read(
            "/v1/embeddings", texts, options, lambda _, reply: [each["embedding"] for each in reply["data"]]
        )

    @overload
    def classify(self, texts: str, **options: Unpack[Classifying]) -> Classification: ...  # type: ignore[overload-overlap]
    @overload
    def classify(self, texts: Iterable[str], **options: Unpack[Classifying]) -> list[Classification]: ...
    def classify(self, texts: str | Iterable[str], **options: Unpack[Classifying]) -> Any:
        """Labels each text. The model must be a `GPT2ForSequenceClassification`."""
        check_names(options, Classifying.__annotations__)
        return self._read("/classify", texts, options, classifications)

    def _read(
        self,
        path: str,
        texts: str | Iterable[str],
        options: Mapping[str, Any],
        rows_of: Callable[[list[str], Any], list[Any]],
    ) -> Any:
        listed, fields = _inputs.texts(texts, "texts"), dict(options)
        progress = fields.pop("progress", None)

        def send(group: range, ask: Ask) -> list[Any]:
            part = listed[group.start : group.stop]
            return rows_of(part, ask(path, self._body(input=part, **fields)))

        rows = read_in_groups(self._client, send, listed, progress)
        return rows[0] if isinstance(texts, str) else rows


def _text(choice: Any) -> str:
    """The text of a completion's choice or a chat's, whole or in a stream."""
    text: str = choice["text"] if "text" in choice else (choice.get("message") or choice["delta"])["content"]
    return text
