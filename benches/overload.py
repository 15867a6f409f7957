"""A crowd of clients, and inputs around each limit, against int8 GPT-2 124M under --memory-limit 256MiB.

It needs Linux, and only the standard library.
"""

import argparse
import contextlib
import json
import resource
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from typing import Any

from server import SAMPLE, Server

MIB, LIMIT_MIB = 1 << 20, 256
FLAGS = ["--precision", "int8", "--memory-limit", f"{LIMIT_MIB}MiB"]
COMPLETIONS = "/v1/completions"
PROSE = " ".join(SAMPLE.read_text(encoding="ascii", errors="ignore").replace('"', "").split())


def send(server: Server, path: str, body: Any = None) -> tuple[int, Any]:
    with contextlib.closing(HTTPConnection("127.0.0.1", server.port, timeout=900)) as connection:
        connection.request(
            "GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body
        )
        reply = connection.getresponse()
        return reply.status, json.load(reply)


def prose(length: int) -> str:
    return (PROSE * (length // len(PROSE) + 1))[:length]


def crowd(server: Server) -> None:
    asks = [{"prompt": PROSE[50 * i : 50 * i + 60], "max_tokens": 8, "logprobs": 5, "seed": i} for i in range(20)]
    right = [send(server, COMPLETIONS, ask)[1]["choices"] for ask in asks]
    unread = json.dumps({"prompt": prose(4000), "echo": True, "logprobs": 20, "max_tokens": 0}).encode()
    head = b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n"
    stalls = [b"", b"POST /v1/comp", head % MIB + b" " * 30_000] * 16 + [head % len(unread) + unread] * 2
    start, done, slowest = threading.Barrier(1001), threading.Event(), 0.0

    def stall(index: int) -> None:
        start.wait()
        with socket.create_connection(("127.0.0.1", server.port)) as client:
            client.sendall(stalls[index % len(stalls)])
            done.wait()

    def ask(index: int) -> str:
        start.wait()
        status, reply = send(server, COMPLETIONS, asks[index % len(asks)])
        assert status == 429 or reply["choices"] == right[index % len(asks)], reply
        return "right answer" if status == 200 else str(reply["error"]["code"])

    with ThreadPoolExecutor(1000) as pool:
        stalled, asking = [pool.submit(stall, i) for i in range(300)], [pool.submit(ask, i) for i in range(700)]
        start.wait()
        try:
            while not all(client.done() for client in asking):
                began = time.perf_counter()
                assert send(server, "/health")[0] == 200
                slowest = max(slowest, time.perf_counter() - began)
                time.sleep(0.1)
        finally:
            done.set()
    for client in stalled:
        client.result()
    outcomes = ", ".join(f"{outcome} {count}" for outcome, count in Counter(one.result() for one in asking).items())
    print("| Replies | Limit, MiB | Peak, MiB | Slowest `/health`, s |\n|---|--:|--:|--:|")
    print(f"| {outcomes} | {LIMIT_MIB} | {server.memory('VmHWM') / MIB:.0f} | {slowest:.3f} |")


def nested(depth: int) -> str:
    return '{"max_tokens": 1, "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


# what: (limit, route, a request of that size)
LIMITS: dict[str, tuple[int, str, Callable[[int], Any]]] = {
    "body bytes": (2 * MIB, COMPLETIONS, lambda n: '{"max_tokens": 1}'.ljust(n)),
    "prompt bytes": (
        2 * MIB - 100,
        COMPLETIONS,
        lambda n: {"prompt": prose(n), "truncate_prompt_tokens": 1, "max_tokens": 1},
    ),
    "prompt tokens": (1023, COMPLETIONS, lambda n: {"prompt": [n] * n, "max_tokens": 1}),
    "bytes in a word": (16_384, "/tokenize", lambda n: {"prompt": "a" * n}),
    "JSON depth": (100, COMPLETIONS, nested),
    "prompts times n": (4096, COMPLETIONS, lambda n: {"prompt": [[1]] * (n // 4), "n": 4, "max_tokens": 1}),
    "messages": (
        4096,
        "/v1/chat/completions",
        lambda n: {"messages": [{"role": "user", "content": "a" * 9}] * n, "max_tokens": 1},
    ),
    "reply tokens, 20 alternatives each": (
        8000,
        COMPLETIONS,
        lambda n: {"prompt": [[7] * 100] * (n // 100), "echo": True, "logprobs": 20, "max_tokens": 0},
    ),
}


def limits() -> None:
    print("| input | limit | a quarter | half | the limit | ten times |\n|---|--:|--:|--:|--:|--:|")
    for name, (limit, path, make) in LIMITS.items():
        cells = []
        with Server(*FLAGS) as server:
            idle = server.memory("VmRSS")
            for size in (limit // 4, limit // 2, limit, 10 * limit):
                body = make(size)
                with open(f"/proc/{server.process.pid}/clear_refs", "w") as control:
                    control.write("5")  # Resets the peak.
                began = time.perf_counter()
                status, reply = send(server, path, body)
                seconds, peak = time.perf_counter() - began, server.memory("VmHWM")
                assert status == 200 if size <= limit else status in (400, 413), (name, size, reply)
                assert peak < LIMIT_MIB * MIB
                cost = f"{max(peak - idle, 0) / MIB:.1f} MiB" if status == 200 else status
                cells.append(f"{1000 * seconds:,.0f} ms, {cost}")
        print(f"| {name} | {limit:,} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["crowd", "limits"])
    if parser.parse_args().part == "limits":
        return limits()
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with Server(*FLAGS) as server:
        crowd(server)
        assert server.memory("VmHWM") < LIMIT_MIB * MIB


if __name__ == "__main__":
    main()
