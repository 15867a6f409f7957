"""Reads the columns of a pandas, Polars or Arrow table, and adds results to it. None of them is imported unasked."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ._inputs import arrow_cells
from ._rows import NextToken

# Cells become Python objects only so many at a time.
SLICE_ROWS = 65_536
RESULT_TYPES: dict[str, type] = {
    **dict.fromkeys(("word", "token", "error"), str),
    **dict.fromkeys(("scored_tokens", "position", "token_id", "start", "end", "rank", "layer", "correct"), int),
    **dict.fromkeys(("logprob", "probability", "surprisal", "perplexity", "bits_per_byte", "difference"), float),
    **dict.fromkeys(("entropy", "variance"), float),
    "alternatives": list,
}

Columns = Mapping[str, tuple[type, Sequence[Any]]]
"""The type and the values of each new column. A `list` is one of `NextToken`."""


def renamed_inputs(inputs: Sequence[Any], results: Iterable[str], fold: Callable[[Any], Any] = str) -> dict[Any, str]:
    """New names for the input's columns that have a result's name. As in the command, they start with `input_`."""
    clashing = {fold(name) for name in results}
    taken, renames = clashing | {fold(name) for name in inputs}, {}
    for position, name in enumerate(inputs, 1):
        if fold(name) in clashing and name not in renames:
            numbered = (f"input_{name}_{number}" for number in itertools.count(position))
            renames[name] = next(new for new in itertools.chain([f"input_{name}"], numbered) if fold(new) not in taken)
            taken.add(fold(renames[name]))
    return renames


def _plain(kind: type, values: Sequence[Any]) -> Sequence[Any]:
    return [each and [token._asdict() for token in each] for each in values] if kind is list else values


class Frame:
    nulls_may_be_words = False

    def __init__(self, table: Any, names: Iterable[Any]) -> None:
        self.table, self.names = table, list(names)

    def cells(self, name: Any) -> Iterator[Any]:
        """A null is None."""
        if (count := self.names.count(name)) != 1:
            problem = f"{count} columns" if count else "no column"
            raise ValueError(f"the table has {problem} named {name!r}; it has {', '.join(map(repr, self.names))}")
        slices = (self._slice(name, start) for start in range(0, len(self.table), SLICE_ROWS))
        return (cell for cells in slices for cell in cells)

    def _slice(self, name: Any, start: int) -> list[Any]:
        raise NotImplementedError

    def joined(self, rows: Sequence[int] | None, results: Columns, picks: Sequence[int]) -> Any:
        """The table's `rows`, or all of them, each beside the row of `results` that it picks."""
        raise NotImplementedError


class Pandas(Frame):
    nulls_may_be_words = True

    def __init__(self, table: Any) -> None:
        levels = [name for name in table.index.names if name is not None and name not in table.columns]
        super().__init__(table, [*table.columns, *levels])

    def _slice(self, name: Any, start: int) -> list[Any]:
        part = self.table.iloc[start : start + SLICE_ROWS]
        cells = part[name] if name in part.columns else part.index.get_level_values(name)
        return [None if is_null else cell for cell, is_null in zip(cells.tolist(), cells.isna().tolist(), strict=True)]

    def joined(self, rows: Sequence[int] | None, results: Columns, picks: Sequence[int]) -> Any:
        import numpy
        import pandas

        table = self.table if rows is None else self.table.iloc[numpy.asarray(rows)]
        table = table.rename(columns=renamed_inputs(table.columns, results))
        for name, (kind, values) in results.items():
            dtype = {int: "Int64" if None in values else "int64", float: "float64", list: object}.get(kind)
            table[name] = pandas.Series(_plain(kind, values), dtype=dtype).array.take(numpy.asarray(picks))
        return table


class Polars(Frame):
    def __init__(self, table: Any) -> None:
        self._is_lazy = hasattr(table, "collect")
        table = table.collect() if self._is_lazy else table
        super().__init__(table, table.columns)

    def _slice(self, name: Any, start: int) -> list[Any]:
        return list(self.table[name].slice(start, SLICE_ROWS).to_list())

    def joined(self, rows: Sequence[int] | None, results: Columns, picks: Sequence[int]) -> Any:
        import polars

        types: dict[type, Any] = {int: polars.Int64, float: polars.Float64, str: polars.String}
        types[list] = polars.List(polars.Struct({name: types[RESULT_TYPES[name]] for name in NextToken._fields}))
        table = self.table if rows is None else self.table[polars.Series(list(rows), dtype=polars.UInt32)]
        picked = polars.Series(list(picks), dtype=polars.UInt32)
        added = (polars.Series(name, _plain(kind, values), types[kind]) for name, (kind, values) in results.items())
        table = table.rename(renamed_inputs(self.names, results)).hstack([each.gather(picked) for each in added])
        return table.lazy() if self._is_lazy else table


class Arrow(Frame):
    def __init__(self, table: Any) -> None:
        super().__init__(table, table.schema.names)

    def _slice(self, name: Any, start: int) -> list[Any]:
        return arrow_cells(self.table[name].slice(start, SLICE_ROWS))

    def joined(self, rows: Sequence[int] | None, results: Columns, picks: Sequence[int]) -> Any:
        import pyarrow

        types = {int: pyarrow.int64(), float: pyarrow.float64(), str: pyarrow.string()}
        types[list] = pyarrow.list_(pyarrow.struct({name: types[RESULT_TYPES[name]] for name in NextToken._fields}))
        table = self.table if rows is None else self.table.take(pyarrow.array(rows, pyarrow.int64()))
        if renames := renamed_inputs(self.names, results):
            table = table.rename_columns([renames.get(name, name) for name in self.names])
        picked = pyarrow.array(picks, pyarrow.int64())
        for name, (kind, values) in results.items():
            table = table.append_column(name, pyarrow.array(_plain(kind, values), types[kind]).take(picked))
        return table


def frame_of(table: Any) -> Frame:
    """A library that made the table has been imported already."""
    for library, classes, wrapper in [
        ("pandas", ["DataFrame"], Pandas),
        ("polars", ["DataFrame", "LazyFrame"], Polars),
        ("pyarrow", ["Table", "RecordBatch"], Arrow),
    ]:
        if library in sys.modules and isinstance(table, tuple(getattr(sys.modules[library], name) for name in classes)):
            frame: Frame = wrapper(table)
            return frame
    raise TypeError(f"the table must be a frame of pandas or Polars, or an Arrow table, not a {type(table).__name__}")
