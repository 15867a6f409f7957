"""What --draft-model gains for one stream of ordinary prose, and what it costs where it cannot gain.

Three servers take turns: one that drafts nothing, one with the default n-gram drafts, and one with the draft model
too. Every reply must be the same from all three.
It needs only the standard library.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from server import SAMPLE, Server

# name: (streams, words in each prompt, the request's settings)
CASES: dict[str, tuple[int, int, dict[str, Any]]] = {
    "greedy": (1, 24, {"max_tokens": 128, "temperature": 0}),
    # Greedy GPT-2 soon repeats itself, which n-grams predict for nothing. These two cases have less of that.
    "greedy, 32 tokens": (1, 24, {"max_tokens": 32, "temperature": 0}),
    "greedy, no 3-gram repeated": (1, 24, {"max_tokens": 128, "temperature": 0, "no_repeat_ngram_size": 3}),
    "greedy, repetition penalty 1.2": (1, 24, {"max_tokens": 128, "temperature": 0, "repetition_penalty": 1.2}),
    "temperature 0.7, top-k 40": (1, 24, {"max_tokens": 128, "temperature": 0.7, "top_k": 40}),
    "temperature 1": (1, 24, {"max_tokens": 64}),
    "temperature 3": (1, 24, {"max_tokens": 64, "temperature": 3}),
    "a long prompt and 8 new tokens": (1, 160, {"max_tokens": 8, "temperature": 0}),
    "4 streams": (4, 24, {"max_tokens": 24}),
}


def timed(server: Server, prompts: list[str], settings: dict[str, Any]) -> tuple[float, list[Any]]:
    def ask(prompt: str) -> Any:
        return server.complete(prompt=prompt, **settings)["choices"]

    began = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as clients:
        replies = list(clients.map(ask, prompts))
    return time.perf_counter() - began, replies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--model", default="774M")
    parser.add_argument("--draft-model", default="124M")
    parser.add_argument("--precision", default="int12")
    parser.add_argument("--text", type=Path, default=SAMPLE, help="each long line is a prompt")
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    paragraphs = [line.split() for line in options.text.read_text(encoding="utf-8").splitlines() if len(line) > 200]
    flags = ["--model", options.model, "--precision", options.precision, "--no-prefix-cache"]
    print("| | no drafts, tokens/s | n-grams | draft model | over no drafts | over n-grams |\n|---|" + "--:|" * 5)
    with (
        Server(*flags, "--no-draft") as plain,
        Server(*flags) as ngrams,
        Server(*flags, "--draft-model", options.draft_model) as drafted,
    ):
        servers = [plain, ngrams, drafted]
        for name in options.cases:
            streams, words, settings = CASES[name]
            seconds = dict.fromkeys(servers, 0.0)
            for turn in range(options.rounds):
                starts = [(turn * streams + stream) % len(paragraphs) for stream in range(streams)]
                texts = [[word for lines in paragraphs[start:] + paragraphs for word in lines] for start in starts]
                prompts, replies = [" ".join(text[:words]) for text in texts], []
                for server in servers if turn % 2 else reversed(servers):
                    took, reply = timed(server, prompts, {**settings, "seed": turn})
                    seconds[server] += took
                    replies.append(reply)
                assert replies[0] == replies[1] == replies[2], "drafts changed a reply"
            speeds = [options.rounds * streams * settings["max_tokens"] / total for total in seconds.values()]
            cells = [*(f"{speed:.1f}" for speed in speeds), *(f"{speeds[2] / speed:.2f}" for speed in speeds[:2])]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
