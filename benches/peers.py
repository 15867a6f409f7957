"""Other ways to run GPT-2, behind the same two calls as our server.

They run in-process with no HTTP, and llama.cpp draws no tokens at all, which can only favour them.
"""

import ctypes
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from server import ROOT

MODEL = "openai-community/gpt2"
CONVERTED = ROOT / "target/peers"
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MAX_STREAMS, MAX_ROWS = 16, 1024


def summarise(logits: Any, ids: list[int]) -> list[tuple[int, float]]:
    """For each position but the last: the most likely token, and the true one's log-probability."""
    summary = []
    for row, true in zip(logits, ids[1:], strict=False):
        best = int(row.argmax())
        summary.append((best, float(row[true] - row[best] - np.log(np.exp(row - row[best]).sum()))))
    return summary


class Transformers:
    def __init__(self, _precision: str) -> None:
        import torch
        import transformers

        torch.set_grad_enabled(False)
        self.tensor = torch.tensor
        self.model: Any = transformers.GPT2LMHeadModel.from_pretrained(MODEL)

    def generate(self, prompts: list[list[int]], count: int) -> None:
        self.model.generate(self.tensor(prompts), max_new_tokens=count, min_new_tokens=count, pad_token_id=50256)

    def score(self, ids: list[int]) -> list[tuple[int, float]]:
        return summarise(self.model(self.tensor([ids])).logits[0].numpy(), ids)


class CTranslate2:
    def __init__(self, precision: str) -> None:
        import ctranslate2

        folder, kind = CONVERTED / f"ctranslate2-{precision}", {"f32": "float32"}.get(precision, precision)
        if not folder.exists():
            ctranslate2.converters.TransformersConverter(MODEL).convert(str(folder), quantization=kind)
        self.generator = ctranslate2.Generator(str(folder), compute_type=kind, intra_threads=THREADS)
        self.spellings = json.loads((folder / "vocabulary.json").read_text(encoding="utf-8"))

    def generate(self, prompts: list[list[int]], count: int) -> None:
        spelled = [[self.spellings[token] for token in prompt] for prompt in prompts]
        self.generator.generate_batch(spelled, min_length=count, max_length=count, include_prompt_in_result=False)

    def score(self, ids: list[int]) -> list[tuple[int, float]]:
        return summarise(np.asarray(self.generator.forward_batch([ids]))[0], ids)


def write_gguf(path: Path) -> None:
    """In f32 and with no tokenizer, since the benchmark passes ids."""
    import gguf

    model = Transformers("f32").model
    config, writer = model.config, gguf.GGUFWriter(path, "gpt2")
    sizes = {
        "vocab_size": config.vocab_size,
        "context_length": config.n_positions,
        "embedding_length": config.n_embd,
        "feed_forward_length": 4 * config.n_embd,
        "block_count": config.n_layer,
        "attention.head_count": config.n_head,
    }
    for key, size in sizes.items():
        writer.add_uint32(f"gpt2.{key}", size)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config.n_layer)
    for name, tensor in model.named_parameters():
        values = tensor.t().contiguous() if ".h." in name else tensor
        writer.add_tensor(str(names.get_name(name, try_suffixes=(".weight", ".bias"))), values.detach().numpy())
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        write()
    writer.close()


class LlamaCpp:
    def __init__(self, precision: str) -> None:
        import llama_cpp

        self.api: Any = llama_cpp
        llama_cpp.llama_backend_init()
        exact, path = CONVERTED / "f32.gguf", CONVERTED / f"{precision}.gguf"
        if not exact.exists():
            write_gguf(exact)
        if not path.exists():
            rounding = self.api.llama_model_quantize_default_params()
            rounding.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{precision.upper()}")
            self.api.llama_model_quantize(bytes(exact), bytes(path), ctypes.byref(rounding))
        model = self.api.llama_model_load_from_file(bytes(path), self.api.llama_model_default_params())
        self.vocab = self.api.llama_vocab_n_tokens(self.api.llama_model_get_vocab(model))
        settings = self.api.llama_context_default_params()
        settings.n_seq_max, settings.n_ctx = MAX_STREAMS, MAX_STREAMS * MAX_ROWS
        settings.n_threads = settings.n_threads_batch = THREADS
        self.context = self.api.llama_init_from_model(model, settings)
        self.batch = self.api.llama_batch_init(MAX_ROWS, 0, 1)

    def run(self, texts: list[list[int]], start: int, every_row: bool = False) -> None:
        """Feeds each stream its text from position `start`; at 0 that forgets what came before."""
        if start == 0:
            self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)
        row = 0
        for stream, text in enumerate(texts):
            for offset, token in enumerate(text):
                self.batch.token[row], self.batch.pos[row] = token, start + offset
                self.batch.n_seq_id[row], self.batch.seq_id[row][0] = 1, stream
                self.batch.logits[row] = every_row or offset == len(text) - 1
                row += 1
        self.batch.n_tokens = row
        if status := self.api.llama_decode(self.context, self.batch):
            raise RuntimeError(f"llama_decode gave {status}")

    def generate(self, prompts: list[list[int]], count: int) -> None:
        self.run(prompts, 0)
        for position in range(len(prompts[0]), len(prompts[0]) + count - 1):
            self.run([prompt[-1:] for prompt in prompts], position)

    def score(self, ids: list[int]) -> list[tuple[int, float]]:
        self.run([ids], 0, every_row=True)
        return summarise(np.ctypeslib.as_array(self.api.llama_get_logits(self.context), (len(ids), self.vocab)), ids)


PEERS: dict[str, Any] = {"llama.cpp": LlamaCpp, "CTranslate2": CTranslate2, "transformers": Transformers}
