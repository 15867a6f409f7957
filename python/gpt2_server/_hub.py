"""Turns what Python programs tell huggingface_hub and transformers into the variables that the binary reads."""

import os
import sys
from collections.abc import Mapping
from typing import Any

OFFLINE, NO_TOKEN = "HF_HUB_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"


def restrictions() -> dict[str, str]:
    """huggingface_hub reads its variables once, into constants that a running program may set."""
    constants = sys.modules.get("huggingface_hub.constants")
    return {name: "1" for name in (OFFLINE, NO_TOKEN) if getattr(constants, name, False)}


def variables(
    token: str | bool | None, local_files_only: bool, cache_dir: str | os.PathLike[str] | None
) -> dict[str, str]:
    chosen = {OFFLINE: "1"} if local_files_only else {}
    if cache_dir is not None:
        chosen["HF_HUB_CACHE"] = os.path.abspath(os.path.expanduser(cache_dir))
    if isinstance(token, str):
        # A blank token must not give way to the stored one.
        chosen |= {"HF_TOKEN": token, NO_TOKEN: "0" if token.strip() else "1"}
    elif isinstance(token, bool):
        chosen[NO_TOKEN] = "0" if token else "1"
    elif token is not None:
        raise TypeError(f"the hub's token must be a string, True, False or None, not {type(token).__name__}")
    return chosen


def pipeline_settings(
    token: str | bool | None, local_files_only: bool | None, model_kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns `Model`'s arguments about the hub, and the rest of `model_kwargs`."""
    others = dict(model_kwargs)

    def one_of(name: str, outer: Any) -> Any:
        inner = others.pop(name, None)
        if outer is not None and inner is not None and outer != inner:
            raise ValueError(f"`{name}` has another value in `model_kwargs`; give it once")
        return inner if outer is None else outer

    return {
        "hf_token": one_of("token", token),
        "local_files_only": bool(one_of("local_files_only", local_files_only)),
        "cache_dir": others.pop("cache_dir", None),
    }, others
