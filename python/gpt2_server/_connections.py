"""HTTP connections to one server, which are kept between calls and can be broken off from another thread."""

import contextlib
import http.client
import os
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError
from http.client import HTTPConnection, HTTPResponse
from urllib.parse import urlsplit

from ._waiting import Response

CONNECT_SECONDS = 30
MAX_IDLE_CONNECTIONS = 64
# A gateway forgets an idle connection after some minutes, and a request on it would then hang.
MAX_IDLE_SECONDS = 120

Idle = deque[tuple[HTTPConnection, float]]


class Cancellation:
    """Ends a group of calls. The server stops working on a request when its connection closes."""

    def __init__(self) -> None:
        self._cancelled, self._lock = threading.Event(), threading.Lock()
        self._sockets: set[socket.socket] = set()

    def cancel(self) -> None:
        with self._lock:
            self._cancelled.set()
            for each in self._sockets:
                _shut(each)

    def pause(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise CancelledError

    @contextlib.contextmanager
    def watching(self, connected: socket.socket) -> Iterator[None]:
        with self._lock:
            self.pause(0)
            self._sockets.add(connected)
        try:
            yield
        finally:
            with self._lock:
                self._sockets.remove(connected)


def _shut(connected: socket.socket) -> None:
    """Unlike `close`, this ends the connection even if a forked process has a copy of it."""
    with contextlib.suppress(OSError):
        connected.shutdown(socket.SHUT_RDWR)


def _close_all(idle: Idle) -> None:
    with contextlib.suppress(IndexError):
        while True:
            idle.pop()[0].close()


class Connections:
    """A deque's operations are atomic, so there is no lock here for a fork to find held."""

    def __init__(self, url: str, key: str | None) -> None:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"{url!r} is not a URL such as http://localhost:8000")
        self._kind = http.client.HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._host, self._port, self._root = parts.hostname, parts.port, parts.path.rstrip("/").removesuffix("/v1")
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        self._idle: Idle = deque()
        self._process = os.getpid()
        weakref.finalize(self, _close_all, self._idle)

    def close(self) -> None:
        _close_all(self._idle)

    def _take_idle(self) -> HTTPConnection | None:
        if self._process != os.getpid():
            # These came through a fork, and the parent still uses them.
            self.close()
            self._process = os.getpid()
        with contextlib.suppress(IndexError):
            connection, since = self._idle.pop()
            if time.monotonic() - since < MAX_IDLE_SECONDS:
                return connection
            connection.close()
            self.close()
        return None

    def _connect(self) -> HTTPConnection:
        connection = self._kind(self._host, self._port, timeout=CONNECT_SECONDS)
        connection.response_class = Response
        connection.connect()
        return connection

    @contextlib.contextmanager
    def exchange(self, path: str, data: bytes | None, group: Cancellation) -> Iterator[HTTPResponse]:
        """The connection is kept if the caller reads the response to its end."""
        with contextlib.ExitStack() as stack:
            response = None
            if kept := self._take_idle():
                # The other side may have closed it meanwhile. No request changes anything, so it is safe to repeat.
                with contextlib.suppress(OSError, http.client.HTTPException):
                    response = stack.enter_context(self._exchange_on(kept, path, data, group))
            if response is None or response.status == http.HTTPStatus.REQUEST_TIMEOUT:
                group.pause(0)
                response = stack.enter_context(self._exchange_on(self._connect(), path, data, group))
            yield response

    @contextlib.contextmanager
    def _exchange_on(
        self, connection: HTTPConnection, path: str, data: bytes | None, group: Cancellation
    ) -> Iterator[HTTPResponse]:
        connected, process, is_reusable = connection.sock, os.getpid(), False
        try:
            with group.watching(connected):
                # A busy server takes its time to read a request.
                connected.settimeout(None)
                connection.request("GET" if data is None else "POST", self._root + path, data, self._headers)
                with connection.getresponse() as response:
                    yield response
                    is_reusable = response.isclosed() and not response.will_close
        finally:
            if is_reusable and len(self._idle) < MAX_IDLE_CONNECTIONS:
                self._idle.append((connection, time.monotonic()))
            else:
                if process == os.getpid():
                    _shut(connected)
                connection.close()
