"""Starts the release binary and talks to it over HTTP."""

import json
import re
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BINARY = ROOT / "target/release/gpt2-server"


class Server:
    def __init__(self, *flags: str) -> None:
        began = time.perf_counter()
        command = [str(BINARY), "--port", "0", *flags]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.log = ""
        for line in self.process.stderr or []:
            self.log += line
            if ready := re.search(r"ready after .* at (\S+)", line):
                self.url = ready[1]
                self.start_seconds = time.perf_counter() - began
                return
        raise RuntimeError(self.log)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def open(self, **body: Any) -> Any:
        return urllib.request.urlopen(f"{self.url}/completions", json.dumps({"ignore_eos": True, **body}).encode())

    def complete(self, **body: Any) -> Any:
        with self.open(**body) as reply:
            return json.load(reply)

    def token_times(self, **body: Any) -> Iterator[float]:
        """Seconds from the request to each token. Log-probabilities make every token a chunk of its own."""
        began = time.perf_counter()
        with self.open(stream=True, logprobs=0, **body) as reply:
            for line in reply:
                if line.startswith(b"data: {") and json.loads(line[6:])["choices"][0]["logprobs"]["tokens"]:
                    yield time.perf_counter() - began

    def generate(self, prompts: list[list[int]], count: int) -> None:
        with ThreadPoolExecutor(len(prompts)) as clients:
            replies = list(clients.map(lambda prompt: self.complete(prompt=prompt, max_tokens=count), prompts))
        assert all(reply["usage"]["completion_tokens"] == count for reply in replies)

    def score(self, ids: list[int]) -> list[tuple[int, float]]:
        reply = self.complete(prompt=ids, max_tokens=0, echo=True, logprobs=1, return_tokens_as_token_ids=True)
        found = reply["choices"][0]["logprobs"]
        pairs = zip(found["top_logprobs"][1:], found["token_logprobs"][1:], strict=True)
        return [(int(next(iter(top)).split(":")[1]), logprob) for top, logprob in pairs]
