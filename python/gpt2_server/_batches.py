"""Sends a list of inputs as concurrent requests, so that the server's batch stays full."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar

from ._client import Body
from ._connections import Cancellation
from ._errors import RequestError, UnsendableError
from ._inputs import Inputs
from ._link import Link
from ._progress import Progress
from ._rows import Refusal
from ._waiting import WAKE_SECONDS

# Twice the server's usual batch, so that a sequence is waiting whenever another one ends.
GENERATING_REQUESTS = 64
# Reading a text fills a step alone, so a few requests of many texts are enough.
READING_REQUESTS, MAX_GROUP_TEXTS, MAX_GROUP_CHARACTERS = 4, 64, 8192
INPUT_FIELDS = {"prompt", "messages", "input", "context", "tokens"}
ROW_FIELDS = {"group_by", "order_by", "row_numbers"}
INPUT_CODES = {"context_length_exceeded", "no_token_allowed"}
# Only these words tell a prompt that passes `max_length` from a `max_length` that is wrong.
LONG_PROMPT = "the prompt alone has"

Result = TypeVar("Result")
Ask = Callable[[str, Body], Any]
Send = Callable[[Sequence[int], Ask], list[Result]]


def is_about_input(error: RequestError) -> bool:
    """Whether other inputs might be accepted with the same settings."""
    if error.status == 413:
        return not isinstance(error, UnsendableError) or error.param in INPUT_FIELDS | ROW_FIELDS
    return error.code in INPUT_CODES or error.param in INPUT_FIELDS or LONG_PROMPT in str(error)


def _groups(lengths: Iterable[tuple[int, int]]) -> Iterator[list[int]]:
    group: list[int] = []
    characters = 0
    for item, length in lengths:
        if group and (len(group) == MAX_GROUP_TEXTS or characters + length > MAX_GROUP_CHARACTERS):
            yield group
            group, characters = [], 0
        group.append(item)
        characters += length
    if group:
        yield group


class Batch(NamedTuple):
    """A call on several inputs. Each gets a result in its place."""

    link: Link
    items: Sequence[Any]
    progress: bool | None = None
    nulls: bool = False
    """Whether an input that is refused gets a `Refusal` as its result. Otherwise the call fails."""
    unusable: Mapping[int, str] = {}
    """The inputs that are refused unsent, with the reasons."""

    @classmethod
    def of(cls, link: Link, inputs: Inputs, progress: bool | None) -> "Batch":
        return cls(link, inputs.items, progress, inputs.nulls, inputs.unusable)

    def generate_each(self, send: Callable[[int, Ask], Result]) -> list[Any]:
        """Calls `send` with each position."""
        singles = ([item] for item in self._usable())
        return self._gather(lambda group, ask: [send(group[0], ask)], singles, GENERATING_REQUESTS)

    def read_in_groups(self, send: Send[Result], length_of: Callable[[int], int] | None = None) -> list[Any]:
        """Calls `send` with several positions, for each of which it returns a result."""
        lengths = ((item, length_of(item) if length_of else len(self.items[item])) for item in self._usable())
        return self._gather(send, _groups(lengths), READING_REQUESTS)

    def _usable(self) -> Iterator[int]:
        return (item for item in range(len(self.items)) if item not in self.unusable)

    def _narrowing(self, send: Send[Result], group: Sequence[int], ask: Ask) -> list[Any]:
        """Halves a group that is refused, until its parts fit the server's memory or the input at fault is found."""
        try:
            return send(group, ask)
        except RequestError as error:
            if not is_about_input(error):
                raise
            if len(group) == 1:
                if self.nulls:
                    return [Refusal(str(error))]
                error.item = group[0] if len(self.items) > 1 else None
                raise
        half = len(group) // 2
        return self._narrowing(send, group[:half], ask) + self._narrowing(send, group[half:], ask)

    def _gather(self, send: Send[Result], unsent: Iterator[list[int]], requests: int) -> list[Result]:
        results: list[Any] = [None] * len(self.items)
        for item, reason in self.unusable.items():
            results[item] = Refusal(reason)
        if len(self.unusable) < len(self.items):
            # On this thread, Ctrl-C can end a long download.
            self.link.server()
        cancellation, bar = Cancellation(), Progress(len(self.items) - len(self.unusable), self.progress)
        ask = functools.partial(self.link.ask, group=cancellation)
        pending: dict[Future[list[Result]], list[int]] = {}
        pool = ThreadPoolExecutor(requests, thread_name_prefix="gpt2-server")
        try:
            while True:
                for group in itertools.islice(unsent, requests - len(pending)):
                    pending[pool.submit(self._narrowing, send, group, ask)] = group
                if not pending:
                    return results
                finished, _ = wait(pending, WAKE_SECONDS, FIRST_COMPLETED)
                bar.advance(sum(len(pending[future]) for future in finished))
                for future in finished:
                    for item, result in zip(pending.pop(future), future.result(), strict=True):
                        results[item] = result
        finally:
            cancellation.cancel()
            pool.shutdown(wait=False, cancel_futures=True)
            bar.close()
