"""Sends unique prompts to every route, with bad input, disconnects, debug logging and scrapes, and watches memory.

It needs Linux, and only the standard library. Arguments after `--` go to the server.
"""

import argparse
import itertools
import json
import random
import socket
import struct
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPConnection
from statistics import median
from typing import Any

from server import ROOT, Server

CLIENTS = 4
KEY = "soak-key"
ORIGIN = "https://soak.example"
FLAGS = ["--api-key", KEY, "--cors-origin", ORIGIN, "--log-format", "json"]
TINY = ["--model", str(ROOT / "tests/fixtures/plain"), "--threads", "1"]
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"


class Client:
    def __init__(self, port: int, seed: str) -> None:
        self.connection, self.random = HTTPConnection("127.0.0.1", port, timeout=300), random.Random(seed)
        self.latencies: list[float] = []

    def word(self) -> str:
        return self.random.randbytes(self.random.randint(5, 8)).hex() + self.random.choice(["", " é", "日"])

    def send(self, path: str, body: Any = None, status: int = 200, key: str = KEY, origin: str = ORIGIN) -> None:
        data = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {key}", "Origin": origin}
        self.connection.request("GET" if body is None else "POST", path, data, headers)
        reply = self.connection.getresponse()
        text = reply.read()
        # A stream that fails has status 200. The OpenAPI document only describes errors.
        holds_error = b'{"error"' in text and path != "/openapi.json"
        assert reply.status == status and not (status == 200 and holds_error), (path, body, text)

    def generate(self, path: str = COMPLETIONS, status: int = 200, **more: Any) -> None:
        given = {"messages": [{"role": "user", "content": self.word()}]} if path == CHAT else {"prompt": self.word()}
        self.send(path, {**given, "max_tokens": 4, **more}, status)

    def timed(self) -> None:
        began = time.perf_counter()
        self.generate(prompt=self.random.choices(range(300), k=20), ignore_eos=True)
        self.latencies.append(time.perf_counter() - began)

    def leave(self, stream: bool, unsent_bytes: int = 0) -> None:
        body = json.dumps({"prompt": self.word(), "max_tokens": 200, "ignore_eos": True, "stream": stream})
        head = f"POST {COMPLETIONS} HTTP/1.1\r\nAuthorization: Bearer {KEY}\r\n"
        with socket.create_connection(("127.0.0.1", self.connection.port)) as client:
            # A reset, so that closed connections do not use up the ports.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.sendall(f"{head}Content-Length: {len(body) + unsent_bytes}\r\n\r\n{body}".encode())
            if stream:
                client.recv(1)


# (how often, what)
TRAFFIC: list[tuple[int, Callable[[Client], None]]] = [
    (10, Client.timed),
    (8, lambda c: c.generate(stream=True, stop=[c.word(), "e"], top_k=40, top_p=0.9)),
    (4, lambda c: c.generate(echo=True, logprobs=3, n=2, repetition_penalty=1.2, logit_bias={"5": 1})),
    (4, lambda c: c.generate(CHAT)),
    (4, lambda c: c.generate(CHAT, stream=True, logprobs=True, top_logprobs=2)),
    (1, lambda c: c.generate(guided_choice=[c.word(), c.word()])),
    (1, lambda c: c.generate(guided_json={"properties": {c.word(): {"type": "integer"}}})),
    (4, lambda c: c.send("/v1/surprisal", {"input": f"{c.word()} a", "bow_correction": True})),
    (2, lambda c: c.send("/v1/suggestions", {"prompt": f"{c.word()} th", "words": c.random.randint(1, 2)})),
    (2, lambda c: c.generate(prompt=f"{c.word()} th", token_healing=True, prompt_overflow="window")),
    (4, lambda c: c.send("/v1/embeddings", {"input": c.word()})),
    (4, lambda c: c.send("/generate", {"prefix": c.word(), "length": "3"})),
    (2, lambda c: c.send("/", {"inputs": c.word(), "parameters": {"max_new_tokens": 3, "details": True}})),
    (2, lambda c: c.send("/generate_stream", {"inputs": c.word(), "parameters": {"max_new_tokens": 3}})),
    (2, lambda c: c.send(f"/models/{c.random.random()}", {"inputs": c.word()}, 404)),
    (2, lambda c: c.send("/v1/responses", {"input": c.word(), "max_output_tokens": 3, "stream": True})),
    (2, lambda c: c.send(f"/generate?prefix={c.random.random()}&length=2")),
    (8, lambda c: c.send("/tokenize", {"prompt": " ".join(c.word() for _ in range(8))})),
    (4, lambda c: c.send("/detokenize", {"tokens": c.random.choices(range(300), k=9)})),
    (8, lambda c: c.send(c.random.choice(["/health", "/health/live", "/v1/models", "/tokenizer_info"]))),
    (2, lambda c: c.send(c.random.choice(["/metrics", "/openapi.json"]))),
    (4, lambda c: c.send(f"/{c.random.choice(['v1/models/', ''])}{c.random.random()}", status=404)),
    (4, lambda c: c.send(COMPLETIONS, c.random.randbytes(40), 400)),
    (4, lambda c: c.generate(status=400, temperature=c.word())),
    (1, lambda c: c.generate(status=400, prompt=[1] * 1100)),
    (1, lambda c: c.generate(status=400, guided_regex=f"({c.word()}")),
    (2, lambda c: c.send(CHAT, {}, 403, origin=f"https://{c.random.random()}.example")),
    (2, lambda c: c.send(CHAT, {}, 401, key=str(c.random.random()))),
    (2, lambda c: c.leave(stream=True)),
    (2, lambda c: c.leave(stream=False)),
    (2, lambda c: c.leave(stream=False, unsent_bytes=9)),
]
SCHEDULE = [action for count, action in TRAFFIC for _ in range(count)]


@dataclass
class Round:
    requests: int
    resident_bytes: int
    heap_bytes: int
    latency_ms: float
    cpu_ms: float


def one_round(server: Server, number: int, requests: float, seconds: float = float("inf")) -> Round:
    """Memory is read once the server is idle again."""
    deadline, cpu_before = time.monotonic() + seconds, server.cpu_seconds()

    def run(index: int) -> tuple[int, list[float]]:
        client = Client(server.port, f"{number} {index}")
        for sent in itertools.count():
            if sent >= requests / CLIENTS or time.monotonic() > deadline:
                break
            client.random.choice(SCHEDULE)(client)
        client.connection.close()
        return sent, client.latencies

    with ThreadPoolExecutor(CLIENTS) as pool:
        counts, latencies = zip(*pool.map(run, range(CLIENTS)), strict=True)
    time.sleep(1)
    assert server.metric("gpt2_request_memory_bytes") == server.metric("vllm:kv_cache_usage_perc") == 0
    resident, heap = server.memory("RssAnon", "VmSwap"), int(server.metric("gpt2_heap_bytes"))
    cpu_ms = 1000 * (server.cpu_seconds() - cpu_before) / sum(counts)
    return Round(sum(counts), resident, heap, 1000 * median(itertools.chain(*latencies)), cpu_ms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000, help="after the warm-up")
    parser.add_argument("--minutes", type=float, help="run for this long instead")
    parser.add_argument("flags", nargs="*", default=TINY, help="for the server; by default a tiny model")
    options = parser.parse_args()
    size = (float("inf"), 6 * options.minutes) if options.minutes else (options.requests / 10, float("inf"))
    with Server(*FLAGS, *options.flags, log_level="debug") as server:
        print("| round | requests | RssAnon + VmSwap, KiB | live heap, KiB | median latency, ms | CPU a request, ms |")
        print(f"|---|{'--:|' * 5}")
        rounds = []
        for number in range(11):
            rounds.append(last := one_round(server, number, *size))
            cells = [number or "warm-up", last.requests, last.resident_bytes // 1024, last.heap_bytes // 1024]
            print("|", *(f"{cell} |" for cell in cells), f"{last.latency_ms:.2f} | {last.cpu_ms:.3f} |", flush=True)
    growth = max(later.resident_bytes for later in rounds) - rounds[0].resident_bytes
    print(f"\nResident memory grew by at most {growth // 1024} KiB after the warm-up.")
    raise SystemExit(growth >= 1 << 20)


if __name__ == "__main__":
    main()
