"""The work behind `Model.embed` and `classify`, which both start from hidden states."""

import base64
import importlib.util
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from . import _paging
from ._batches import Ask, Batch
from ._inputs import Inputs
from ._link import Link
from ._options import Classifying, Embedding, check_names
from ._rows import Classification, Results, TextVector, TokenVector, WordVector, table_of

EMBEDDINGS = "/v1/embeddings"
HAS_NUMPY = importlib.util.find_spec("numpy") is not None


def _vector(encoded: str) -> Any:
    data = base64.b64decode(encoded)
    if not HAS_NUMPY:
        return list(struct.unpack(f"<{len(data) // 4}f", data))
    import numpy

    return numpy.frombuffer(data, "<f4").astype(numpy.float32)


def _stacked(vectors: list[Any]) -> Any:
    if not HAS_NUMPY:
        return vectors
    import numpy

    return numpy.stack(vectors) if vectors else numpy.empty((0, 0), numpy.float32)


def kind_of(options: Mapping[str, Any]) -> Any:
    return {"words": WordVector, "tokens": TokenVector}.get(options.get("pooling") or "", TextVector)


def _rows(kind: Any, item: int, entry: Any, is_layered: bool, first: int) -> list[Any]:
    """The rows of one entry in a reply, which has its layers outermost. `first` is its first row's position."""

    def embedding(layers: Sequence[str]) -> Any:
        return _stacked(list(map(_vector, layers))) if is_layered else _vector(layers[0])

    layers = entry["embedding"] if is_layered else [entry["embedding"]]
    if kind is TextVector:
        return [TextVector(embedding(layers))]
    unit, names = ("words", ["word"]) if kind is WordVector else ("tokens", ["token", "id"])
    return [
        kind(item, position, *(piece[name] for name in (*names, "start", "end")), embedding(vectors))
        for position, (piece, *vectors) in enumerate(zip(entry[unit], *layers, strict=True), first)
    ]


def embed_each(link: Link, inputs: Inputs, options: Mapping[str, Any]) -> Results:
    fields, kind = {**options, "encoding_format": "base64"}, kind_of(options)
    batch = Batch.of(link, inputs, fields.pop("progress", None))

    def send(group: Sequence[int], ask: Ask) -> list[list[Any]]:
        def ask_for(page: range | None) -> Any:
            paging = {"first_vector": page.start, "max_vectors": len(page)} if page else {}
            return ask(EMBEDDINGS, {"input": [inputs.items[item] for item in group], **fields, **paging})

        found: list[list[Any]] = [[] for _ in group]
        pages = _paging.replies(ask_for, lambda reply: reply["data"][0]["total_vectors"])
        for reply in pages if len(group) == 1 and kind is not TextVector else [ask_for(None)]:
            for item, rows, entry in zip(group, found, reply["data"], strict=True):
                rows += _rows(kind, item, entry, isinstance(reply["layer"], list), len(rows) + 1)
        return found

    return batch.read_in_groups(send)


def embed(link: Link, inputs: Inputs, options: Mapping[str, Any]) -> Any:
    check_names(options, Embedding.__annotations__)
    rows = table_of(embed_each(link, inputs, options), kind_of(options), inputs.nulls)
    if kind_of(options) is not TextVector:
        return rows
    if inputs.nulls:
        return rows if inputs.is_list else rows[0]
    return _stacked([row.embedding for row in rows]) if inputs.is_list else rows[0].embedding


def classify_each(link: Link, inputs: Inputs, options: Mapping[str, Any]) -> Results:
    fields = dict(options)
    batch = Batch.of(link, inputs, fields.pop("progress", None))

    def send(group: Sequence[int], ask: Ask) -> list[list[Classification]]:
        part = [inputs.items[item] for item in group]
        reply = ask("/classify", {"input": part, **fields})
        labels = reply["labels"]
        return [
            [Classification(text, entry["label"], max(entry["probs"]), dict(zip(labels, entry["probs"], strict=True)))]
            for text, entry in zip(part, reply["data"], strict=True)
        ]

    return batch.read_in_groups(send)


def classify(link: Link, inputs: Inputs, options: Mapping[str, Any]) -> Any:
    check_names(options, Classifying.__annotations__)
    rows = table_of(classify_each(link, inputs, options), Classification, inputs.nulls)
    return rows if inputs.is_list else rows[0]
