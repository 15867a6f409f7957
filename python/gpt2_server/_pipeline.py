"""A stand-in for transformers' text-generation pipeline."""

import itertools
import os
import random
from collections.abc import Iterator, Mapping
from typing import Any

from . import _child, _hub, _inputs
from ._batches import Ask, Batch
from ._errors import Error
from ._generation import CHAT
from ._model import Model
from ._options import check_names
from ._pipeline_call import OWN, Arguments, Call
from ._pipeline_parts import Tokenizer, model_part
from ._pipeline_settings import check_known, check_support

# The flags that may be given beside transformers' arguments.
SERVER_SETTINGS = {
    *("activation", "assume", "base_model", "chat_template", "draft_model", "precision"),
    *("gpu_memory_limit", "max_batch", "memory_limit", "threads"),
}
PRECISIONS = {"auto": "f32", "float32": "f32", "float": "f32", "float16": "f16", "half": "f16", "bfloat16": "f16"}
# How many inputs are taken from an iterator at a time.
BLOCK = 256

# Until `set_seed`, seeds come from the system, so that forked workers do not all draw the same ones.
_seeds: random.Random = random.SystemRandom()


def set_seed(seed: int) -> None:
    """Makes the pipelines' samples repeatable from here on. A seed gives other text than it does in PyTorch."""
    global _seeds
    _seeds = random.Random(int(seed))


class TextGenerationPipeline:
    """Made by `pipeline`. It takes the calls of transformers' class of this name, and gives its results."""

    def __init__(self, model: Model, arguments: Mapping[str, Any]) -> None:
        self._model = model
        self._link = link = model._link
        self.tokenizer = Tokenizer(link.ask, link.ask("/tokenizer_info"))
        self.model, self.task = model_part(self.tokenizer), "text-generation"
        self._arguments = Arguments(arguments, self.tokenizer)
        if "prefix" not in self._arguments.own:
            self._arguments.own |= Arguments({"prefix": self.tokenizer._stated["prefix"]}, self.tokenizer).own
        check_support(self._arguments.settings, link)

    def close(self) -> None:
        """Ends the server, and frees its memory."""
        self._model.close()

    def __call__(self, text_inputs: Any, *, progress: bool | None = None, **arguments: Any) -> Any:
        given = Arguments(arguments, self.tokenizer)
        call = Call(self._arguments, given, self._link, self.tokenizer, self._model.info)
        if isinstance(text_inputs, Iterator):
            first = list(itertools.islice(text_inputs, 1))
            text_inputs = itertools.chain(first, text_inputs)
            if not (first and isinstance(first[0], Mapping)):
                return self._run_lazily(text_inputs, call)
        if isinstance(text_inputs, str):
            return self._run([text_inputs], call, progress)[0]
        inputs = _inputs.listed(text_inputs, "text_inputs")
        if inputs and isinstance(inputs[0], Mapping):
            return self._run([inputs], call, progress)[0]
        return self._run(inputs, call, progress)

    def _run_lazily(self, inputs: Iterator[Any], call: Call) -> Iterator[list[dict[str, Any]]]:
        done = 0
        while block := list(itertools.islice(inputs, BLOCK)):
            try:
                results = self._run(block, call, False)
            except Error as error:
                error.item = None if error.item is None else done + error.item
                raise
            yield from results
            done += len(block)

    def _run(self, inputs: list[Any], call: Call, progress: bool | None) -> list[list[dict[str, Any]]]:
        if not all(isinstance(each, list | tuple) for each in inputs):
            _inputs.strings(inputs, "text_inputs")
        # Each input gets a seed of its own, so that a prompt that is repeated gets different samples.
        seeds = [_seeds.getrandbits(63) for _ in inputs]

        def send(item: int, ask: Ask) -> list[dict[str, Any]]:
            results = _answer(inputs[item], call, seeds[item], self._model.info["chat_template"] != "built-in", ask)
            return [
                {"generated_token_ids" if call.return_type == "TENSORS" else "generated_text": each} for each in results
            ]

        return Batch(self._link, inputs, progress).generate_each(send)


def _answer(given: Any, call: Call, seed: int, has_template: bool, ask: Ask) -> list[Any]:
    if isinstance(given, str) or has_template or call.return_type == "TENSORS":
        ids = call.text_ids(given, ask) if isinstance(given, str) else call.chat_ids(list(given), ask)
        sequences = call.generate(ids, seed, ask)
        if call.return_type == "TENSORS":
            return sequences
        texts = [call.decode(sequence[len(ids) :], ask) for sequence in sequences]
    else:
        # transformers has no answer here. The server's transcript knows where a turn ends.
        fields = {"continue_final_message": call.continues(given), "skip_special_tokens": call.skips_special_tokens}
        choices = ask(CHAT, {"seed": seed, **call.options, **fields, "messages": given})["choices"]
        texts = [choice["message"]["content"] for choice in choices]
    if call.return_type == "NEW_TEXT":
        return texts
    if isinstance(given, str):
        return [given + text for text in texts]
    if call.continues(given):
        return [[*given[:-1], {"role": given[-1]["role"], "content": given[-1]["content"] + text}] for text in texts]
    return [[*given, {"role": "assistant", "content": text}] for text in texts]


def _device(device: Any, device_map: Any) -> str:
    """Our name for one of PyTorch's devices. Its numbers for GPUs are not ours, so any of them means the best one."""
    chosen = device_map if device is None else device
    names = {str(each) for each in (chosen.values() if isinstance(chosen, Mapping) else [chosen])}
    if all(name.partition(":")[0] in ("None", "-1", "cpu") for name in names):
        return "cpu"
    # As in transformers, these fall back to the CPU.
    if str(device).isdigit() or names <= {"auto", "balanced", "balanced_low_0", "sequential"}:
        return "gpu" if _child.has_gpu() else "cpu"
    if all(name.isdigit() or name.partition(":")[0] in ("cuda", "mps", "xpu") for name in names):
        return "gpu"
    # The server takes its own names, and explains any other.
    return str(chosen)


def pipeline(
    task: str = "text-generation",
    model: str | os.PathLike[str] = "gpt2",
    *,
    tokenizer: str | os.PathLike[str] | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    device: Any = None,
    device_map: Any = None,
    dtype: Any = None,
    torch_dtype: Any = None,
    local_files_only: bool | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> TextGenerationPipeline:
    """Loads a model with its own generation settings and start tokens, as transformers' `pipeline` does.

    It runs at f32 unless `dtype` or `precision` says otherwise. Other arguments are defaults for every call.
    """
    if task != "text-generation":
        raise ValueError(f"the only pipeline is text-generation, not {task}; Model has `classify` and `embed`")
    for name, source in {"model": model, "tokenizer": tokenizer or ""}.items():
        if not isinstance(source, str | os.PathLike):
            raise TypeError(f"`{name}` must be a folder or a hub id; save a loaded one with save_pretrained()")
    hub, others = _hub.pipeline_settings(token, local_files_only, model_kwargs or {})
    check_names(others, ("device_map", "dtype", "torch_dtype"))
    dtype = dtype or torch_dtype or others.get("dtype") or others.get("torch_dtype")
    number_type = str(dtype or "auto").removeprefix("torch.")
    if number_type not in PRECISIONS:
        raise ValueError(f"dtype {number_type} is not supported; use float32, float16, or precision='int8'")
    settings = {
        "precision": PRECISIONS[number_type],
        "device": _device(device, others.get("device_map") if device_map is None else device_map),
        "tokenizer": tokenizer if tokenizer != model else None,
        # Each request carries the model's own settings, so that an argument can turn any of them off.
        "generation_defaults": "server",
        **{name: arguments.pop(name) for name in SERVER_SETTINGS & arguments.keys()},
    }
    # An argument that is not known may have been meant to keep the hub from being called.
    check_known(arguments, OWN)
    source = f"{model}@{revision}" if revision and not os.path.exists(model) else model
    loaded = Model(source, **hub, **settings)
    try:
        return TextGenerationPipeline(loaded, arguments)
    except BaseException:
        loaded.close()
        raise
