"""Adds a model's results to a Spark DataFrame: `gpt2_server.spark.score(frame, "text", model=model)`.

Each function returns the frame with new columns, whose names start with `prefix`. The last is `error`, which holds the
reason why a row's results are null. A column of the frame that has one of those names gets the prefix `input_`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

try:
    import pyarrow
    from pyspark.sql import Column, DataFrame, functions, types
    from pyspark.sql.pandas.functions import arrow_udf
    from pyspark.sql.pandas.types import to_arrow_type
except ImportError as missing:
    raise ImportError(
        "gpt2_server.spark needs PySpark 4.1 or later and PyArrow: install the extra `spark`"
    ) from missing

from . import _generation, _inputs, _scoring, _surprisal, _vectors
from ._batches import Batch
from ._client import MAX_BODY_BYTES, too_large
from ._frames import RESULT_TYPES, renamed_inputs
from ._inputs import Inputs
from ._link import Link
from ._model import Model
from ._options import Classifying, Embedding, check_names
from ._rows import NextToken, Refusal, Results

__all__ = ["classify", "embed", "generate", "score"]

# An Arrow batch is worked through in parts, since its results can be thousands of times its size.
_PART_ROWS, _PART_BYTES = 1024, 128 * 1024
_TEXT, _WHOLE, _REAL = types.StringType(), types.LongType(), types.DoubleType()
_SIMPLE = {str: _TEXT, int: _WHOLE, float: _REAL}
_TYPES: dict[str, types.DataType] = {
    **{name: _SIMPLE[kind] for name, kind in RESULT_TYPES.items() if kind in _SIMPLE},
    **dict.fromkeys(("label", "text", "finish_reason"), _TEXT),
    "choice": _WHOLE,
    "score": _REAL,
    "scores": types.MapType(_TEXT, _REAL),
    "embedding": types.ArrayType(types.FloatType()),
}
_TYPES["alternatives"] = types.ArrayType(types.StructType([types.StructField(n, _TYPES[n]) for n in NextToken._fields]))

_Row = dict[str, Any]
_Work = Callable[[Link, Inputs, Sequence[_Row]], Results]


def score(
    frame: DataFrame,
    column: str | Column,
    *,
    model: Model,
    by: str = "totals",
    context_column: str | Column | None = None,
    prefix: str = "",
    **options: Any,
) -> DataFrame:
    """Adds each text's totals. With `by="words"` or `by="tokens"`, it adds a list of that name.

    The totals of several layers are a list named `layers`.
    """
    _scoring.check(by, options)
    if context_column is not None and options.get("context") is not None:
        raise TypeError("give `context` or `context_column`, not both")

    def work(link: Link, texts: Inputs, rows: Sequence[_Row]) -> Results:
        if "context" not in rows[0]:
            return _scoring.score_each(link, texts, by, options)
        contexts = _decoded(rows, "context")
        texts = texts._replace(unusable=contexts.unusable | texts.unusable)
        return _scoring.score_each(link, texts, by, options | {"context": contexts.items})

    given = {"text": _texts(frame, column)} | (
        {} if context_column is None else {"context": _texts(frame, context_column)}
    )
    extras = _scoring.extra_names(by, {"context": context_column} | options)
    list_name = by if by != "totals" else "layers" if _surprisal.has_layers(options) else None
    return _with_results(
        frame, given, model, work, _fields([*_scoring.KINDS[by]._fields[1:], *extras]), list_name, prefix
    )


def embed(frame: DataFrame, column: str | Column, *, model: Model, prefix: str = "", **options: Any) -> DataFrame:
    """Adds each text's `embedding`. With `pooling="words"` or `pooling="tokens"`, it adds a list of that name."""
    check_names(options, Embedding.__annotations__)
    kind, is_layered = _vectors.kind_of(options), _surprisal.has_layers(options)

    def work(link: Link, texts: Inputs, _: Sequence[_Row]) -> Results:
        results = _vectors.embed_each(link, texts, options)
        if not is_layered:
            return results
        # Arrow takes only arrays of one dimension.
        return [
            rows if isinstance(rows, Refusal) else [row._replace(embedding=list(row.embedding)) for row in rows]
            for rows in results
        ]

    fields = _fields(name for name in kind._fields if name != "item")
    if is_layered:
        fields["embedding"] = types.ArrayType(fields["embedding"])
    list_name = options["pooling"] if "position" in fields else None
    return _with_results(frame, {"text": _texts(frame, column)}, model, work, fields, list_name, prefix)


def classify(frame: DataFrame, column: str | Column, *, model: Model, prefix: str = "", **options: Any) -> DataFrame:
    """Adds each text's `label` and its `score`, and every label's score as `scores`."""
    check_names(options, Classifying.__annotations__)

    def work(link: Link, texts: Inputs, _: Sequence[_Row]) -> Results:
        return _vectors.classify_each(link, texts, options)

    fields = _fields(["label", "score", "scores"])
    return _with_results(frame, {"text": _texts(frame, column)}, model, work, fields, None, prefix)


def generate(
    frame: DataFrame,
    column: str | Column,
    *,
    model: Model,
    seed_column: str | Column | None = None,
    prefix: str = "",
    **options: Any,
) -> DataFrame:
    """Adds each prompt's `generated_text` and `finish_reason`, or a list of `choices` if `n` is above 1.

    With `seed`, equal prompts get equal texts. `seed_column` gives each row a seed of its own.
    """
    has_choices = _generation.wants_choices(options)
    options, given = _generation.checked_options(options, has_choices), {"text": _texts(frame, column)}
    if seed_column is not None:
        if options.get("seed") is not None:
            raise TypeError("give `seed` or `seed_column`, not both")
        given["seed"] = _seeds(frame, seed_column)

    def work(link: Link, prompts: Inputs, rows: Sequence[_Row]) -> Results:
        unseeded = {item: "seed: is null" for item, row in enumerate(rows) if row.get("seed", 0) is None}
        batch = Batch.of(link, prompts._replace(unusable=unseeded | prompts.unusable), False)
        seeds = [{"seed": row["seed"]} if "seed" in row else {} for row in rows]
        return _generation.complete_each(batch, _generation.COMPLETIONS, lambda item: options | seeds[item])

    if has_choices:
        fields = _fields(["choice", "text", "finish_reason", "score"])
        return _with_results(frame, given, model, work, fields, "choices", prefix)
    return _with_results(frame, given, model, work, _fields(["text", "finish_reason"]), None, prefix)


def _column(frame: DataFrame, column: str | Column) -> tuple[Column, types.DataType]:
    if isinstance(column, str):
        # A dot in a name that is not quoted would pick a member of a struct.
        column = functions.col(_quoted(column) if column in frame.columns else column)
    return column, frame.select(column).schema[0].dataType


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _texts(frame: DataFrame, name: str | Column) -> Column:
    """Spark lets a string hold any bytes, so bytes are sent, and only enough to show that a text is too large."""
    column, kind = _column(frame, name)
    if isinstance(kind, types.ArrayType) and isinstance(kind.elementType, types.IntegralType):
        return column
    if not isinstance(kind, types.StringType | types.CharType | types.VarcharType | types.BinaryType | types.NullType):
        raise TypeError(f"{name} holds {kind.simpleString()}, not texts or lists of token ids")
    return functions.substring(column.cast("binary"), 1, MAX_BODY_BYTES + 1)


def _seeds(frame: DataFrame, name: str | Column) -> Column:
    column, kind = _column(frame, name)
    if not isinstance(kind, types.IntegralType):
        raise TypeError(f"{name} holds {kind.simpleString()}, not whole numbers; functions.xxhash64 makes some")
    # A negative seed is the API's way to ask for none.
    return column.cast("long").bitwiseAND(2**63 - 1)


def _decoded(rows: Sequence[_Row], name: str) -> Inputs:
    values, unusable = [row[name] for row in rows], {}
    for item, value in enumerate(values):
        if isinstance(value, bytes) and len(value) > MAX_BODY_BYTES:
            unusable[item] = str(too_large(name))
        elif isinstance(value, bytes):
            try:
                values[item] = value.decode()
            except UnicodeDecodeError as error:
                unusable[item] = f"{name}: is not UTF-8 at byte {error.start}"
    inputs = _inputs.texts(values, name, nulls=True)
    return inputs._replace(unusable=inputs.unusable | unusable)


def _parts(batches: Iterator[pyarrow.Array]) -> Iterator[list[_Row]]:
    for batch in batches:
        part: list[_Row] = []
        size = 0
        for scalar in batch:
            part.append(row := scalar.as_py())
            size += len(row["text"] or b"")
            if len(part) == _PART_ROWS or size >= _PART_BYTES:
                yield part
                part, size = [], 0
        if part:
            yield part


def _fields(names: Iterable[str]) -> dict[str, types.DataType]:
    return {name: _TYPES[name] for name in names}


def _struct(fields: Mapping[str, types.DataType]) -> types.StructType:
    return types.StructType([types.StructField(name, kind) for name, kind in fields.items()])


def _with_results(
    frame: DataFrame,
    given: Mapping[str, Column],
    model: Model,
    work: _Work,
    fields: Mapping[str, types.DataType],
    list_name: str | None,
    prefix: str,
) -> DataFrame:
    """Each input has one row with `fields`, or else any number, which go in a list. Only `given` leave the JVM."""
    if not isinstance(model, Model):
        raise TypeError(f"`model` must be a gpt2_server.Model, not a {type(model).__name__}")
    columns = {list_name: types.ArrayType(_struct(fields))} if list_name else fields
    link, schema = model._link, _struct({**columns, "error": _TEXT})
    arrow_type = to_arrow_type(schema)

    def record(result: list[Any] | Refusal) -> _Row:
        if isinstance(result, Refusal):
            return {"error": result.reason}
        rows = [{name: getattr(row, name) for name in fields} for row in result]
        return {list_name: rows} if list_name else rows[0]

    def gpt2_server(batches: Iterator[pyarrow.Array]) -> Iterator[pyarrow.Array]:
        for part in _parts(batches):
            yield pyarrow.array(map(record, work(link, _decoded(part, "text"), part)), arrow_type)

    # Spark would run a deterministic function a second time for a filter on its results.
    function = arrow_udf(gpt2_server, schema).asNondeterministic()  # type: ignore[call-overload]
    names = {name: prefix + ("generated_text" if name == "text" else name) for name in schema.names}
    holder = "_gpt2_server_results"
    frame = frame.withColumn(
        holder, function(functions.struct(*(column.alias(name) for name, column in given.items())))
    )
    # Spark takes names that differ only in case for the same.
    if renames := renamed_inputs(frame.columns, names.values(), str.lower):
        frame = frame.withColumnsRenamed(renames)
    return frame.select("*", *(functions.col(holder)[name].alias(new) for name, new in names.items())).drop(holder)
