"""Sorts a table's rows into units, which are what one request must hold whole: a group, or else a single row.

The server has the rules for reading them. This only sees to it that no row is sent, and no text scored, twice.
"""

import hashlib
import math
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from ._errors import refusal
from ._frames import Frame

MAX_KEY_CHARACTERS = 32
KEY_SEPARATOR = "\x1f"


class Row(NamedTuple):
    number: int
    """Its position in the table, or that of the first row like it."""
    text: str
    context: str | None
    place: float | str | None


class Unit(NamedTuple):
    key: str
    rows: list[Row]
    is_null: bool = False
    """Whether it is a single row that has no text, and so gets nulls unsent."""

    def characters(self) -> int:
        return sum(len(row.text) + len(row.context or "") + len(self.key) for row in self.rows)


class Units(NamedTuple):
    all: list[Unit]
    unit_of_row: Sequence[int]
    index_of_row: Sequence[int]
    """Which of its unit's rows each row of the table is."""


def texts(frame: Frame, name: Any, missing: str | None) -> Iterator[str]:
    for number, cell in enumerate(frame.cells(name)):
        if cell is None and frame.nulls_may_be_words and missing != "empty":
            problem = (
                f"row {number}: {name!r} is missing, and pandas reads words such as NA, null and None so; if the "
                'cell is empty, set `missing` to "empty"; if it is such a word, read the file with '
                'keep_default_na=False, and set `missing` to "text"'
            )
            raise refusal(problem, "missing")
        if not isinstance(cell, str | Integral | None) or isinstance(cell, bool):
            raise TypeError(f"row {number}: {name!r} holds {cell!r:.40}, not a text; read that column as strings")
        yield "" if cell is None else str(cell)


def _is_null(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def keys(frame: Frame, names: Sequence[Any]) -> Iterator[str]:
    """A long cell, such as the sentence itself, would fill a request if each row carried it."""

    def part(cell: Any) -> str:
        text = "" if _is_null(cell) else str(cell).strip()
        is_short = len(text) <= MAX_KEY_CHARACTERS and text.isprintable()
        return text if is_short else hashlib.sha256(ascii(text).encode()).hexdigest()[:MAX_KEY_CHARACTERS]

    return (KEY_SEPARATOR.join(map(part, cells)) for cells in zip(*map(frame.cells, names), strict=True))


def places(frame: Frame, name: Any) -> Iterator[float | str | None]:
    for cell in frame.cells(name):
        is_number = isinstance(cell, int | float | Real) and not isinstance(cell, bool) and math.isfinite(cell)
        yield None if _is_null(cell) else float(cell) if is_number else str(cell)


def single_rows(cells: Iterable[str], contexts: Iterable[str | None], are_null: Iterable[bool]) -> Units:
    found, unit_of_row = dict[tuple[str, str | None, bool], int](), array("q")
    units: list[Unit] = []
    for number, (text, context, is_null) in enumerate(zip(cells, contexts, are_null, strict=False)):
        unit_of_row.append(found.setdefault((text, context, is_null), len(units)))
        if unit_of_row[-1] == len(units):
            units.append(Unit("", [Row(number, text, context, None)], is_null))
    return Units(units, unit_of_row, array("q", [0]) * len(unit_of_row))


def groups(cells: Iterable[str], row_keys: Iterable[str], row_places: Iterator[float | str | None] | None) -> Units:
    unit_of_row, index_of_row = array("q"), array("q")
    units: list[Unit] = []
    numbers: dict[str, int] = {}
    indices: dict[tuple[int, float | str | None, str], int] = {}
    for number, (text, key) in enumerate(zip(cells, row_keys, strict=False)):
        if (unit := numbers.setdefault(key, len(units))) == len(units):
            units.append(Unit(key, []))
        rows, place = units[unit].rows, next(row_places) if row_places else None
        index = indices.setdefault((unit, place, text), len(rows)) if row_places else len(rows)
        if index == len(rows):
            rows.append(Row(number, text, None, place))
        unit_of_row.append(unit)
        index_of_row.append(index)
    return Units(units, unit_of_row, index_of_row)


def _content(unit: Unit) -> tuple[Hashable, list[int]]:
    """What is the same in units that get the same figures, and the order of the unit's rows in it."""
    order, found = list(range(len(unit.rows))), [row.place for row in unit.rows]
    if all(isinstance(place, float) for place in found) and len(set(found)) == len(found):
        order.sort(key=lambda index: found[index] or 0)
        return tuple(unit.rows[index].text for index in order), order
    order.sort(key=lambda index: str(found[index]))
    return (unit.is_null, *(unit.rows[index][1:] for index in order)), order


def distinct(units: Sequence[Unit]) -> tuple[list[Unit], list[list[int]]]:
    """The first unit of each content. For each row of each unit, also its index among all the rows of those."""
    firsts, slots, count = list[Unit](), list[list[int]](), 0
    known: dict[Hashable, list[int]] = {}
    for unit in units:
        content, order = _content(unit)
        if content not in known:
            known[content], count = [count + index for index in order], count + len(order)
            firsts.append(unit)
        slots.append([slot for _, slot in sorted(zip(order, known[content], strict=True))])
    return firsts, slots
