"""Types prose a key at a time at the end of a long document, and asks for three next words at each key.

Standard library only. A keystroke is saved when a suggestion is the word that comes next: one key then takes all of it.
"""

import argparse
import json
import re
import time
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from server import Server

DOCUMENT_TOKENS = 2000
KEYS_BETWEEN_STEP_TIMINGS = 100


class Editor:
    def __init__(self, server: Server) -> None:
        self.server, self.connection = server, HTTPConnection("127.0.0.1", server.port)

    def post(self, path: str, **body: Any) -> Any:
        self.connection.request("POST", path, json.dumps(body).encode())
        reply = self.connection.getresponse()
        assert reply.status == 200, reply.read()
        return json.load(reply)

    def step_ms(self, prompt: str) -> float:
        """The median gap between the tokens of one sampled stream."""
        times = self.server.token_times(prompt=prompt, max_tokens=24, prompt_overflow="window", seed=1)
        return 1000 * median(later - earlier for earlier, later in pairwise(times))


def share_saved(prose: str, offers: list[list[str]]) -> float:
    """`offers` has the suggestions before each of the prose's characters."""
    at = keys = 0
    while at < len(prose):
        right = [len(text) for text in offers[at] if re.match(re.escape(text) + r"(?![\w'])", prose[at:])]
        at, keys = at + max([1, *right]), keys + 1
    return 1 - keys / len(prose)


def type_prose(editor: Editor, document: str, prose: str, heals: bool) -> dict[str, float]:
    waits, short_steps, long_steps, offers, cached, read = [], [], [], [], 0, 0
    for typed in range(len(prose)):
        began = time.perf_counter()
        reply = editor.post("/v1/suggestions", prompt=document + prose[:typed], n=3, token_healing=heals)
        waits.append(1000 * (time.perf_counter() - began))
        offers.append([each["text"] for each in reply["data"]])
        cached += reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        read += reply["usage"]["prompt_tokens"]
        # Timing steps along the way evens out the machine's noise.
        if typed % KEYS_BETWEEN_STEP_TIMINGS == 0:
            short_steps.append(editor.step_ms("Yesterday"))
            long_steps.append(editor.step_ms(document + prose[:typed]))
    return {
        "three suggestions, median ms": median(waits),
        "three suggestions, 90th percentile ms": quantiles(waits, n=10)[-1],
        "the median in single-token steps of the same document": median(waits) / median(long_steps),
        "the median in single-token steps of a short text": median(waits) / median(short_steps),
        "prompt tokens from the cache, %": 100 * cached / read,
        "keystrokes saved, %": 100 * share_saved(prose, offers),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="prose that the model was not trained on, of at least 3,000 tokens")
    parser.add_argument("precisions", nargs="*", default=["int12", "w8a8"])
    parser.add_argument("--keys", type=int, default=2000)
    options = parser.parse_args()
    text, columns = options.text.read_text(encoding="utf-8")[:100_000], {}
    for precision in options.precisions:
        for heals in (True, False):
            with Server("--precision", precision, "--no-draft") as server:
                editor = Editor(server)
                ids = editor.post("/tokenize", prompt=text)["tokens"][:DOCUMENT_TOKENS]
                document = editor.post("/detokenize", tokens=ids)["prompt"]
                prose = text.removeprefix(document)[: options.keys]
                assert text.startswith(document) and len(prose) == options.keys, "the text is too short"
                columns[precision + ("" if heals else ", no healing")] = type_prose(editor, document, prose, heals)
    print(f"| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in next(iter(columns.values())):
        print(f"| {name} | {' | '.join(f'{figures[name]:.1f}' for figures in columns.values())} |")


if __name__ == "__main__":
    main()
