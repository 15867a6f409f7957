"""A stand-in for gpt-2-simple's loading and generating: `import gpt2_server.simple as gpt2`."""

import contextlib
import functools
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

from . import _child, _tokens
from ._batches import Ask, Batch
from ._errors import StartError
from ._model import Model

__all__ = [
    "Session",
    "download_gpt2",
    "generate",
    "generate_to_file",
    "is_gpt2_downloaded",
    "load_gpt2",
    "reset_session",
    "start_tf_sess",
]

_END_OF_TEXT = "<|endoftext|>"
_DELIMITER = "=" * 20 + "\n"
# Samples are written this many at a time, so that a run that is interrupted keeps most of its work.
_BLOCK = 128
_OLD_SIZES = {"117M": "124M", "345M": "355M"}
_Path = str | os.PathLike[str]


class Session:
    """Holds the loaded model, where gpt-2-simple has a TensorFlow session."""

    def __init__(self, **settings: Any) -> None:
        # gpt-2-simple has no settings but those of a call.
        self._settings = {"precision": "f32", "generation_defaults": "server", **settings}
        self._model: Model | None = None

    def close(self) -> None:
        if self._model:
            self._model.close()
        self._model = None


def start_tf_sess(threads: int = -1, server: None = None, **settings: Any) -> Session:
    """`settings` are those of `gpt2_server.Model`, such as `precision` and `memory_limit`."""
    if server is not None:
        raise TypeError("`server` is TensorFlow's; to use a running gpt2-server, see Model.connect")
    return Session(threads=threads if threads > 0 else None, **settings)


def reset_session(sess: Session, threads: int = -1, server: None = None) -> Session:
    sess.close()
    return start_tf_sess(
        threads, server, **{name: value for name, value in sess._settings.items() if name != "threads"}
    )


def _pull(model_name: str, **variables: str) -> None:
    command = [_child.binary(), "pull", _OLD_SIZES.get(model_name, model_name)]
    quiet = subprocess.DEVNULL if variables else None
    if subprocess.call(command, stdout=subprocess.DEVNULL, stderr=quiet, env=_child.environment() | variables):
        raise StartError(f"{model_name} could not be downloaded")


def download_gpt2(model_dir: _Path = "models", model_name: str = "124M") -> None:
    """Downloads the same weights from Hugging Face's hub, into its cache. A copy in `model_dir` is used instead."""
    if not Path(model_dir, model_name).is_dir():
        _pull(model_name)


def is_gpt2_downloaded(model_dir: _Path = "models", model_name: str = "124M") -> bool:
    try:
        if not Path(model_dir, model_name).is_dir():
            _pull(model_name, HF_HUB_OFFLINE="1")
    except StartError:
        return False
    return True


def load_gpt2(
    sess: Session,
    checkpoint: str = "latest",
    run_name: str = "run1",
    checkpoint_dir: _Path = "checkpoint",
    model_name: str | None = None,
    model_dir: _Path = "models",
    multi_gpu: bool = False,
    reuse: bool = False,
) -> None:
    """Loads `checkpoint_dir/run_name`, or the pretrained `model_name`. The last two arguments change no text."""
    folder = Path(model_dir, model_name) if model_name else Path(checkpoint_dir, run_name)
    source: _Path = folder.absolute() if checkpoint == "latest" else folder.absolute() / checkpoint
    if not folder.is_dir():
        if not model_name or checkpoint != "latest":
            raise StartError(f"there is no folder {folder}; for a pretrained model, give model_name='124M'")
        source = _OLD_SIZES.get(model_name, model_name)
    sess.close()
    sess._model = Model(source, **sess._settings)


def _truncated(text: str, prefix: str, truncate: str, include_prefix: bool) -> str:
    """As in gpt-2-simple, a text in which `truncate` is not found stays whole, with its prefix."""
    start = len(prefix) if not include_prefix and text.startswith(prefix) else 0
    end = text.find(truncate, start)
    return text[start:end] if end >= 0 else text


def generate(
    sess: Session | None = None,
    run_name: str = "run1",
    checkpoint_dir: _Path = "checkpoint",
    model_name: str | None = None,
    model_dir: _Path = "models",
    sample_dir: _Path = "samples",
    return_as_list: bool = False,
    truncate: str | None = None,
    destination_path: _Path | None = None,
    sample_delim: str = _DELIMITER,
    prefix: str | None = None,
    seed: int | None = None,
    nsamples: int = 1,
    batch_size: int | None = 1,
    length: int = 1023,
    temperature: float = 0.7,
    top_k: int = 0,
    top_p: float = 0.0,
    include_prefix: bool = True,
) -> list[str] | None:
    """Prints samples, or writes or returns them. They always run as a batch, whatever `batch_size` is.

    If the session has no model, the one that the arguments name is loaded.
    """
    session, prefix = sess or Session(), prefix or ""
    if session._model is None:
        load_gpt2(session, "latest", run_name, checkpoint_dir, model_name, model_dir)
    assert session._model is not None
    link, context = session._model._link, session._model.info["max_model_len"]
    ids, draws = _tokens.encode(link.ask, prefix), random.Random(None if seed is None else int(seed))
    seeds = [seed if sample == 0 and seed is not None else draws.getrandbits(63) for sample in range(nsamples)]
    filters = {"top_p": top_p} if top_p > 0 else {"top_k": top_k}
    options = {"max_tokens": max(0, min(length, context - 1 - len(ids))), "temperature": temperature, **filters}
    # gpt-2-simple runs to `length`, past any end token, and cuts afterwards. Stopping at the cut gives the same text.
    whole: dict[str, Any] = {"ignore_eos": True}
    early = {} if truncate == _END_OF_TEXT else {**whole, "stop": truncate}

    def sample(first: int, item: int, ask: Ask) -> str:
        for ending in (early, whole):
            [reply] = _tokens.generate(ask, ids, seed=seeds[first + item], **options, **ending)
            text = _tokens.decode(ask, ids + reply.ids)
            # The server's stop strings do not see end tokens, so one may have matched across such a token.
            if reply.finish_reason == "length" or (truncate and truncate in text[len(prefix) :]):
                break
        return (_truncated(text, prefix, truncate, include_prefix) if truncate else text).lstrip("\n")

    texts: list[str] = []
    with contextlib.ExitStack() as stack:
        out = stack.enter_context(open(destination_path, "w", encoding="utf-8")) if destination_path else sys.stdout
        for first in range(0, nsamples, _BLOCK):
            block = Batch(link, seeds[first : first + _BLOCK]).generate_each(functools.partial(sample, first))
            texts += block if return_as_list else []
            if destination_path or not return_as_list:
                out.writelines(f"{text}\n{sample_delim if nsamples > 1 else ''}" for text in block)
                out.flush()
    return texts if return_as_list else None


def generate_to_file(
    sess: Session | None = None,
    run_name: str = "run1",
    checkpoint_dir: _Path = "checkpoint",
    model_name: str | None = None,
    model_dir: _Path = "models",
    truncate: str | None = None,
    destination_path: _Path = "gpt_2_gen_texts.txt",
    **arguments: Any,
) -> None:
    """As `generate`, into a UTF-8 file."""
    where = (sess, run_name, checkpoint_dir, model_name, model_dir)
    generate(*where, truncate=truncate, destination_path=destination_path, **arguments)


def __getattr__(name: str) -> Any:
    raise AttributeError(f"gpt2_server.simple loads and generates, and has no `{name}`; use gpt-2-simple for that")
