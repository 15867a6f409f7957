"""Waits that Ctrl-C can end. On Windows it breaks no blocking call, so Python hears it only between short ones."""

import io
import queue
import socket
from collections.abc import Callable
from http.client import HTTPResponse
from typing import Any, TypeVar

WAKE_SECONDS = 0.2

Item = TypeVar("Item")


def retrying(attempt: Callable[[], Item]) -> Item:
    """Repeats a wait that has a timeout, until it has a result."""
    while True:
        try:
            return attempt()
        except (TimeoutError, queue.Empty) as error:
            # A connection that the system has given up on raises the same class, with a number.
            if getattr(error, "errno", None) is not None:
                raise


class _Reader(io.RawIOBase):
    """Python's own reader of a socket is spoilt by its first timeout."""

    def __init__(self, connected: socket.socket, original: io.BufferedReader) -> None:
        # The original keeps the socket open after its connection has let go of it.
        self._connected, self._original = connected, original

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return retrying(lambda: self._connected.recv_into(buffer))

    def close(self) -> None:
        self._original.close()
        super().close()


class Response(HTTPResponse):
    """It takes as long as its work does."""

    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        sock.settimeout(WAKE_SECONDS)
        self.fp = io.BufferedReader(_Reader(sock, self.fp))
