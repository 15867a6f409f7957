"""The peak memory of a model of 1558M's shape while it reads a prompt of 1,000 tokens.

The weights are made up, and take 3 GB in a temporary folder. It needs Linux, numpy and huggingface_hub.
"""

import argparse
import json
import math
import shutil
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from server import Server

LAYERS, WIDTH, HEADS, VOCAB, CONTEXT = 48, 1600, 25, 50257, 1024
LIMITS_MIB = {"int12": 2816, "int8": 2048}


def shapes() -> dict[str, tuple[int, ...]]:
    modules: dict[str, tuple[int, ...]] = {"ln_f": (WIDTH,)}
    for layer in range(LAYERS):
        for name, shape in {
            "ln_1": (WIDTH,),
            "ln_2": (WIDTH,),
            "attn.c_attn": (WIDTH, 3 * WIDTH),
            "attn.c_proj": (WIDTH, WIDTH),
            "mlp.c_fc": (WIDTH, 4 * WIDTH),
            "mlp.c_proj": (4 * WIDTH, WIDTH),
        }.items():
            modules[f"h.{layer}.{name}"] = shape
    weights = {f"{name}.weight": shape for name, shape in modules.items()}
    biases = {f"{name}.bias": shape[-1:] for name, shape in modules.items()}
    return {"wte.weight": (VOCAB, WIDTH), "wpe.weight": (CONTEXT, WIDTH), **weights, **biases}


def write_model(folder: Path) -> None:
    """Writes the safetensors file in pieces, so that the weights are never all in memory."""
    header, size = {}, 0
    for name, shape in shapes().items():
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [size, size := size + 2 * math.prod(shape)]}
    listing = json.dumps(header).encode()
    piece = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype("<f2").tobytes()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(listing).to_bytes(8, "little") + listing)
        file.writelines(piece[: size - start] for start in range(0, size, len(piece)))
    config = {"model_type": "gpt2", "n_layer": LAYERS, "n_embd": WIDTH, "n_head": HEADS}
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(hf_hub_download("openai-community/gpt2", "tokenizer.json"), folder)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Precision | Limit, MiB | Peak, MiB |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder))
        for precision, limit in LIMITS_MIB.items():
            with Server("--model", folder, "--precision", precision, "--memory-limit", f"{limit}MiB") as server:
                server.generate([list(range(1000))], 2)
                print(f"| {precision} | {limit} | {server.memory('VmHWM') >> 20} |", flush=True)


if __name__ == "__main__":
    main()
