"""The work behind `Model.embed` and `classify`, which both start from hidden states."""

import base64
import importlib.util
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from ._batches import Ask, Batch
from ._inputs import Inputs
from ._link import Link
from ._options import Classifying, Embedding, check_names
from ._rows import Classification, Results, TextVector, table_of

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


def embed_each(link: Link, inputs: Inputs, options: Mapping[str, Any]) -> Results:
    fields = {**options, "encoding_format": "base64"}
    batch = Batch.of(link, inputs, fields.pop("progress", None))

    def send(group: Sequence[int], ask: Ask) -> list[list[TextVector]]:
        entries = ask(EMBEDDINGS, {"input": [inputs.items[item] for item in group], **fields})["data"]
        return [[TextVector(_vector(entry["embedding"]))] for entry in entries]

    return batch.read_in_groups(send)


def embed(link: Link, inputs: Inputs, options: Mapping[str, Any]) -> Any:
    check_names(options, Embedding.__annotations__)
    rows = table_of(embed_each(link, inputs, options), TextVector, inputs.nulls)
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
