"""A stand-in for transformers' text-generation pipeline."""

import itertools
import os
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import _hub, _inputs, _tokens
from ._batches import Ask, generate_each
from ._errors import Error
from ._model import CHAT, Model
from ._pipeline_call import Call
from ._pipeline_parts import Tokenizer, model_part

# The flags that may be given beside transformers' arguments.
SERVER_SETTINGS = {
    *("activation", "base_model", "chat_template", "draft_model", "precision"),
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
        self._model, self._arguments = model, arguments
        self._client = client = model._client
        self.tokenizer = Tokenizer(client.ask, client.ask("/tokenizer_info"))
        self.model, self.task = model_part(self.tokenizer), "text-generation"

    def close(self) -> None:
        """Ends the server, and frees its memory."""
        self._model.close()

    def __call__(self, text_inputs: Any, *, progress: bool | None = None, **arguments: Any) -> Any:
        call = Call({**self._arguments, **arguments}, self._model.info)
        if isinstance(text_inputs, Iterator):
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
            _inputs.texts(inputs, "text_inputs")
        # Each input gets a seed of its own, so that a prompt that is repeated gets different samples.
        seeds = [_seeds.getrandbits(63) for _ in inputs]

        def send(item: int, ask: Ask) -> list[dict[str, Any]]:
            answer = self._continue if isinstance(inputs[item], str) else self._converse
            return answer(inputs[item], call, {"seed": seeds[item], **call.options}, ask)

        return generate_each(self._client, send, len(inputs), progress)

    def _continue(self, prompt: str, call: Call, options: dict[str, Any], ask: Ask) -> list[dict[str, Any]]:
        ids = call.prompt_ids(prompt, ask)
        replies = [reply.ids for reply in _tokens.generate(ask, ids, **options | call.prefix_allowance(ask))]
        if call.returns_ids:
            return [{"generated_token_ids": (ids or [self.tokenizer.bos_token_id]) + reply} for reply in replies]
        texts = (_tokens.decode(ask, reply, call.skips_special_tokens) for reply in replies)
        return [{"generated_text": prompt + text if call.returns_full_text else text} for text in texts]

    def _converse(self, chat: Iterable[Any], call: Call, options: dict[str, Any], ask: Ask) -> list[dict[str, Any]]:
        if call.returns_ids:
            raise TypeError("`return_tensors` is not supported for a chat")
        messages = list(chat)
        continues = call.continues_final_message
        if continues is None:
            continues = bool(messages) and messages[-1].get("role") == "assistant"
        fields = {"continue_final_message": continues, "skip_special_tokens": call.skips_special_tokens}
        choices = ask(CHAT, {**options, **fields, "messages": messages})["choices"]

        def result(text: str) -> Any:
            if not call.returns_full_text:
                return text
            if continues:
                return [*messages[:-1], {"role": messages[-1]["role"], "content": messages[-1]["content"] + text}]
            return [*messages, {"role": "assistant", "content": text}]

        return [{"generated_text": result(choice["message"]["content"])} for choice in choices]


def _device(device: Any) -> str:
    """Our name for one of PyTorch's devices. Its numbers for GPUs are not ours, so any of them means the best one."""
    names = {str(each) for each in (device.values() if isinstance(device, Mapping) else [device])}
    if all(name.partition(":")[0] in ("None", "-1", "cpu", "auto") for name in names):
        return "cpu"
    if all(name.isdigit() or name.partition(":")[0] in ("cuda", "mps", "xpu") for name in names):
        return "gpu"
    # The server takes its own names, and explains any other.
    return str(device)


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
    number_type = str(dtype or torch_dtype or "auto").removeprefix("torch.")
    if number_type not in PRECISIONS:
        raise ValueError(f"dtype {number_type} is not supported; use float32, float16, or precision='int8'")
    settings = {
        "precision": PRECISIONS[number_type],
        "device": _device(device if device is not None else device_map),
        "tokenizer": tokenizer if tokenizer != model else None,
        "generation_defaults": "model",
        "defaults": {"add_special_tokens": True},
        **{name: arguments.pop(name) for name in SERVER_SETTINGS & arguments.keys()},
    }
    hub, others = _hub.pipeline_settings(token, local_files_only, model_kwargs or {})
    Call.check({**arguments, "model_kwargs": others})
    source = f"{model}@{revision}" if revision and not os.path.exists(model) else model
    return TextGenerationPipeline(Model(source, **hub, **settings), arguments)
