"""Other ways to run GPT-2, behind the same two calls as our server.

They run in-process with no HTTP, and llama.cpp draws no tokens at all, which can only favour them.
"""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from server import ROOT

MODEL = "openai-community/gpt2"
CONVERTED = ROOT / "target/peers"
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MAX_STREAMS, MAX_ROWS = 16, 1024


def converted(model: str, name: str) -> Path:
    """Where one form of a model is kept between runs."""
    folder = CONVERTED / model.replace("/", "--")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def summarise(logits: Any, ids: list[int]) -> list[tuple[int, float]]:
    """For each position but the last: the most likely token, and the true one's log-probability."""
    summary = []
    for row, true in zip(logits, ids[1:], strict=False):
        best = int(row.argmax())
        summary.append((best, float(row[true] - row[best] - np.log(np.exp(row - row[best]).sum()))))
    return summary


class Transformers:
    def __init__(self, model: str, _precision: str) -> None:
        import torch
        import transformers

        torch.set_grad_enabled(False)
        self.tensor = torch.tensor
        self.model: Any = transformers.GPT2LMHeadModel.from_pretrained(model)

    def generate(self, prompts: list[list[int]], count: int) -> None:
        self.model.generate(self.tensor(prompts), max_new_tokens=count, min_new_tokens=count, pad_token_id=50256)

    def score(self, ids: list[int]) -> list[tuple[int, float]]:
        return summarise(self.model(self.tensor([ids])).logits[0].numpy(), ids)


class CTranslate2:
    def __init__(self, model: str, precision: str) -> None:
        import ctranslate2

        folder, kind = converted(model, f"ctranslate2-{precision}"), {"f32": "float32"}.get(precision, precision)
        if not folder.exists():
            ctranslate2.converters.TransformersConverter(model).convert(str(folder), quantization=kind)
        self.generator = ctranslate2.Generator(str(folder), compute_type=kind, intra_threads=THREADS)
        self.spellings = json.loads((folder / "vocabulary.json").read_text(encoding="utf-8"))

    def generate(self, prompts: list[list[int]], count: int) -> None:
        spelled = [[self.spellings[token] for token in prompt] for prompt in prompts]
        self.generator.generate_batch(spelled, min_length=count, max_length=count, include_prompt_in_result=False)

    def score(self, ids: list[int]) -> list[tuple[int, float]]:
        return summarise(np.asarray(self.generator.forward_batch([ids]))[0], ids)


def write_gguf(name: str, path: Path) -> None:
    """In f32 and with no tokenizer, since the benchmark passes ids."""
    import gguf

    model = Transformers(name, "f32").model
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
    def __init__(self, model: str, precision: str) -> None:
        import llama_cpp

        self.api: Any = llama_cpp
        llama_cpp.llama_backend_init()
        exact, path = converted(model, "f32.gguf"), converted(model, f"{precision}.gguf")
        if not exact.exists():
            write_gguf(model, exact)
        if not path.exists():
            rounding = self.api.llama_model_quantize_default_params()
            rounding.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{precision.upper()}")
            self.api.llama_model_quantize(bytes(exact), bytes(path), ctypes.byref(rounding))
        loaded = self.api.llama_model_load_from_file(bytes(path), self.api.llama_model_default_params())
        self.vocab = self.api.llama_vocab_n_tokens(self.api.llama_model_get_vocab(loaded))
        settings = self.api.llama_context_default_params()
        settings.n_seq_max, settings.n_ctx = MAX_STREAMS, MAX_STREAMS * MAX_ROWS
        settings.n_threads = settings.n_threads_batch = THREADS
        self.context = self.api.llama_init_from_model(loaded, settings)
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


def export(model: str, name: str, runtime: str, *flags: str) -> Path:
    """The folder that Hugging Face's Optimum writes for a runtime."""
    folder = converted(model, name)
    if not folder.exists():
        command = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", runtime, "--model", model]
        subprocess.run([*command, "--task", "text-generation-with-past", *flags, folder], check=True, stdout=sys.stderr)
    return folder


class OpenVino:
    """`default` and `int8` leave the arithmetic to OpenVINO, which takes bf16 on a CPU that has it."""

    def __init__(self, model: str, precision: str) -> None:
        # Turns OpenVINO's telemetry off, here and in its exporter.
        os.environ["CI"] = "true"
        import openvino
        import openvino_genai

        weights = "int8" if precision == "int8" else "fp32"
        folder = export(model, f"openvino-{weights}", "openvino", "--weight-format", weights)
        settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": THREADS}
        if precision == "f32":
            settings.update(INFERENCE_PRECISION_HINT="f32", KV_CACHE_PRECISION="f32")
        self.tensor, self.inputs = openvino.Tensor, openvino_genai.TokenizedInputs
        self.pipeline = openvino_genai.LLMPipeline(folder, "CPU", **settings)
        # The pipeline gives no logits, so scoring needs the bare model.
        network = openvino.Core().compile_model(folder / "openvino_model.xml", "CPU", settings)
        self.scorer = network.create_infer_request()

    def generate(self, prompts: list[list[int]], count: int) -> None:
        ids = np.array(prompts, np.int64)
        inputs = self.inputs(self.tensor(ids), self.tensor(np.ones_like(ids)))
        written = self.pipeline.generate(inputs, max_new_tokens=count, ignore_eos=True).tokens
        assert all(len(tokens) == count for tokens in written)

    def score(self, ids: list[int]) -> list[tuple[int, float]]:
        self.scorer.reset_state()
        inputs = {**graph_inputs(np.array([ids]), 0), "beam_idx": np.zeros(1, np.int32)}
        return summarise(self.scorer.infer(inputs, share_outputs=True)["logits"][0], ids)


def graph_inputs(ids: Any, start: int) -> dict[str, Any]:
    """What an exported model needs to run `[stream][token]` ids from position `start`."""
    streams, length = ids.shape
    return {
        "input_ids": ids.astype(np.int64),
        "attention_mask": np.ones((streams, start + length), np.int64),
        "position_ids": np.arange(start, start + length, dtype=np.int64)[None].repeat(streams, 0),
    }


class OnnxRuntime:
    """The exported graph computes logits for every token of a prompt, which slows its reading of prompts."""

    def __init__(self, model: str, precision: str) -> None:
        import onnxruntime
        from onnxruntime.quantization import quantize_dynamic

        exact = export(model, "onnx", "onnx") / "model.onnx"
        path = exact if precision == "f32" else exact.with_name("int8.onnx")
        if not path.exists():
            quantize_dynamic(exact, path, per_channel=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        self.session = onnxruntime.InferenceSession(path, options)
        self.cache_inputs = [given for given in self.session.get_inputs() if given.name.startswith("past")]

    def run(self, ids: Any, cache: list[Any]) -> tuple[Any, list[Any]]:
        """The logits and the new KV cache, of which each tensor is `[stream][head][position][channel]`."""
        if not cache:
            _, heads, _, head_size = self.cache_inputs[0].shape
            cache = [np.empty((len(ids), heads, 0, head_size), np.float32) for _ in self.cache_inputs]
        named = {given.name: tensor for given, tensor in zip(self.cache_inputs, cache, strict=True)}
        outputs = self.session.run(None, graph_inputs(ids, cache[0].shape[2]) | named)
        return outputs[0], outputs[1:]

    def generate(self, prompts: list[list[int]], count: int) -> None:
        logits, cache = self.run(np.array(prompts), [])
        for _ in range(count - 1):
            logits, cache = self.run(logits[:, -1:].argmax(-1), cache)

    def score(self, ids: list[int]) -> list[tuple[int, float]]:
        logits, _ = self.run(np.array([ids]), [])
        return summarise(logits[0], ids)


PEERS: dict[str, Any] = {
    "OpenVINO": OpenVino,
    "ONNXRuntime": OnnxRuntime,
    "llama.cpp": LlamaCpp,
    "CTranslate2": CTranslate2,
    "transformers": Transformers,
}
