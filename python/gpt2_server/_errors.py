"""What can go wrong, by what the caller can do about it."""

from typing import Any


class Error(Exception):
    """The base of this package's errors. The attributes are None where they do not apply."""

    status: int | None = None
    """The HTTP status."""
    code: str | None = None
    """The API's error code."""
    param: str | None = None
    """The request field at fault."""
    item: int | None = None
    """The position of the input at fault in a list, from 0."""

    def __str__(self) -> str:
        return super().__str__() if self.item is None else f"item {self.item}: {super().__str__()}"


class StartError(Error):
    """The model could not be found or loaded, or a setting is wrong."""


class ModelChangedError(StartError):
    """A copy of a `Model` found other weights than the original had."""


class RequestError(Error, ValueError):
    """The server refused a request, and would refuse it again."""


class ContextLengthError(RequestError):
    """A text is longer than the model's context."""


class UnsendableError(RequestError):
    """A request was refused before it reached the server."""


class AuthenticationError(Error):
    """The server needs an API key, or another one."""


class BusyError(Error):
    """The server stayed busy or unready for longer than `busy_timeout`."""


class ServerError(Error):
    """The model failed on this request, or the server stopped during it."""


class UnreachableError(Error):
    """The server is not running, or the connection to it broke."""


class ModelWarning(UserWarning):
    """A warning that the server gave while it started."""


def from_reply(status: int, reply: Any) -> Error:
    detail = reply["error"]
    kind: type[Error]
    if detail.get("code") == "context_length_exceeded":
        kind = ContextLengthError
    elif status == 401:
        kind = AuthenticationError
    elif status in (429, 503):
        kind = BusyError
    else:
        kind = RequestError if status < 500 else ServerError
    error = kind(detail["message"])
    error.status, error.code, error.param = status, detail.get("code"), detail.get("param")
    return error


def refusal(message: str, param: str | None, status: int = 400, code: str | None = None) -> Error:
    error = UnsendableError(message)
    error.status, error.code, error.param = status, code, param
    return error
