"""The servers that this process uses. Equal models share one."""

import json
import os
import sys
import threading
import weakref
from collections import deque
from typing import Any

from ._child import LOG
from ._errors import ModelChangedError
from ._recipes import Recipe

# A worker gets a new copy of its model with each task, so the servers that copies started last outlive their users.
MAX_KEPT_SERVERS = 4
MAX_KNOWN_FINGERPRINTS = 64
# Replicas behind one address may differ, so the one that made a reply may take some tries to reach again.
CARD_TRIES = 16

Card = dict[str, Any]


def changed(recipe: Recipe) -> ModelChangedError:
    return ModelChangedError(
        f"{recipe.source} has other weights, tokenizer, precision or defaults than when this Model was made; "
        "give each machine the same files or hub commit (NAME@COMMIT) and `precision`, and make the Model again"
    )


class Server:
    """A client, with the model's entry in `/v1/models` as `card`."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self.client = recipe, recipe.open()
        try:
            self.card: Card = recipe.card(self.client)
        except BaseException:
            self.client.close()
            raise
        self._cards: dict[str, Card] = {self.card["fingerprint"]: self.card}
        self.users: weakref.WeakSet[object] = weakref.WeakSet()

    def has_ended(self) -> bool:
        return self.client.child is not None and self.client.child.has_ended()

    def card_of(self, fingerprint: str) -> Card | None:
        """The model that made a reply, which a reload may have put in the first one's place."""
        if known := self._cards.get(fingerprint):
            return known
        for _ in range(CARD_TRIES):
            card: Card = self._recipe.card(self.client)
            if card["fingerprint"] == fingerprint:
                self._cards = (self._cards if len(self._cards) < MAX_KNOWN_FINGERPRINTS else {}) | {fingerprint: card}
                return card
        return None


_lock = threading.RLock()
_shared: "weakref.WeakValueDictionary[str, Server]" = weakref.WeakValueDictionary()
_kept: deque[Server] = deque(maxlen=MAX_KEPT_SERVERS)


def _renew_lock() -> None:
    """The thread that held it may not have come through the fork."""
    global _lock
    _lock = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)


def _key(recipe: Recipe, wanted: str) -> str:
    return json.dumps([recipe, recipe.surroundings(), wanted])


def _running(key: str) -> Server | None:
    server = _shared.get(key)
    if server and (child := server.client.child) and child.has_ended():
        if child.has_died():
            LOG.warning("%s; starting another", child.ending())
        _end(server)
        return None
    return server


def _end(server: Server) -> None:
    if server in _kept:
        _kept.remove(server)
    server.client.close()


def open_latest(recipe: Recipe, user: object) -> Server:
    """Only a new server can tell what the model's files hold now. It gives way to a running one that has the same."""
    new = Server(recipe)
    with _lock:
        key = _key(recipe, new.card["digest"])
        server = _shared[key] = _running(key) or new
        server.users.add(user)
    if server is not new:
        new.client.close()
    return server


def open_again(recipe: Recipe, wanted: str, user: object, *, keeps: bool) -> Server:
    """A server of the model whose digest is `wanted`."""
    with _lock:
        key = _key(recipe, wanted)
        if not (server := _running(key)):
            server = Server(recipe)
            if server.card["digest"] != wanted:
                server.client.close()
                raise changed(recipe)
            _shared[key] = server
            if keeps:
                _kept.append(server)
        server.users.add(user)
        return server


def leave(server: Server, user: object) -> None:
    """Ends the server if this was its last user."""
    with _lock:
        server.users.discard(user)
        if not server.users:
            _end(server)
