"""The work behind `Model.score_table`."""

import itertools
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import _scoring, _surprisal, _table_units
from ._batches import Ask, Batch, is_about_input
from ._errors import RequestError
from ._frames import RESULT_TYPES, Columns, Frame, frame_of
from ._link import Link
from ._options import TableScoring, check_names
from ._rows import Refusal
from ._surprisal import Record
from ._table_units import Row, Unit, Units

# Checking is quick, so its requests are as large as the smallest memory budget takes.
CHECKED_ROWS, CHECKED_CHARACTERS = 4096, 256 * 1024
FIGURES = {
    "totals": ["scored_tokens", "logprob", "surprisal", "perplexity"],
    "words": ["position", "word", "start", "end", "logprob", "surprisal"],
    "tokens": ["position", "token", "token_id", "start", "end", "logprob", "surprisal"],
}


class Layout(NamedTuple):
    """The columns that the caller named."""

    texts: list[Any]
    contexts: list[Any]
    groups: list[Any]
    order: Any
    one_text: bool

    @classmethod
    def of(cls, column: Any, context_column: Any, group_by: Any, order_by: Any, one_text: bool) -> "Layout":
        def listed(names: Any) -> list[Any]:
            is_several = isinstance(names, Iterable) and not isinstance(names, str)
            return [] if names is None else list(names) if is_several else [names]

        if len(listed(order_by)) > 1:
            raise ValueError("`order_by` takes one column")
        order_by = next(iter(listed(order_by)), None)
        layout = cls(listed(column), listed(context_column), listed(group_by), order_by, one_text)
        for is_wrong, problem in [
            (not layout.texts or len({*layout.labels}) < len(layout.texts), "name each column to score once"),
            ({*layout.texts} & {*layout.contexts, *layout.groups, order_by}, "the text's own column is named twice"),
            (
                len(layout.contexts) not in (0, 1, len(layout.texts)),
                "give one `context_column`, or one for each column",
            ),
            (layout.is_grouped and (layout.contexts or layout.is_paired), "groups of rows have no context or pairs"),
            (layout.groups and one_text, "`one_text` does not go with `group_by`"),
        ]:
            if is_wrong:
                raise ValueError(problem)
        return layout

    @property
    def is_grouped(self) -> bool:
        return bool(self.groups or self.order is not None or self.one_text)

    @property
    def labels(self) -> list[Any]:
        """What each column's results are named after. Pairs that share their text are told apart by their contexts."""
        return self.texts if len({*self.texts}) == len(self.texts) else self.contexts

    @property
    def is_paired(self) -> bool:
        return len(self.texts) > 1

    def units(self, frame: Frame, column: int, missing: str | None, nulls: bool) -> Units:
        name = self.texts[column]
        if self.is_grouped:
            keys = _table_units.keys(frame, self.groups) if self.groups else itertools.repeat("all")
            places = None if self.order is None else _table_units.places(frame, self.order)
            return _table_units.groups(_table_units.texts(frame, name, missing), keys, places)
        contexts: Iterable[str | None] = itertools.repeat(None)
        if self.contexts:
            contexts = _table_units.texts(frame, self.contexts[column % len(self.contexts)], missing)
        # A row that stands alone and gets nulls takes neither reading of a null.
        cells = _table_units.texts(frame, name, "empty" if nulls else missing)
        return _table_units.single_rows(cells, contexts, (nulls and cell is None for cell in frame.cells(name)))

    def body(self, keyed_rows: Sequence[tuple[Row, str]], fields: Mapping[str, Any]) -> dict[str, Any]:
        rows = [row for row, _ in keyed_rows]
        body = {"input": [row.text for row in rows], "row_numbers": [row.number for row in rows], "table": True}
        if self.is_grouped:
            body["group_by"] = [key for _, key in keyed_rows]
        if self.order is not None:
            body["order_by"] = [row.place for row in rows]
        if self.contexts:
            body["context"] = [row.context for row in rows]
        return {**body, **fields}


def _keyed_rows(units: Iterable[Unit]) -> list[tuple[Row, str]]:
    return [(row, unit.key) for unit in units for row in unit.rows]


def _packs(units: Sequence[Unit]) -> Iterator[list[Unit]]:
    pack, rows, characters = list[Unit](), 0, 0
    for unit in units:
        rows, characters = rows + len(unit.rows), characters + unit.characters()
        if pack and (rows > CHECKED_ROWS or characters > CHECKED_CHARACTERS):
            yield pack
            pack, rows, characters = [], len(unit.rows), unit.characters()
        pack.append(unit)
    if pack:
        yield pack


def _check(link: Link, layout: Layout, units: Sequence[Unit], fields: Mapping[str, Any]) -> None:
    """Has the server make its stops, in the table's order. An input that it refuses is reported when it is scored."""
    try:
        link.ask(_surprisal.SURPRISAL, layout.body(sorted(_keyed_rows(units)), {**fields, "check_only": True}))
    except RequestError as error:
        if not is_about_input(error):
            raise
        if half := len(units) // 2:
            _check(link, layout, units[:half], fields)
            _check(link, layout, units[half:], fields)


class Scored(NamedTuple):
    """One column's figures."""

    records: list[list[Record]]
    """Those of each distinct row: one for each layer, or for each of its words or tokens in each layer."""
    slot_of_row: Sequence[int]


def _score(batch: Batch, layout: Layout, units: Units, by: str, fields: Mapping[str, Any]) -> Scored:
    distinct, slots = _table_units.distinct(units.all)
    unusable = {item: "input: is null" for item, unit in enumerate(distinct) if unit.is_null}

    def send(group: Sequence[int], ask: Ask) -> list[list[list[Record]]]:
        body = layout.body(_keyed_rows(distinct[item] for item in group), fields)
        # A text with no words keeps its row, with nulls.
        found = iter(_surprisal.entries(ask, body, by, is_indivisible=len(group) == 1))
        return [[_surprisal.records(next(found), by) or [{}] for _ in distinct[item].rows] for item in group]

    try:
        results = batch._replace(items=distinct, unusable=unusable).read_in_groups(
            send, lambda item: distinct[item].characters()
        )
    except RequestError as error:
        error.item = None if error.item is None else distinct[error.item].rows[0].number
        raise
    records: list[list[Record]] = []
    for unit, result in zip(distinct, results, strict=True):
        records += [[{"error": result.reason}]] * len(unit.rows) if isinstance(result, Refusal) else result
    rows = zip(units.unit_of_row, units.index_of_row, strict=True)
    return Scored(records, array("q", (slots[unit][index] for unit, index in rows)))


def _compared(names: Sequence[Any], columns: Sequence[Scored]) -> Scored:
    """Puts the columns' figures side by side. The first column holds the acceptable text."""

    def compare(texts: Sequence[Record]) -> Record:
        record = {
            f"{name}_{key}": value for name, text in zip(names, texts, strict=True) for key, value in text.items()
        }
        for key in ("layer", "error"):
            record[key] = next((text[key] for text in texts if key in text), None)
        if all(text.get("scored_tokens") for text in texts):
            record["difference"] = min(text["surprisal"] for text in texts[1:]) - texts[0]["surprisal"]
            record["correct"] = int(record["difference"] > 0)
        return record

    found: dict[tuple[int, ...], int] = {}
    slots = zip(*(column.slot_of_row for column in columns), strict=True)
    slot_of_row = array("q", (found.setdefault(each, len(found)) for each in slots))
    layers = (zip(*(c.records[slot] for c, slot in zip(columns, each, strict=True)), strict=False) for each in found)
    return Scored([list(map(compare, each)) for each in layers], slot_of_row)


def _result_types(layout: Layout, by: str, nulls: bool, options: Mapping[str, Any]) -> dict[str, type]:
    """The command's columns."""
    names, has_distribution = list(FIGURES[by]), by != "totals" or layout.is_grouped or bool(layout.contexts)
    if options.get("entropy") or options.get("variance"):
        names += ["bits_per_byte"] * (by == "totals") + ["entropy", "rank"] * has_distribution
    names += _surprisal.optional_names(options, has_distribution)
    types = {name: RESULT_TYPES[name] for name in names}
    if layout.is_paired:
        each = {f"{column}_{name}": types[name] for column in layout.labels for name in names if name != "layer"}
        types = each | {name: RESULT_TYPES[name] for name in ["difference", "correct", *{"layer"} & {*names}]}
    return types | ({"error": str} if nulls else {})


def _joined(frame: Frame, scored: Scored, types: Mapping[str, type]) -> Any:
    columns: Columns = {
        name: (kind, [record.get(name) for each in scored.records for record in each]) for name, kind in types.items()
    }
    if all(len(each) == 1 for each in scored.records):
        return frame.joined(None, columns, scored.slot_of_row)
    starts, rows, picks = [0, *itertools.accumulate(map(len, scored.records))], array("q"), array("q")
    for row, slot in enumerate(scored.slot_of_row):
        picks.extend(range(starts[slot], starts[slot + 1]))
        rows.extend([row] * len(scored.records[slot]))
    return frame.joined(rows, columns, picks)


def score_table(link: Link, table: Any, layout: Layout, by: str, nulls: bool, options: Mapping[str, Any]) -> Any:
    check_names(options, TableScoring.__annotations__)
    _surprisal.check_unit(by)
    if "context" in options:
        raise TypeError("a table's contexts are in a column; name it with `context_column`")
    if layout.is_paired and by != "totals":
        raise ValueError("pairs are compared by their totals; score one column to get its words or tokens")
    frame, fields, types = frame_of(table), dict(options), _result_types(layout, by, nulls, options)
    batch = Batch(link, (), fields.pop("progress", None), nulls)
    columns = [layout.units(frame, column, fields.get("missing"), nulls) for column in range(len(layout.texts))]
    if not layout.is_grouped:
        if not (layout.is_paired or layout.contexts or fields.get("isolated")):
            _scoring.stop_at_single_words(link, frame.cells(layout.texts[0]))
        # A later run of single words is no reason to stop.
        fields["isolated"] = True
    for pack in itertools.chain.from_iterable(_packs(units.all) for units in columns):
        _check(link, layout, pack, fields)
    scored = [_score(batch, layout, units, by, fields) for units in columns]
    together = _compared(layout.labels, scored) if layout.is_paired else scored[0]
    return _joined(frame, together, types)
