"""Calls to one server: JSON there and back, typed errors, and waiting while it is busy."""

import contextlib
import http.client
import json
import time
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from ._child import Child
from ._connections import Cancellation, Connections
from ._errors import BusyError, Error, ServerError, UnreachableError, from_reply, refusal

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.02, 1.0
# The server's limit. It hangs up on a body that is far larger, and its reason would be lost.
MAX_BODY_BYTES = 2 << 20
# A process's sockets close a moment before it can be seen to have ended.
DYING_SECONDS = 2.0
Body = Mapping[str, Any]


def _plain(value: Any) -> Any:
    """Turns NumPy's and PyTorch's numbers and arrays into Python's."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent to the server")


def _member(name: str, value: Any) -> bytes:
    try:
        spelled = json.dumps({name: value}, default=_plain, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
        return spelled[1:-1].encode()
    except UnicodeEncodeError as error:
        found = f"U+{ord(error.object[error.start]):X}, a lone surrogate"
        raise refusal(f"{name}: holds {found}, which is half a character or a byte that is not UTF-8", name) from None
    except (TypeError, ValueError) as error:
        # The other inputs have been checked, but a message may hold anything.
        if name != "messages":
            raise
        raise refusal(f"messages: {error}", name) from None


def _encode(body: Body) -> bytes:
    members = {name: _member(name, value) for name, value in body.items()}
    data = b"{%b}" % b",".join(members.values())
    if len(data) > MAX_BODY_BYTES:
        raise too_large(max(members, key=lambda name: len(members[name])))
    return data


def too_large(param: str) -> Error:
    return refusal(f"{param}: too large; a request may have {MAX_BODY_BYTES:,} bytes", param, 413, "request_too_large")


class Client:
    def __init__(self, url: str, key: str | None, busy_timeout: float, child: Child | None = None) -> None:
        self._connections, self._busy_timeout, self._answered_at = Connections(url, key), busy_timeout, 0.0
        self.url, self.child = url, child

    def close(self) -> None:
        self._connections.close()
        if self.child:
            self.child.stop()

    @contextlib.contextmanager
    def _exchange(self, path: str, data: bytes | None, group: Cancellation) -> Iterator[http.client.HTTPResponse]:
        if self.child:
            self.child.check()
        try:
            with self._connections.exchange(path, data, group) as response:
                if response.status == 200:
                    yield response
                    return
                refused = self._refusal(response)
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            group.pause(0)
            if self.child:
                self.child.check(DYING_SECONDS)
            raise UnreachableError(f"no answer from gpt2-server at {self.url}: {error}") from error
        raise refused

    def _refusal(self, response: http.client.HTTPResponse) -> Error:
        try:
            return from_reply(response.status, json.load(response))
        except (ValueError, LookupError, TypeError, AttributeError):
            # A proxy has answered, or some other kind of server.
            message = f"{self.url} answered {response.status} {response.reason}"
            return from_reply(response.status, {"error": {"message": message}})

    @contextlib.contextmanager
    def _accepted(self, path: str, body: Body | None, group: Cancellation) -> Iterator[http.client.HTTPResponse]:
        """Tries again while the server is busy, for as long as it keeps answering this client's other calls."""
        data = None if body is None else _encode(body)
        began, pause = time.monotonic(), FIRST_PAUSE_SECONDS
        with contextlib.ExitStack() as stack:
            while True:
                try:
                    response = stack.enter_context(self._exchange(path, data, group))
                    break
                except BusyError:
                    if time.monotonic() - max(began, self._answered_at) >= self._busy_timeout:
                        raise
                group.pause(pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            self._answered_at = time.monotonic()
            yield response

    def ask(self, path: str, body: Body | None = None, group: Cancellation | None = None) -> Any:
        with self._accepted(path, body, group or Cancellation()) as response:
            return json.load(response)

    def events(self, path: str, body: Body) -> Generator[Any, None, None]:
        """Raises here if the request is refused. Closing or dropping the result cancels the request."""
        events = self._events(path, body)
        next(events)
        return events

    def _events(self, path: str, body: Body) -> Generator[Any, None, None]:
        with self._accepted(path, body, Cancellation()) as response:
            yield None
            for data in (line.removeprefix(b"data:").strip() for line in response if line.startswith(b"data:")):
                if data == b"[DONE]":
                    response.read()
                    return
                event = json.loads(data)
                if "error" in event:
                    raise from_reply(500 if event["error"]["type"] == "server_error" else 400, event)
                yield event
        raise ServerError("the stream ended before the reply did")
