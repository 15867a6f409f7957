"""What the doors that add columns to a table have in common."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any


def renamed_inputs(inputs: Sequence[Any], results: Iterable[str], fold: Callable[[Any], Any] = str) -> dict[Any, str]:
    """New names for the input's columns that have a result's name. As in the command, they start with `input_`."""
    clashing = {fold(name) for name in results}
    taken, renames = clashing | {fold(name) for name in inputs}, {}
    for name in inputs:
        if fold(name) in clashing and name not in renames:
            new = name
            while fold(new) in taken:
                new = f"input_{new}"
            taken.add(fold(new))
            renames[name] = new
    return renames
