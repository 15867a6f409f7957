"""Asks for one text's reply in pages, when it is too large for the server to make at once."""

from collections.abc import Callable, Iterator
from typing import Any

from ._errors import RequestError, UnsendableError

FIRST_PAGE = 4096


def _may_fit_in_pages(error: RequestError) -> bool:
    return not isinstance(error, UnsendableError) and (error.status == 413 or error.param == "input")


def replies(ask_for: Callable[[range | None], Any], total_of: Callable[[Any], int]) -> Iterator[Any]:
    """The whole reply, or else its pages. `total_of` reads from a page how many units the whole has."""
    try:
        yield ask_for(None)
        return
    except RequestError as error:
        if not _may_fit_in_pages(error):
            raise
    start, size, total = 0, FIRST_PAGE, 1
    while start < total:
        try:
            reply = ask_for(range(start, start + size))
        except RequestError as error:
            if size == 1 or not _may_fit_in_pages(error):
                raise
            size //= 2
            continue
        yield reply
        start, total = start + size, total_of(reply)
