"""What it costs to run each stream on a LoRA adapter of its own, beside running them all on the base.

The adapters are random, of rank 8 on `c_attn`, and are written to a temporary folder. It needs numpy and safetensors.
"""

import argparse
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from server import Server

LAYERS, WIDTH, RANK = 12, 768, 8
STREAMS, PROMPT_TOKENS, NEW_TOKENS = 16, 16, 128


def write_adapter(folder: Path, seed: int) -> None:
    random, shapes = np.random.default_rng(seed), {"A": (RANK, WIDTH), "B": (3 * WIDTH, RANK)}
    name = "base_model.model.transformer.h.{}.attn.c_attn.lora_{}.weight"
    tensors = {
        name.format(layer, factor): random.normal(0, 0.02, shape).astype(np.float32)
        for layer in range(LAYERS)
        for factor, shape in shapes.items()
    }
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "lora_alpha": 16}))


def tokens_per_second(server: Server, models: list[str], turn: int) -> float:
    def ask(index: int) -> int:
        # Each prompt is new, so that the prefix cache serves none.
        prompt = [1000 + turn * STREAMS + index] * PROMPT_TOKENS
        reply = server.complete(model=models[index], prompt=prompt, max_tokens=NEW_TOKENS, seed=index)
        return int(reply["usage"]["completion_tokens"])

    began = time.perf_counter()
    with ThreadPoolExecutor(len(models)) as clients:
        return sum(clients.map(ask, range(len(models)))) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", default=["int12", "w8a8"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    names = [f"adapter-{index}" for index in range(STREAMS)]
    ways = [["gpt2"] * STREAMS, names, ["gpt2"], names[:1]]
    print("| | 16 streams on the base | on 16 adapters | kept | one stream on the base | on an adapter | kept |")
    print("|---|" + "--:|" * 6)
    with tempfile.TemporaryDirectory() as folder:
        for seed, name in enumerate(names):
            write_adapter(Path(folder, name), seed)
        for precision in options.precisions:
            with Server("--model", "124M", "--precision", precision, "--lora-dir", folder, "--no-draft") as server:
                # The first round warms up.
                rounds = [
                    [tokens_per_second(server, models, len(ways) * turn + index) for index, models in enumerate(ways)]
                    for turn in range(options.rounds + 1)
                ]
            speeds = [statistics.median(column) for column in zip(*rounds[1:], strict=True)]
            cells = (f"{base:.0f} | {adapted:.0f} | {adapted / base:.0%}" for base, adapted in (speeds[:2], speeds[2:]))
            print(f"| {precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
