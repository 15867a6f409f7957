"""A model's link to its server. It survives a pickle, a fork and the server's death, and never changes the model."""

import json
import os
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any, TypeVar

from . import _servers
from ._client import Body
from ._connections import Cancellation
from ._errors import UnreachableError
from ._recipes import Private, Recipe, Remote
from ._servers import Card, Server

Result = TypeVar("Result")


class Link:
    recipe: Recipe
    _server: Server | None
    _card: Card | None
    _digest: str
    _process: int

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self._is_copy, self._is_closed = recipe, False, False
        self._use(_servers.open_latest(recipe, self))

    def __getstate__(self) -> str:
        """One string, because the pickle of a structure also shows which of its equal parts are the same object."""
        if isinstance(self.recipe, Remote) and not self._is_copy and self._process == os.getpid():
            # Its server may have been reloaded since, and a cache must not take the new model for the old.
            with suppress(UnreachableError):
                self._card = card = self.recipe.card(self.server().client)
                self._digest = card["digest"]
        return json.dumps([isinstance(self.recipe, Private), self.recipe, self._digest])

    def __setstate__(self, state: str) -> None:
        is_private, fields, self._digest = json.loads(state)
        self.recipe = Private(*fields) if is_private else Remote(*fields)
        self._is_copy, self._is_closed, self._process, self._server, self._card = True, False, os.getpid(), None, None

    def __str__(self) -> str:
        return f"{self._card['id']} at {self._card['precision']}" if self._card else self.recipe.source

    def server(self) -> Server:
        """Starts it, if this process has none that is running."""
        if self._is_closed:
            raise UnreachableError("the model has been closed")
        server = self._server
        if server and self._process == os.getpid() and not server.has_ended():
            return server
        self._is_copy |= self._process != os.getpid()
        if isinstance(self.recipe, Remote) and not self._is_copy:
            return self._use(_servers.open_latest(self.recipe, self))
        return self._use(_servers.open_again(self.recipe, self._digest, self, keeps=self._is_copy))

    def _use(self, server: Server) -> Server:
        self._server, self._card, self._digest, self._process = server, server.card, server.card["digest"], os.getpid()
        return server

    def card(self) -> Card:
        return self._card or self.server().card

    def close(self) -> None:
        self._is_closed, server, self._server = isinstance(self.recipe, Private), self._server, None
        if server:
            _servers.leave(server, self)

    def _call(self, call: Callable[[Server], Result]) -> Result:
        """A private server that dies gets one successor for each call, in case the call is what kills it."""
        server = self.server()
        try:
            return call(server)
        except UnreachableError:
            if not server.has_ended():
                raise
        return call(self.server())

    def _checked(self, server: Server, reply: Any) -> Any:
        """A copy, pickled or forked, is part of a job, which must not mix two models. The original follows reloads."""
        if fingerprint := reply.get("system_fingerprint"):
            card = server.card_of(fingerprint)
            if self._is_copy and (card is None or card["digest"] != self._digest):
                raise _servers.changed(self.recipe)
            if card:
                self._card, self._digest = card, card["digest"]
        return reply

    def ask(self, path: str, body: Body | None = None, group: Cancellation | None = None) -> Any:
        def call(server: Server) -> Any:
            named = None if body is None else {"model": server.card["id"], **body}
            return self._checked(server, server.client.ask(path, named, group))

        return self._call(call)

    def events(self, path: str, body: Body) -> Generator[Any, None, None]:
        def checked(server: Server, events: Generator[Any, None, None]) -> Generator[Any, None, None]:
            with closing(events):
                yield from (self._checked(server, event) for event in events)

        return self._call(lambda to: checked(to, to.client.events(path, {"model": to.card["id"], **body})))
