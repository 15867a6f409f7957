"""How any process reaches a model: by starting a private server, or by connecting to a running one."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from . import _child
from ._client import Client

BUSY_SECONDS = 600.0
MAX_THREADS = 1024
THREADS_IN_CONFIG = re.compile(rb"^\s*[\"']?threads[\"']?\s*=", re.MULTILINE)


def _cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


class Private(NamedTuple):
    flags: Sequence[str]
    variables: Mapping[str, str]
    """Only those that come from `Model`'s arguments. Each process adds its own environment."""
    relative_paths: Sequence[str]
    folder: str | None
    """Where those paths start from."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], variables: Mapping[str, str]) -> "Private":
        flags = _child.flags(settings)
        # A value may be a list of NAME=PATH, and a model's name may be that of a folder under models/.
        named = {part for flag in flags for part in [flag.partition("=")[2], *re.split("[=,]", flag)[1:]] if part}
        paths = {path for name in named for path in (name, os.path.join("models", name))}
        relative = sorted(path for path in paths if not os.path.isabs(path) and os.path.exists(path))
        has_config = settings.get("config") is not None
        return cls(flags, variables, relative, os.getcwd() if relative or has_config else None)

    @property
    def source(self) -> str:
        return self._values("model")[0]

    def _values(self, name: str) -> list[str]:
        return [flag.partition("=")[2] for flag in self.flags if flag.startswith(f"--{name}=")]

    def _working_folder(self) -> str | None:
        """On another machine, files that were shipped with a job lie in the worker's own folder."""
        paths = (os.path.join(self.folder or "", path) for path in [".", *self.relative_paths])
        return self.folder if all(map(os.path.exists, paths)) else None

    def _states_threads(self) -> bool:
        configs = (Path(self._working_folder() or "", config) for config in self._values("config"))
        is_in_config = any(config.is_file() and THREADS_IN_CONFIG.search(config.read_bytes()) for config in configs)
        return bool(self._values("threads") or os.environ.get("GPT2_THREADS") or is_in_config)

    def _allowed_threads(self) -> dict[str, str]:
        """The server heeds CPU affinity and quotas by itself. OpenMP's variable lists a count for each nesting."""
        allowed = re.fullmatch(r"\s*0*([1-9][0-9]{0,8})\s*(,.*)?", os.environ.get("OMP_NUM_THREADS", ""))
        if not allowed or self._states_threads():
            return {}
        return {"GPT2_THREADS": str(min(int(allowed[1]), len(_cores()), MAX_THREADS))}

    def surroundings(self) -> list[Any]:
        """What else must be the same for two models to share a server."""
        allowed, inherited = self._allowed_threads(), [os.environ.get(name) for name in sorted(_child.INHERITED)]
        # A server that has every core serves forked workers best alone. A count of threads is meant for each worker.
        process = os.getpid() if allowed or self._states_threads() else None
        return [allowed, inherited, _cores(), process]

    def open(self) -> Client:
        child = _child.Child(self.flags, {**self._allowed_threads(), **self.variables}, self._working_folder())
        return Client(child.url, child.key, BUSY_SECONDS, child)

    def card(self, client: Client) -> Any:
        return client.ask("/v1/models")["data"][0]


class Remote(NamedTuple):
    url: str
    name: str | None
    api_key: str | None
    busy_timeout: float

    @property
    def source(self) -> str:
        return f"{self.name or 'the default model'} at {self.url}"

    def surroundings(self) -> list[Any]:
        return []

    def open(self) -> Client:
        return Client(self.url, self.api_key, self.busy_timeout)

    def card(self, client: Client) -> Any:
        return client.ask(f"/v1/models/{quote(self.name)}") if self.name else client.ask("/v1/models")["data"][0]


Recipe = Private | Remote
