"""What eight beams cost beside eight sampled choices, and beside transformers' beam search.

Every reply runs to its full length. It needs torch and transformers.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from server import SAMPLE, Server
from transformers import AutoTokenizer, GPT2LMHeadModel

BEAMS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", default=["int12", "w8a8"])
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--prompt-tokens", type=int, default=64)
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    model: Any = GPT2LMHeadModel.from_pretrained(options.model, dtype=torch.float32)
    prose = tokenizer.encode(SAMPLE.read_text(encoding="utf-8"))
    length = {"max_new_tokens": options.new_tokens, "min_new_tokens": options.new_tokens, "num_return_sequences": BEAMS}

    def generate(prompt: list[int]) -> None:
        ids = torch.tensor([prompt])
        model.generate(ids, attention_mask=torch.ones_like(ids), num_beams=BEAMS, pad_token_id=0, **length)

    def seconds(work: Callable[..., Any], start: int) -> float:
        began = time.perf_counter()
        work(prompt=prose[start : start + options.prompt_tokens])
        return time.perf_counter() - began

    print("| | beams, s | sampled, s | transformers, s | beams over sampled | transformers over beams |")
    print("|---|" + "--:|" * 5)
    for precision in options.precisions:
        with Server("--model", options.model, "--precision", precision) as server:
            ask = partial(server.complete, **length)
            ways: list[Callable[..., Any]] = [partial(ask, num_beams=BEAMS), ask, generate]
            # Each run has a prompt of its own, so that the prefix cache serves none. The first round warms up.
            rounds = [
                [seconds(way, 9 * turn + index) for index, way in enumerate(ways)] for turn in range(options.rounds + 1)
            ]
        beams, sampled, peer = (statistics.median(times) for times in zip(*rounds[1:], strict=True))
        cells = (f"{cell:.2f}" for cell in (beams, sampled, peer, beams / sampled, peer / beams))
        print(f"| {precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
