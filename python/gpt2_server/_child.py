"""Runs the binary as a private server. `src/cli/owner.rs` is the other half."""

import contextlib
import importlib.metadata
import json
import logging
import os
import queue
import re
import secrets
import select
import shutil
import stat
import subprocess
import sys
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

from . import _hub
from ._errors import ModelWarning, StartError, UnreachableError
from ._waiting import WAKE_SECONDS, retrying

NAME = "gpt2-server"
FILE_NAME = f"{NAME}.exe" if sys.platform == "win32" else NAME
# On Windows, a child with a hidden console of its own opens no window, and gets no Ctrl-C or Ctrl-Break from ours.
HIDDEN_CONSOLE: int = getattr(subprocess, "CREATE_NO_WINDOW", 0)
LOG = logging.getLogger("gpt2_server")
LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING}
DOWNLOAD = re.compile(r"(waiting for another process that is )?downloading ")
# Any other GPT2_* variable is meant for some other server, and could change this one's answers.
INHERITED = {"GPT2_MEMORY_LIMIT", "GPT2_GPU_MEMORY_LIMIT", "GPT2_THREADS"}
FIXED = {"host", "port", "api_key", "api_key_file", "admin_key", "cors_origin", "log_format"}
# A stream may be left unread for as long as a person stays in a debugger.
DEFAULTS = {"client_timeout": 86_400}
MAX_KEPT_LINES = 20
EXIT_SECONDS = 5

Opening = queue.SimpleQueue[dict[str, str] | None]

_running: "weakref.WeakSet[subprocess.Popen[bytes]]" = weakref.WeakSet()
# A fork waits for this, since one in the middle of a start would get pipes that nothing knows to close.
_spawning = threading.RLock()


def binary() -> str:
    """The program that GPT2_SERVER_BINARY names, or else the wheel's own, which need not be on the path."""
    if chosen := os.environ.get("GPT2_SERVER_BINARY"):
        return chosen
    for distribution in importlib.metadata.distributions(name=NAME):
        for file in distribution.files or []:
            if file.name == FILE_NAME and (path := Path(str(file.locate()))).is_file():
                return str(path)
    # `pip install --target` puts it here, and records another place.
    if (beside := Path(__file__).parents[1] / "bin" / FILE_NAME).is_file():
        # Spark unpacks an archive without its files' modes.
        if not os.access(beside, os.X_OK):
            with contextlib.suppress(OSError):
                beside.chmod(beside.stat().st_mode | stat.S_IXUSR)
        return str(beside)
    if on_path := shutil.which(NAME):
        return on_path
    raise StartError(f"the {NAME} program is missing; install the wheel again, or set GPT2_SERVER_BINARY")


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GPT2_") or name in INHERITED}
    kept.pop("PORT", None)
    return kept | _hub.restrictions() | {"RUST_LOG": "warn,gpt2_server=info,gpt2_server::http=warn"}


def has_gpu() -> bool:
    """Whether the program finds a GPU. A software adapter is none."""
    try:
        listed = subprocess.run(
            [binary(), "devices"], capture_output=True, env=environment(), check=False, creationflags=HIDDEN_CONSOLE
        ).stdout
    except OSError as error:
        raise StartError(f"cannot run {binary()}: {error}") from error
    return any(line.startswith(b"gpu:") and b": software, " not in line for line in listed.splitlines())


def flags(settings: Mapping[str, Any]) -> list[str]:
    """Spells `memory_limit="1GiB"` as `--memory-limit=1GiB`. A list repeats its flag, and a dict becomes JSON."""
    spelled = []
    for name, setting in sorted({**DEFAULTS, **settings}.items()):
        if name in FIXED:
            raise TypeError(f"a private server has no `{name}`; start {NAME} yourself, and use Model.connect")
        flag = f"--{name.replace('_', '-')}"
        for value in setting if isinstance(setting, list | tuple) else [setting]:
            if value is True:
                spelled.append(flag)
            # Every switch is named --no-something. False for any other name goes on, for the server to refuse.
            elif value is not None and not (value is False and name.startswith("no_")):
                spelled.append(f"{flag}={json.dumps(value) if isinstance(value, dict) else value}")
    return spelled


def _message(line: bytes) -> dict[str, str]:
    """A line of the log, or the server's answer. Plain text, such as a panic's message, counts as an error."""
    with contextlib.suppress(ValueError):
        if isinstance(message := json.loads(line), dict):
            return message
    return {"level": "ERROR", "message": line.decode(errors="replace").rstrip()}


def _entry(message: Mapping[str, str]) -> tuple[int, str]:
    return LEVELS.get(message.get("level", ""), logging.INFO), message.get("message", "")


def _relay(log: IO[bytes], opening: Opening, errors: deque[str]) -> None:
    """Passes the messages up to the server's answer to the thread that waits for it, and logs the rest."""
    with log:
        messages = map(_message, log)
        for message in messages:
            opening.put(message)
            if message.keys() == {"url"}:
                break
        opening.put(None)
        for level, text in map(_entry, messages):
            LOG.log(level, "%s", text)
            if level == logging.ERROR:
                errors.append(text)


def _close_pipe(process: "subprocess.Popen[bytes]") -> None:
    cast(IO[bytes], process.stdin).close()


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    _close_pipe(process)
    if os.getpid() == owner:
        try:
            process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _disown_all() -> None:
    """A forked process has a copy of each pipe, which would keep the server alive after its owner has died."""
    for process in _running:
        _close_pipe(process)
    _spawning.release()


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    return level


if sys.platform != "win32":
    os.register_at_fork(before=_spawning.acquire, after_in_parent=_spawning.release, after_in_child=_disown_all)


class Child:
    """A server that answers only to `key`, and ends when this object or this process does."""

    def __init__(self, arguments: Sequence[str], variables: Mapping[str, str], folder: str | None = None) -> None:
        program = binary()
        # A relative path would be looked for in `folder`.
        command = [os.path.abspath(shutil.which(program) or program), "--for-owner", "--log-format=json", *arguments]
        self.key, self._owner = secrets.token_urlsafe(32), os.getpid()
        self._errors: deque[str] = deque(maxlen=MAX_KEPT_LINES)
        variables = {**environment(), **variables}
        try:
            with _spawning:
                # In a process group of its own, it does not get the Ctrl-C that is meant to cancel one call.
                self._process = subprocess.Popen(
                    command,
                    # A buffer has a lock, which a fork would find held by the thread that relays the log.
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    # One pipe keeps the log's warnings ahead of the answer.
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    cwd=folder,
                    env=variables,
                    start_new_session=True,
                    creationflags=HIDDEN_CONSOLE,
                )
                _running.add(self._process)
        except OSError as error:
            raise StartError(f"cannot run {program}: {error}") from error
        self.stop = weakref.finalize(self, _stop, self._process, self._owner)
        opening = Opening()
        relayed = (self._process.stdout, opening, self._errors)
        self._relay = threading.Thread(target=_relay, args=relayed, name=f"{NAME} log", daemon=True)
        try:
            self._relay.start()
            self.url = self._wait_until_ready(opening)
        except BaseException:
            self.stop()
            raise

    def _wait_until_ready(self, opening: Opening) -> str:
        # A server that refuses its flags may have gone already, and then its answer says why.
        with contextlib.suppress(OSError):
            os.write(cast(IO[bytes], self._process.stdin).fileno(), f"{self.key}\n".encode())
        while (message := retrying(lambda: opening.get(timeout=WAKE_SECONDS))) is not None:
            if message.keys() == {"url"}:
                return message["url"]
            if message.keys() == {"error"}:
                raise StartError(message["error"])
            level, text = _entry(message)
            if level == logging.ERROR:
                self._errors.append(text)
            elif level == logging.WARNING:
                warnings.warn(text, ModelWarning, stacklevel=_callers_level())
            elif DOWNLOAD.match(text):
                print(text, file=sys.stderr)
            else:
                LOG.info("%s", text)
        ending = f"{NAME} ended with status {self._process.wait()} before it was ready"
        raise StartError("\n".join([ending, *self._errors]))

    def has_ended(self, patience: float = 0) -> bool:
        if not self.stop.alive:
            return True
        if os.getpid() == self._owner:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(patience)
            return self._process.returncode is not None
        # A forked process cannot wait for its parent's child, but it has a copy of the log's pipe.
        log, hangups = cast(IO[bytes], self._process.stdout), select.poll()
        if log.closed:
            return True
        hangups.register(log, select.POLLHUP)
        return bool(hangups.poll(1000 * patience))

    def has_died(self) -> bool:
        """Whether it is known to have ended unasked."""
        return self.stop.alive and os.getpid() == self._owner and self.has_ended()

    def ending(self) -> str:
        if not self.has_died():
            return "the model has been closed"
        self._relay.join(EXIT_SECONDS)
        return "\n".join([f"{NAME} ended with status {self._process.returncode}", *self._errors])

    def check(self, patience: float = 0) -> None:
        """Raises unless the server is running. Once it has ended, anyone may be listening on its port."""
        if self.has_ended(patience):
            raise UnreachableError(self.ending())
