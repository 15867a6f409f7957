"""Tokens a second on a GPU beside transformers on the same one, with random weights, so nothing is downloaded.

Both run f16 unless told otherwise, decode greedily, and take turns on the card. Figures are medians.
"""

import argparse
import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from server import BINARY, ROOT, Server

# name: (layers, width, heads)
SHAPES = {"124M": (12, 768, 12), "1558M": (48, 1600, 25)}
VOCAB = 50257
# streams: how many times as fast as transformers we aim to be
TARGETS = {1: 3.0, 32: 1.5}


def write_model(shape: str, folder: Path) -> None:
    """The tokenizer is made up too, and as large as GPT-2's, so that every logit takes part in a draw."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel

    layers, width, heads = SHAPES[shape]
    torch.manual_seed(0)
    model: Any = GPT2LMHeadModel(GPT2Config(n_layer=layers, n_embd=width, n_head=heads))
    model.half().save_pretrained(folder)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = list(itertools.islice(itertools.product(alphabet, repeat=2), VOCAB - len(alphabet) - 1))
    tokens = [*alphabet, *(first + second for first, second in merges)]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))


def speeds(generate: Callable[[list[list[int]], int], None], options: argparse.Namespace) -> dict[int, float]:
    found = {}
    for streams in options.streams:
        prompts = [[1000 * stream + index for index in range(options.prompt_tokens)] for stream in range(streams)]
        generate(prompts, min(options.new_tokens, 8))
        seconds = []
        for _ in range(options.rounds):
            began = time.perf_counter()
            generate(prompts, options.new_tokens)
            seconds.append(time.perf_counter() - began)
        found[streams] = streams * options.new_tokens / median(seconds)
    return found


def our_device(options: argparse.Namespace) -> str:
    wanted = "gpu:0" if options.device == "gpu" else options.device
    listed = dict(
        line.split(maxsplit=1) for line in subprocess.check_output([BINARY, "devices"], text=True).splitlines()
    )
    if wanted not in listed or (options.device == "gpu" and ": software," in listed[wanted]):
        sys.exit("gpt2-server finds no such GPU; see `gpt2-server devices`. A software adapter must be named as gpu:N.")
    return listed[wanted]


def their_device(named: str | None) -> tuple[str, str]:
    """As PyTorch takes it, and as a person knows it."""
    import torch

    found = named or torch.accelerator.current_accelerator(check_available=True)
    if found is None:
        sys.exit("PyTorch finds no GPU. Its CPU must be named, with --torch-device cpu.")
    device = torch.device(found)
    return str(device), torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def time_ours(folder: Path, options: argparse.Namespace) -> dict[int, float]:
    flags = ["--model", str(folder), "--device", options.device, "--precision", options.precision]
    with Server(*flags, "--no-prefix-cache", "--no-draft", "--step-timeout", "3600") as server:

        def generate(prompts: list[list[int]], count: int) -> None:
            server.generate(prompts, count, temperature=0)

        return speeds(generate, options)


def time_transformers(folder: Path, options: argparse.Namespace) -> dict[int, float]:
    import torch
    from transformers import AutoModelForCausalLM

    device = torch.device(options.torch_device)
    dtype = torch.float32 if options.precision == "f32" or device.type == "cpu" else torch.float16
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    model.to(device)
    model.generation_config.eos_token_id = None

    def generate(prompts: list[list[int]], count: int) -> None:
        ids = torch.tensor(prompts, device=device)
        settings = {"max_new_tokens": count, "do_sample": False, "pad_token_id": 0}
        # Copying the result waits for the device.
        texts = model.generate(ids, attention_mask=torch.ones_like(ids), **settings).tolist()
        assert len(texts[0]) == len(prompts[0]) + count

    return speeds(generate, options)


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, which gives all its memory back when it ends."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--streams", nargs="+", type=int, choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--device", default="gpu", help="as gpt2-server names it")
    parser.add_argument("--torch-device", help="the same GPU as PyTorch names it; by default its first")
    parser.add_argument(
        "--precision", choices=["f32", "f16", "int8"], default="f16", help="transformers has no int8, and runs f16"
    )
    parser.add_argument("--prompt-tokens", type=int, default=16)
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if "SERVER_BINARY" not in os.environ:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)

    print(f"gpt2-server on {our_device(options)}")
    options.torch_device, name = apart(their_device, options.torch_device)
    print(f"transformers on {name}\n")
    print("| shape | streams | gpt2-server | transformers | ratio | target |\n|---|--:|--:|--:|--:|--:|", flush=True)
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as folder:
            apart(write_model, shape, Path(folder))
            ours = time_ours(Path(folder), options)
            theirs = apart(time_transformers, Path(folder), options)
        for streams in options.streams:
            figures = f"{ours[streams]:.1f} | {theirs[streams]:.1f} | {ours[streams] / theirs[streams]:.2f}"
            print(f"| {shape} | {streams} | {figures} | {TARGETS[streams]} |", flush=True)


if __name__ == "__main__":
    main()
