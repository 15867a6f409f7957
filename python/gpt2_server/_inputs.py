"""Checks what a caller passes as texts, token ids or conversations."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any, Literal, NamedTuple

Message = Mapping[str, Any]
Text = str | Sequence[int]
"""A text, or its token ids."""
OnError = Literal["raise", "null"]


class Inputs(NamedTuple):
    items: list[Any]
    is_list: bool
    """Whether a list of inputs was given, and not one input."""
    nulls: bool
    """Whether an input that cannot be used gets nulls. Otherwise it fails the call."""
    unusable: dict[int, str]
    """The reason for each position that holds no input."""


def gives_nulls(on_error: OnError) -> bool:
    if on_error not in ("raise", "null"):
        raise ValueError(f'`on_error` must be "raise" or "null", not {on_error!r}')
    return on_error == "null"


def listed(items: Iterable[Any], name: str) -> list[Any]:
    """Refuses what would iterate over something else than its rows, or in no fixed order."""
    if hasattr(type(items), "columns") or isinstance(items, Mapping | Set | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"{name} must be a text, or a list or column of texts, not a {type(items).__name__}")
    return [_plain(item) for item in (arrow_cells(items) if hasattr(items, "to_pylist") else items)]


def arrow_cells(column: Any) -> list[Any]:
    """Arrow does not check that a string is UTF-8. One that is not is refused by itself when it is sent."""
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:
        cells = column.cast("large_binary").to_pylist()
        return [None if cell is None else cell.decode(errors="surrogateescape") for cell in cells]


def _plain(value: Any) -> Any:
    """Python's own value for one of Arrow's, NumPy's or PyTorch's."""
    if isinstance(value, str):
        return value
    return value.as_py() if hasattr(value, "as_py") else value.tolist() if hasattr(value, "tolist") else value


def _are_ids(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(i, Integral) and not isinstance(i, bool) for i in value)


def _is_one(given: Any, nulls: bool) -> bool:
    return isinstance(given, str) or (nulls and (isinstance(given, bytes) or not isinstance(given, Iterable)))


def _sorted_out(items: list[Any], is_list: bool, accepts: Callable[[Any], bool], name: str, nulls: bool) -> Inputs:
    unusable = {}
    for item, value in enumerate(items):
        if not accepts(value):
            if not nulls:
                raise TypeError(
                    f"item {item} of {name} is {value!r:.40}, not a text; drop or fill missing values first"
                )
            unusable[item] = f"{name}: is null" if value is None else f"{name}: {value!r:.40} is not a text"
    return Inputs(items, is_list, nulls, unusable)


def strings(given: Any, name: str, nulls: bool = False) -> Inputs:
    is_one = _is_one(given, nulls)
    items = [given] if is_one else listed(given, name)
    return _sorted_out(items, not is_one, lambda value: isinstance(value, str), name, nulls)


def texts(given: Any, name: str, nulls: bool = False) -> Inputs:
    """Each is a string or a list of token ids. A table's column of numbers is a mistake, and not one text's ids."""
    if hasattr(given, "as_py"):
        given = given.as_py()
    is_one = _is_one(given, nulls)
    items = [given] if is_one else listed(given, name)
    is_column = hasattr(given, "to_list") or hasattr(given, "to_pylist")
    if not is_one and not is_column and items and _are_ids(items):
        items, is_one = [items], True
    return _sorted_out(items, not is_one, lambda value: isinstance(value, str) or _are_ids(value), name, nulls)


def id_lists(given: Any, nulls: bool) -> Inputs:
    """An id, a list of them, or a list of such lists."""
    given = _plain(given)
    found = [given] if _is_one(given, True) else listed(given, "ids")
    if _are_ids(found):
        return Inputs([found], False, nulls, {})
    unusable = {item: f"ids: {ids!r:.40} is not a list of ids" for item, ids in enumerate(found) if not _are_ids(ids)}
    if unusable and not nulls:
        raise TypeError(f"ids must be whole numbers, in a list or in lists, not {given!r:.40}")
    return Inputs(found, not _is_one(given, True), nulls, unusable)


def conversations(given: Any, nulls: bool = False) -> Inputs:
    """A text stands for one message from the user."""
    is_one = _is_one(given, nulls)
    found = [given] if is_one else listed(given, "messages")
    if found and isinstance(found[0], Mapping):
        return Inputs([found], False, nulls, {})

    def conversation(one: Any) -> Any:
        if isinstance(one, str):
            return [{"role": "user", "content": one}]
        return one if _is_one(one, True) else listed(one, "messages")

    each = [conversation(one) for one in found]
    return _sorted_out(each, not is_one, lambda value: isinstance(value, list), "messages", nulls)
